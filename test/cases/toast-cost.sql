-- TOAST makes a table scan look cheap
CREATE TABLE t AS SELECT i AS id, (i::real || array_fill(0.5::real, ARRAY[1535]))::vector(1536) AS v
  FROM generate_series(1,2000) i;
CREATE INDEX ON t USING vdb (v vector_l2_ops);
ANALYZE t;
RESET enable_seqscan;
SELECT ARRAY(SELECT id FROM t ORDER BY v <-> (SELECT v FROM t WHERE id = 1) LIMIT 3); -- => {1,2,3}
