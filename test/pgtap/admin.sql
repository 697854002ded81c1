-- The vdb_ functions and views: what they take, who may use them, and that their counts add up.
\set ON_ERROR_STOP on
\set QUIET on
\pset format unaligned
\pset tuples_only on
\pset pager off

CREATE TABLE parent (id int, v vector(2)) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parent FOR VALUES FROM (0) TO (8000);
CREATE TABLE high PARTITION OF parent DEFAULT;
INSERT INTO parent SELECT i, ARRAY[i, 1] FROM generate_series(0, 1999) i;
CREATE INDEX parent_vdb ON parent USING vdb (v);
CREATE INDEX parent_btree ON parent (id);
INSERT INTO parent SELECT i, ARRAY[i, 1] FROM generate_series(2000, 8499) i;
DELETE FROM parent WHERE id % 10 = 0;
VACUUM parent;
CREATE TABLE plain (id int);

BEGIN;
SELECT plan(21);

CREATE FUNCTION pg_temp.counts_add_up() RETURNS SETOF text BEGIN ATOMIC
    SELECT results_eq('SELECT index_name, rows, dead_rows FROM vdb_indexes ORDER BY 1',
                      'SELECT index_name, sum(rows)::bigint, sum(dead_rows)::bigint
                       FROM vdb_runs GROUP BY 1 ORDER BY 1', 'the runs add up to the index')
    UNION ALL
    SELECT is(sum(rows), (SELECT count(*) FROM parent)::numeric, 'and the indexes to the table')
    FROM vdb_indexes
    UNION ALL
    SELECT ok(bool_and(rows_built + rows_inserted - rows_discarded = rows + dead_rows AND
                       rows_deleted - rows_discarded = dead_rows), 'and so does the pipeline')
    FROM vdb_indexes JOIN vdb_stat_pipeline USING (index_name);
END;

SELECT pg_temp.counts_add_up();
SELECT lives_ok($$SELECT vdb_flush('high')$$, 'a function takes a partition');
SELECT is(array_agg(table_name), '{low}', 'and leaves the others') FROM vdb_indexes WHERE log_rows > 0;
SELECT lives_ok($$SELECT vdb_compact('parent_vdb'), vdb_wait('parent'), vdb_check('low_v_idx')$$,
                'or a partitioned index, a partitioned table or an index');
SELECT results_eq('SELECT state, rows FROM vdb_runs ORDER BY rows',
                  $$VALUES ('flat', 450::bigint), ('indexed', 7200)$$, 'and acts on all of it');
SELECT pg_temp.counts_add_up();

SELECT throws_ok($$SELECT vdb_flush('plain')$$, '42809', NULL, 'a table needs a vdb index');
SELECT throws_ok($$SELECT vdb_check('parent_btree')$$, '42809', NULL, 'an index must be one');
SELECT throws_ok($$SELECT vdb_wait('vdb_runs')$$, '42809', NULL, 'a view will not do');
SELECT throws_ok($$SELECT vdb_compact(0)$$, '42P01', NULL, 'nor will nothing');

CREATE ROLE vdb_reader;
GRANT SELECT ON low TO vdb_reader;
SET ROLE vdb_reader;
SELECT throws_ok($$SELECT vdb_compact('low')$$, '42501', NULL, 'only the owner may tend an index');
SELECT throws_ok($$SELECT vdb_check('low_v_idx')$$, '42501', NULL, 'or check it');
SELECT set_eq('SELECT table_name FROM vdb_indexes UNION SELECT table_name FROM vdb_runs UNION
               SELECT table_name FROM vdb_tasks UNION SELECT table_name FROM vdb_stat_pipeline',
              $$VALUES ('low'::regclass)$$, 'the views show only tables that the user may read');
SELECT is_empty($$SELECT FROM vdb_run_report('high_v_idx')$$, 'and so do their functions');
SELECT is_empty($$SELECT FROM vdb_run_report('low_id_idx')$$, 'which pass over other indexes');
RESET ROLE;
ALTER TABLE low ENABLE ROW LEVEL SECURITY;
SET ROLE vdb_reader;
SELECT is_empty('SELECT FROM vdb_indexes', 'counts are hidden where row security hides rows');
RESET ROLE;
GRANT pg_read_all_stats TO vdb_reader;
SET ROLE vdb_reader;
SELECT is(count(*), 2::bigint, 'a monitoring role sees everything') FROM vdb_indexes;
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
