-- An unlogged table after a crash
CREATE UNLOGGED TABLE t AS SELECT i AS id, ARRAY[i,0,0]::vector(3) AS v FROM generate_series(1,1000) i;
CREATE INDEX ON t USING vdb (v vector_l2_ops);
-- step: crash
SELECT count(*) FROM (SELECT id FROM t ORDER BY v <-> '[0,0,0]' LIMIT 5) s; -- => 0
INSERT INTO t VALUES (7, '[7,0,0]');
SELECT ARRAY(SELECT id FROM t ORDER BY v <-> '[0,0,0]' LIMIT 5); -- => {7}
