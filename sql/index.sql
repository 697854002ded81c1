-- Defining indexes, and the plans that use them.
CREATE TABLE items (id int PRIMARY KEY, tenant int, embedding vector(3), loose vector);
INSERT INTO items SELECT i, i % 10, ARRAY[i, i % 7, 1], ARRAY[i, 1] FROM generate_series(1, 3000) i;
CREATE TABLE tenants AS SELECT i AS tenant FROM generate_series(0, 4) i;

CREATE INDEX ON items USING vdb (loose);
CREATE INDEX ON items USING vdb ((loose::vector(3)));
CREATE INDEX ON items USING vdb (tenant);
CREATE INDEX ON items USING vdb (embedding) WITH (lists = 100);
CREATE INDEX ON items USING vdb (embedding DESC);
CREATE INDEX ON items USING vdb (embedding) INCLUDE (id);
CREATE UNIQUE INDEX ON items USING vdb (embedding);

CREATE INDEX by_l2 ON items USING vdb (embedding);
CREATE INDEX by_cosine ON items USING vdb (embedding vector_cosine_ops) WHERE tenant < 5;
CREATE INDEX by_product ON items USING vdb ((loose::vector(2)) vector_ip_ops);
ANALYZE;
SELECT opcname, amvalidate(c.oid) FROM pg_opclass c JOIN pg_am a ON a.oid = opcmethod
WHERE amname = 'vdb' ORDER BY 1;

EXPLAIN (COSTS off) SELECT id FROM items ORDER BY embedding <-> '[7,0,1]' LIMIT 3;
SELECT id, embedding <-> '[7,0,1]' AS distance FROM items ORDER BY 2 LIMIT 3;
SELECT id FROM items ORDER BY embedding <-> '[7,0]' LIMIT 3;

-- A partial index serves only the queries that imply its predicate.
EXPLAIN (COSTS off) SELECT id FROM items WHERE tenant < 3 ORDER BY embedding <=> '[7,0,1]' LIMIT 3;
EXPLAIN (COSTS off) SELECT id FROM items ORDER BY embedding <=> '[7,0,1]' LIMIT 3;

EXPLAIN (COSTS off) SELECT id FROM items ORDER BY loose::vector(2) <#> '[1,0]' LIMIT 3;
SELECT id FROM items ORDER BY loose::vector(2) <#> '[1,0]' LIMIT 3;
INSERT INTO items VALUES (0, 0, '[0,0,0]', '[1,2,3]');

EXPLAIN (COSTS off)
SELECT id FROM items JOIN tenants ON items.tenant < tenants.tenant
ORDER BY embedding <-> '[7,0,1]' LIMIT 3 OFFSET 1;

SET vdb.recall = 1;
-- PostgreSQL 18 gives row counts two decimals.
CREATE FUNCTION analyzed(query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE 'EXPLAIN (ANALYZE, BUFFERS off, COSTS off, TIMING off, SUMMARY off)' || query;
END $$;
SELECT replace(line, '.00 loops', ' loops') AS "QUERY PLAN"
FROM analyzed($$SELECT id FROM items ORDER BY embedding <-> '[0,0,0]' LIMIT 1$$) line;
SET vdb.recall = 95;
SET vdb.recal = 1;
RESET vdb.recall;

-- A domain can declare the dimensions.
CREATE DOMAIN pair AS vector(2);
CREATE TABLE pairs AS SELECT id, loose::pair AS v FROM items;
CREATE INDEX ON pairs USING vdb (v);
EXPLAIN (COSTS off) SELECT id FROM pairs ORDER BY v <-> '[5,1]' LIMIT 1;
SELECT id FROM pairs ORDER BY v <-> '[5,1]' LIMIT 1;
