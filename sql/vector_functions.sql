-- The operators, functions and aggregates of vector.
\pset format unaligned
\pset tuples_only on
\pset null NULL

-- Distances
SELECT a <-> b, a <#> b, a <+> b, round((a <=> b)::numeric, 6),
       l2_distance(a, b), inner_product(a, b), l1_distance(a, b), vector_l2_squared_distance(a, b)
FROM (VALUES ('[1,2,2]'::vector, '[3,5,8]'::vector), ('[-2]', '[6]')) pair (a, b);
SELECT cosine_distance('[2,0]'::vector, b), vector_spherical_distance('[1,0]', b)
FROM unnest('{"[5,0]","[0,5]","[-5,0]","[0,0]"}'::vector[]) b;
SELECT '[1,2]'::vector <-> '[1]';
SELECT '[1,2]'::vector <=> '[1]';
SELECT '[1,2]'::vector <#> '[1]';
SELECT '[1,2]'::vector <+> '[1]';
SELECT vector_l2_squared_distance('[1,2]', '[1]');

-- Sums that do not fit a float still give the right answer.
SELECT to_char(a <-> b, '9.9999EEEE'), to_char(a <#> b, '9.9999EEEE'),
       to_char(a <+> b, '9.9999EEEE'), round((a <=> b)::numeric, 5)
FROM (VALUES ('[3e30,4e30]'::vector, '[6e30,0]'::vector), ('[3e-30,4e-30]', '[6e-30,0]'),
             ('[3e30,4e30]', '[6e-30,0]'), ('[3e38,3e38]', '[-3e38,-3e38]')) pair (a, b);

-- Functions of one vector
SELECT vector_dims(v), vector_norm(v)::real, l2_normalize(v)
FROM unnest('{"[5,-12]","[0,-0,0]","[3e37,4e37]","[1e-45]"}'::vector[]) v;
SELECT binary_quantize('[2,-2,0]'::vector), binary_quantize('[1,0,0,1e-45,-1,-0,5,5,0,9]'::vector);
SELECT start, count, subvector('[10,20,30,40]'::vector, start, count)
FROM (VALUES (2, 2), (4, 1), (3, 9), (0, 2), (-2, 9), (2, 2147483647)) slice (start, count);
SELECT subvector('[10,20]'::vector, 1, 0);
SELECT subvector('[10,20]'::vector, 3, 1);
SELECT subvector('[10,20]'::vector, -1, 2);
SELECT subvector('[10,20]'::vector, 2147483647, 2147483647);
SELECT subvector('[10,20]'::vector, -2147483648, -2147483648);

-- Arithmetic
SELECT a + b, a - b, a * b, a || b, a, b
FROM (VALUES ('[1,0,-3]'::vector, '[0.5,7,2]'::vector)) pair (a, b);
SELECT '[1,2]'::vector + '[1]';
SELECT '[1,2]'::vector - '[1]';
SELECT '[1,2]'::vector * '[1]';
SELECT '[1,2e38]'::vector + '[1,2e38]';
SELECT '[1,2e38]'::vector - '[1,-2e38]';
SELECT '[1,1e20]'::vector * '[1,1e20]';
SELECT '[1,1e-30]'::vector * '[1,1e-30]';
SELECT array_fill(1, '{16000}')::vector || '[1]'::vector;

-- Ordering
SELECT b, vector_cmp(a, b), a < b, a <= b, a = b, a <> b, a >= b, a > b
FROM CAST('[0,5]' AS vector) a, unnest('{"[1]","[-0,5]","[0,5,-1]","[0]","[-1,9,9]"}'::vector[]) b
ORDER BY b;

-- Aggregates
CREATE TEMP TABLE points (id integer, v vector);
SELECT sum(v), avg(v) FROM points;
INSERT INTO points VALUES (1, '[1,10]'), (2, NULL), (3, '[2,20]'), (4, '[6,-60]');
SELECT sum(v), avg(v) FROM points;
SELECT v, sum(v) OVER so_far, avg(v) OVER so_far, sum(v) OVER (ORDER BY id ROWS 1 PRECEDING)
FROM points WINDOW so_far AS (ORDER BY id);
INSERT INTO points VALUES (5, '[1]');
SELECT sum(v) FROM points;
SELECT avg(v) FROM points;
SELECT avg('[2e38]'::vector) FROM generate_series(1, 2);
SELECT sum('[2e38]'::vector) FROM generate_series(1, 2);

-- The parts of avg leave their arguments alone, and check them.
SELECT vector_accum(s, '[1,2]'), vector_combine(s, s), vector_combine(s, '{0}'),
       vector_combine('{0}', s), vector_avg(s), s
FROM (VALUES ('{2,4,6}'::float8[]), ('{1,0,1}')) state (s);
SELECT vector_combine('{1,2}', '{1,2,3}');
SELECT vector_combine('{1,1e308}', '{1,1e308}');
SELECT vector_accum('{}', '[1]');
SELECT vector_avg('{1,NULL}');
SELECT vector_avg('{1}');
SELECT vector_avg('{1,1e39}');
SELECT vector_accum(array_fill(1, '{65538}'), '[1]');
