-- Text, binary and array forms of a vector, and what their errors say.
\pset format unaligned
\pset tuples_only on

-- Shows an error whole, without the statement's position.
CREATE FUNCTION pg_temp.attempt(expression text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
    detail text;
    hint text;
BEGIN
    EXECUTE format('SELECT (%s)::text', expression) INTO result;
    RETURN result;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    RETURN concat_ws(E'\n    ', SQLSTATE || ' ' || SQLERRM, nullif(detail, ''), nullif(hint, ''));
END $$;

CREATE FUNCTION pg_temp.parse(literal text) RETURNS text
    RETURN pg_temp.attempt(format('%L::vector', literal));

-- Spellings
SELECT '[7,-8.5,0.25]'::vector;
SELECT E' \t[ 7 ,\n-8.5\r,\f0.25 ] '::vector;
SELECT '[+4, .5, 6., 2E3, 25e-2, 0x1p-3, -0, 007]'::vector;
SELECT '[0.10000000149011612, -0.012345678918063641, 9.999999747378752e-06]'::vector;

-- Where printing changes notation, and the ends of the range
SELECT '[0.00009, 0.0001, 0.00011, 999999.9, 1000000, 16777217]'::vector;
SELECT '[3.4028235e38, -1.17549435e-38, 1e-45, 1e-60, -1e-60]'::vector;

-- Values that a vector cannot hold
SELECT pg_temp.parse(literal) FROM unnest(ARRAY[
    '[1,nan]', '[-Infinity]', '[1,2,inf]', '[3.5e38]', '[1,-1e400]', '[ ]']) literal;

-- Malformed text
SELECT pg_temp.parse(literal) FROM unnest(ARRAY[
    '', '4,5', '[', '[4', '[4,', '[4,]', '[,4]', '[4,,5]', '[4;5]', '[4e]', '[4.5.6]', '[-]',
    '[4,null]', '[4]]']) literal;

-- Text from Python and from arrays
SELECT pg_temp.parse(literal) FROM unnest(ARRAY[
    '[1. 2.]', '[ 0.5 -0.5]', '{1,2}', '[[1,2]]', 'array([1., 2.])',
    '[np.float32(1.0), np.float32(2.0)]']) literal;

-- Long input is not repeated whole.
SELECT pg_temp.parse('[' || repeat('0.125,', 9000) || 'oops' || repeat(',1', 100) || ']');
SELECT pg_temp.parse('[' || repeat('9', 100000) || ']');

-- Dimensions
SELECT vector_dims(('[' || repeat('1,', 15999) || '1]')::vector);
SELECT pg_temp.parse('[' || repeat('1,', 16000) || '1]');
SELECT pg_temp.attempt($$'[4,5]'::vector$$ || modifier) FROM unnest(ARRAY[
    '(2)', '(3)', '(0)', '(16001)', '(2,2)', '(two)']) modifier;
SELECT format_type('vector'::regtype, 16000), '{"[4,5]",NULL}'::vector(2)[];
SELECT pg_temp.attempt($$'{"[4,5]","[6]"}'::vector(2)[]$$);

-- Binary form
SELECT vector_send('[1,-2,0.1,0,3e38]'::vector);

-- Arrays
SELECT ARRAY[4,-5,16777217]::vector, '{0.1,-2}'::real[]::vector, '{0.1,1e-300}'::float8[]::vector;
SELECT ARRAY[0.1,-2.50,0.000]::vector, '[5:6]={4,5}'::integer[]::vector;
SELECT array_remove(ARRAY[4,NULL,5], NULL)::vector, (ARRAY[4,5,NULL])[1:2]::vector;
SELECT '[4,0.1]'::vector::real[];
SELECT pg_temp.attempt(source || '::vector') FROM unnest(ARRAY[
    $$'{}'::real[]$$, $$'{{4},{5}}'::real[]$$, $$'{4,NULL}'::real[]$$, $$'{4,NaN}'::real[]$$,
    $$'{1e39}'::float8[]$$, $$'{NaN}'::numeric[]$$, $$'{-Infinity}'::numeric[]$$,
    $$'{1e1000}'::numeric[]$$, $$'{1e-46}'::numeric[]$$, $$array_fill(1, '{16001}')$$]) source;
SELECT pg_temp.attempt('ARRAY[4,5]::vector(3)');

-- Columns check their dimensions, and take arrays without a cast.
CREATE TEMP TABLE pairs (v vector(2));
INSERT INTO pairs VALUES ('[4,5]'), (ARRAY[6,7]), (ARRAY[0.5,1.5]), (NULL);
INSERT INTO pairs VALUES ('[4,5,6]');
COPY pairs FROM STDIN;
[8]
\.
COPY pairs TO STDOUT;
