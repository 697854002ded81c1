-- Deleted rows return after compaction
CREATE TABLE t AS SELECT i AS id, ARRAY[i,0,0]::vector(3) AS v FROM generate_series(1,2000) i;
CREATE INDEX ON t USING vdb (v vector_l2_ops);
DELETE FROM t WHERE id <= 1000;
-- step: begin merge
VACUUM t;
-- step: end merge
INSERT INTO t SELECT i, ARRAY[i,0,0] FROM generate_series(3001,4000) i;
SELECT ARRAY(SELECT id FROM t ORDER BY v <-> '[0,0,0]' LIMIT 3); -- => {1001,1002,1003}
SELECT count(*), count(DISTINCT id) FROM (SELECT id FROM t ORDER BY v <-> '[0,0,0]' LIMIT 9000) s; -- => 2000|2000
