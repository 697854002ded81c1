-- VACUUM racing with inserts corrupts the index
CREATE TABLE t AS SELECT i AS id, ARRAY[i,0,0]::vector(3) AS v FROM generate_series(1,1000) i;
CREATE INDEX ON t USING vdb (v vector_l2_ops);
-- step: begin vacuuming
DO $$ BEGIN FOR r IN 1..30 LOOP
  INSERT INTO t SELECT i, ARRAY[i,0,0] FROM generate_series(901 + r*100, 1000 + r*100) i;
  DELETE FROM t WHERE id <= r*100; COMMIT;
END LOOP; END $$;
-- step: end vacuuming
SELECT count(*), count(DISTINCT id), min(id) FROM (SELECT id FROM t ORDER BY v <-> '[0,0,0]' LIMIT 5000) s; -- => 1000|1000|3001
