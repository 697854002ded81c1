-- An unclean stop leaves the index unusable
CREATE TABLE t AS SELECT i AS id, ARRAY[i,0,0]::vector(3) AS v FROM generate_series(1001,4000) i;
CREATE INDEX ON t USING vdb (v vector_l2_ops);
CHECKPOINT;
BEGIN; INSERT INTO t VALUES (0, '[0,0,0]'); ROLLBACK;
INSERT INTO t SELECT i, ARRAY[i,0,0] FROM generate_series(1,1000) i;
DELETE FROM t WHERE id = 2;
-- step: crash
SELECT ARRAY(SELECT id FROM t ORDER BY v <-> '[0,0,0]' LIMIT 3); -- => {1,3,4}
SELECT count(*) FROM (SELECT id FROM t ORDER BY v <-> '[0,0,0]' LIMIT 9000) s; -- => 3999
