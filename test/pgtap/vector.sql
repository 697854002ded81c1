-- The vector type against PostgreSQL's own reals and arrays, on seeded random data.
\set ON_ERROR_STOP on
\set QUIET on
\pset format unaligned
\pset tuples_only on
\pset pager off

BEGIN;
SELECT plan(23);
DO $$ BEGIN PERFORM setseed(0.25); END $$;

CREATE FUNCTION pg_temp.random_reals(dim integer, decades integer) RETURNS real[] AS $$
    SELECT array_agg(((random() - 0.5) * 10 ^ ((random() - 0.5) * decades))::real)
    FROM generate_series(1, dim)
$$ LANGUAGE sql;

-- Every remainder of a SIMD loop, and sizes that are stored with a short header or out of line.
CREATE TABLE samples AS
SELECT dim, a, b, a::vector AS u, b::vector AS v, pg_temp.random_reals(dim, 70) AS wide
FROM unnest(ARRAY(SELECT generate_series(1, 70)) || '{768,1537,16000}') dim,
     pg_temp.random_reals(dim, 12) a, pg_temp.random_reals(dim, 12) b;

CREATE FUNCTION pg_temp.always(condition text, description text) RETURNS text
    RETURN is_empty(format('SELECT dim FROM samples WHERE (%s) IS NOT TRUE', condition),
                    description);

SELECT pg_temp.always($$(a || wide)[dim / 2 + 1 : dim / 2 + dim]::vector::text =
                        translate((a || wide)[dim / 2 + 1 : dim / 2 + dim]::text, '{}', '[]')$$,
                      'elements print as reals do');
SELECT pg_temp.always($$wide::vector::text::vector::real[] = wide$$, 'text reads back exactly');
SELECT pg_temp.always($$('[' || array_to_string(a::float8[], ', ') || ']')::vector = u$$,
                      'seventeen digits and spaces, as Python writes them, read back exactly');
SELECT pg_temp.always($$a::float8[]::vector = u AND a::float8[]::text::numeric[]::vector = u$$,
                      'arrays of double precision and numeric round to the nearest real');
SELECT pg_temp.always($$vector_send(u) = int2send(dim::int2) || int2send(0::int2) ||
                            (SELECT string_agg(float4send(x), '') FROM unnest(a) x)$$,
                      'the binary form is big-endian');
SELECT pg_temp.always($$vector_dims(u) = dim AND pg_column_size(a::vector) = 8 + 4 * dim$$,
                      'a vector takes eight bytes and four a dimension');

SELECT pg_temp.always(format($$(u %1$s v)::real[] = ARRAY(SELECT x %1$s y FROM unnest(a, b) e (x, y))$$,
                             operator), operator || ' works element by element')
FROM unnest('{+,-,*}'::text[]) operator;
SELECT pg_temp.always($$binary_quantize(u)::text =
                            (SELECT string_agg((x > 0)::integer::text, '') FROM unnest(a) x)$$,
                      'binary_quantize sets the bits of positive elements');
SELECT pg_temp.always($$abs(vector_norm(l2_normalize(wide::vector)) - 1) < 1e-7$$,
                      'l2_normalize gives unit length at any scale');
SELECT pg_temp.always($$abs((wide::vector <-> v) / (SELECT sqrt(sum((x::float8 - y) ^ 2))
                                                    FROM unnest(wide, b) e (x, y)) - 1) < 1e-4$$,
                      '<-> is right at any scale');
SELECT pg_temp.always($$vector_cmp(u, (a[:dim - 1] || b[dim])::vector) = btfloat4cmp(a[dim], b[dim])$$,
                      'the last element decides between vectors that are otherwise equal');

-- Binary input has no SQL-callable form, so it goes through a file.
SELECT current_setting('data_directory') || '/vector_test.bin' AS file \gset
CREATE TABLE received (v vector);
COPY (SELECT u FROM samples) TO :'file' (FORMAT binary);
COPY received FROM :'file' (FORMAT binary);
SELECT bag_eq('TABLE received', 'SELECT u FROM samples', 'binary COPY reads back exactly');

CREATE FUNCTION pg_temp.receive(file text, message bytea) RETURNS void AS $$
BEGIN
    EXECUTE format('COPY (SELECT %L::bytea) TO %L (FORMAT binary)', message, file);
    EXECUTE format('COPY received FROM %L (FORMAT binary)', file);
END $$ LANGUAGE plpgsql;

SELECT throws_ok(format('SELECT pg_temp.receive(%L, %L)', :'file', message), state, error,
                 'binary input: ' || error)
FROM (VALUES ('\xffff0000', '22000', 'vector must have at least 1 dimension'),
             ('\x3e810000', '54000', 'vector cannot have more than 16000 dimensions'),
             ('\x000100073f800000', '22000', 'expected unused to be 0, not 7'),
             ('\x000200003f800000', '08P01', 'insufficient data left in message'),
             ('\x000100007fc00000', '22000', 'NaN not allowed in vector')) bad (message, state, error);

CREATE TABLE grid AS SELECT ARRAY[i % 10, -(i % 4), 1]::vector AS v FROM generate_series(1, 20000) i;
SET LOCAL parallel_setup_cost = 0;
SET LOCAL min_parallel_table_scan_size = 0;
SET LOCAL max_parallel_workers_per_gather = 2;

CREATE FUNCTION pg_temp.plan_of(query text) RETURNS json AS $$
DECLARE
    plan json;
BEGIN
    EXECUTE 'EXPLAIN (FORMAT json) ' || query INTO plan;
    RETURN plan -> 0 -> 'Plan';
END $$ LANGUAGE plpgsql;

SELECT is(pg_temp.plan_of('SELECT sum(v), avg(v) FROM grid') ->> 'Partial Mode', 'Finalize',
          'sum and avg run in parallel');
SELECT sum(v), avg(v) FROM grid \gset
SELECT is(:'sum' || ' ' || :'avg', '[90000,-30000,20000] [4.5,-1.5,1]', 'partial results combine');
SELECT avg(v) IS NULL AS none FROM grid WHERE vector_dims(v) = 1 \gset
SELECT ok(:'none', 'so do those of no rows');

CREATE INDEX ON grid (v);
SET LOCAL enable_seqscan = off;
SELECT is((SELECT count(*) FROM grid WHERE v >= '[3]' AND v < '[4,-1]'), 3000::bigint,
          'a B-tree finds a range');

SELECT * FROM finish();
ROLLBACK;
