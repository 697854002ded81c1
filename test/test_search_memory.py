"""A search keeps to a small multiple of work_mem, and returns the same rows when it spills."""

import pytest
from support import plan_nodes, searches, value, without_index

ROW_COUNT = 120_000
MAX_SEARCH_BYTES = 5 * 2**20  # five times the least limit that a search applies
SETUP = f"""
SELECT setseed(0.75);
CREATE TABLE t AS
SELECT id, id % 1000 AS tag, (id % 100 / 99)::bit(8) AS b,
       CASE WHEN id % 50 > 0 THEN ARRAY[random(), random()] END::vector(2) AS v,
       '[1,1]'::vector(2) AS duplicate, ARRAY[0, (id % 100 > 0)::int, 1]::vector::sparsevec(3) AS s
FROM generate_series(1, {ROW_COUNT}) id;
CREATE TABLE tags AS SELECT i AS tag, i AS n FROM generate_series(0, 999) i;
ALTER TABLE tags ADD PRIMARY KEY (tag);
CREATE INDEX ON t (id);
CREATE INDEX ON t USING vdb (v, tag);
CREATE INDEX ON t USING vdb (b bit_hamming_ops) WHERE id <= 70000;
CREATE INDEX ON t USING vdb (s sparsevec_ip_ops) WHERE id <= 70000;
CREATE INDEX ON t USING vdb (duplicate) WHERE id <= 70000;
ANALYZE;
SET work_mem = '64kB';
SET jit = off;
SET max_parallel_workers_per_gather = 0;
SET enable_seqscan = off;
SET enable_sort = off;
"""
D = "v <-> '[0.5,0.5]'"
QUERIES = {
    "join": f"SELECT {D} FROM t JOIN tags ON tags.tag = t.tag AND n + 1 > id ORDER BY 1 LIMIT 2000",
    "volatile filter": f"SELECT {D} FROM t WHERE random() + 4 > id ORDER BY 1 LIMIT 10",
    "filter column": f"SELECT {D} FROM t WHERE tag > 5 AND random() + 9 > id ORDER BY 1 LIMIT 10",
    "table scan": f"SELECT {D} FROM t WHERE id % 2 = 0 ORDER BY 1 LIMIT 50000",
    "b-tree": f"SELECT {D} FROM t WHERE id < 70000 ORDER BY 1 LIMIT 60000",
    "large limit": f"SELECT {D} FROM t ORDER BY 1 LIMIT 2147483647",
    "large offset": f"SELECT {D} FROM t ORDER BY 1 LIMIT 10 OFFSET 110000",
    "with ties": f"SELECT {D} FROM t ORDER BY 1 FETCH FIRST 5 ROWS WITH TIES",
    "radius": f"SELECT id FROM t WHERE {D} < 0.6",
    "bits": "SELECT b <~> '00000010', id FROM t WHERE id <= 70000 ORDER BY 1, 2 DESC LIMIT 5",
    "sparse": "SELECT s <#> '{2:1}/3', id FROM t WHERE id <= 70000 ORDER BY 1, 2 DESC LIMIT 5",
    "duplicates": "SELECT duplicate <-> '[0,3]' FROM t WHERE id <= 70000 ORDER BY 1 LIMIT 5",
}


@pytest.fixture(scope="module")
def memory_db(cluster):
    cluster.create_database("search_memory")
    with cluster.connect("search_memory") as db:
        db.execute(SETUP)
        yield db
    cluster.drop_database("search_memory")


@pytest.mark.parametrize("name", QUERIES)
def test_memory_is_bounded(memory_db, name):
    query = QUERIES[name]
    assert searches(memory_db, query)
    with memory_db.transaction():
        memory_db.execute(f"DECLARE result NO SCROLL CURSOR FOR {query}")
        rows = memory_db.execute("FETCH ALL result").fetchall()
        search_bytes = value(
            memory_db,
            "SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE name = 'vdb search'",
        )
    assert search_bytes <= MAX_SEARCH_BYTES
    expected = without_index(memory_db, query)
    if name == "radius":
        rows, expected = sorted(rows), sorted(expected)
    assert rows == expected


def test_discarding_codes_does_not_make_a_search_exact(memory_db):
    query = f"SELECT {D} FROM t ORDER BY 1 LIMIT 10 OFFSET 100"
    with memory_db.transaction(force_rollback=True):
        memory_db.execute("SET LOCAL vdb.probes = 100000")
        [search] = searches(memory_db, query, "ANALYZE")
        assert search["Codes"] > 1.5 * ROW_COUNT and search["Refines"] < ROW_COUNT / 10
        rows = memory_db.execute(query).fetchall()
        memory_db.execute("SET LOCAL work_mem = '64MB'")
        assert rows == memory_db.execute(query).fetchall()


def test_a_rescan_removes_temporary_files(memory_db):
    query = """SELECT (SELECT count(*) FROM (SELECT FROM t ORDER BY v <-> ARRAY[i, 0]::vector
                                             FETCH FIRST 1 ROW WITH TIES) nearest),
                      (SELECT count(*) FROM pg_ls_tmpdir() WHERE i = i AND name LIKE
                       'pgsql_tmp' || pg_backend_pid() || '.%')
               FROM generate_series(1, 3) i"""
    assert any(node.get("Custom Plan Provider") for node in plan_nodes(memory_db, query))
    assert memory_db.execute(query).fetchall() == [(1, 1)] * 3


def test_a_radius_search_keeps_its_index_with_little_memory(memory_db):
    with memory_db.transaction(force_rollback=True):
        memory_db.execute("RESET enable_seqscan")
        assert searches(memory_db, f"SELECT id FROM t WHERE {D} < 0.01")
