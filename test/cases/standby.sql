-- The standby has no index
-- step: attach standby
CREATE TABLE t AS SELECT i AS id, ARRAY[i,0,0]::vector(3) AS v FROM generate_series(1,3000) i;
CREATE INDEX ON t USING vdb (v vector_l2_ops);
DELETE FROM t WHERE id <= 10;
VACUUM t;
INSERT INTO t VALUES (0, '[0,0,0]');
-- step: use standby
SELECT ARRAY(SELECT id FROM t ORDER BY v <-> '[0,0,0]' LIMIT 3); -- => {0,11,12}
-- step: promote
SELECT ARRAY(SELECT id FROM t ORDER BY v <-> '[0,0,0]' LIMIT 3); -- => {0,11,12}
