"""Searches that are split: into subtasks over partitions, and among parallel workers."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    add_rows,
    append,
    clustered,
    collection,
    column,
    create,
    plan_nodes,
    recall,
    search_sql,
    searches,
    using,
    without_index,
)

pytestmark = pytest.mark.usefixtures("method")

DIM = 24
VECTORS, QUERIES = clustered(24_000, DIM, spread=1), clustered(60, DIM, 1, spread=1)
EAGER = """SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
           SET min_parallel_index_scan_size = 0; SET min_parallel_table_scan_size = 0;
           SET max_parallel_workers_per_gather = 3"""
COSTLY_FUNCTION = """CREATE FUNCTION is_positive(bigint) RETURNS boolean LANGUAGE plpgsql
                     PARALLEL SAFE COST 100000 AS 'BEGIN RETURN $1 > 0; END'"""


def partition(db, vectors, parts, indexed=None):
    """items, in equal ranges of id. The last has no end, and the second has its columns swapped."""
    size = len(vectors) // parts
    db.execute(f"CREATE TABLE items (id bigint, embedding vector({DIM})) PARTITION BY RANGE (id)")
    for i in range(parts):
        columns = ["id bigint", f"embedding vector({DIM})"][:: -1 if i == 1 else 1]
        start, end = i * size if i else "MINVALUE", (i + 1) * size if i + 1 < parts else "MAXVALUE"
        db.execute(f"""CREATE TABLE p{i} ({", ".join(columns)});
                       ALTER TABLE items ATTACH PARTITION p{i}
                       FOR VALUES FROM ({start}) TO ({end})""")
    append(db, vectors, 0)
    for i in range(parts) if indexed is None else indexed:
        db.execute(using(f"CREATE INDEX ON p{i} USING vdb (embedding)"))
    db.execute("ANALYZE items; SET random_page_cost = 0.1")


@pytest.fixture(scope="module")
def shared(cluster, method):
    """Eight partitions, of which the sixth has no index, with NULLs, dead rows and a log."""
    cluster.create_database("split")
    with cluster.connect("split") as db:
        partition(db, VECTORS, 8, indexed=[0, 1, 2, 3, 4, 6, 7])
        db.execute("""UPDATE items SET embedding = NULL WHERE id % 2999 = 5;
                      DELETE FROM items WHERE id % 17 = 0;
                      UPDATE items SET embedding = embedding + embedding WHERE id % 19 = 0;
                      CREATE TABLE plain AS TABLE items""")
        db.execute(using("CREATE INDEX ON plain USING vdb (embedding)"))
        db.execute("INSERT INTO plain SELECT id + 30000, embedding FROM plain WHERE id % 50 = 1")
        db.execute("VACUUM ANALYZE p0, p1, plain")
        yield db
    cluster.drop_database("split")


@pytest.fixture
def data(shared):
    with shared.transaction(force_rollback=True):
        yield shared


def subtasks(db, query, options="COSTS off"):
    [search] = searches(db, query, options)
    return [(task["Scope"], task["Node"], task["Segments"]) for task in search["Subtasks"]]


def workers(db, query):
    gather = [node for node in plan_nodes(db, query, "ANALYZE") if "Workers Planned" in node]
    [search] = searches(db, query)
    assert search["Parallel Aware"] == bool(gather)
    return (gather[0]["Workers Planned"], gather[0]["Workers Launched"]) if gather else None


def test_sealed_segments_come_first_and_growing_ones_last(db, method):
    db.execute(f"""CREATE TABLE items (tenant int, id bigserial, embedding vector(3))
        PARTITION BY LIST (tenant); CREATE INDEX ON items USING {method} (embedding);
        CREATE TABLE a PARTITION OF items (tenant DEFAULT 1) FOR VALUES IN (1)
        PARTITION BY RANGE (id);
        CREATE TABLE b PARTITION OF items (tenant DEFAULT 2) FOR VALUES IN (2)
        PARTITION BY RANGE (id);
        SELECT vdb_create_collection('items')""")
    for shelf in "aaba":
        add_rows(db, 1500, shelf)
        db.execute(f"SELECT vdb_seal('{shelf}')")
    db.execute("SELECT vdb_wait('items'); ANALYZE")
    query = "SELECT id FROM items WHERE {} ORDER BY embedding <-> '[0,0,0]' LIMIT 3"
    assert subtasks(db, query.format("true")) == [
        ("Historical", "local", ["a_1", "a_2", "a_3", "b_1"]),
        ("Streaming", "local", ["a_4", "b_2"]),
    ]
    assert subtasks(db, query.format("tenant = 1 AND id < 1400")) == [
        ("Historical", "local", ["a_1"])
    ]

    text = "\n".join(column(db, f"EXPLAIN ANALYZE {query.format('true')}"))
    assert "Subtask: Historical on local" in text and text.count("Refines:") == 2
    [search] = searches(db, query.format("true"), "ANALYZE")
    assert [task["Runs"] for task in search["Subtasks"]] == [4, 0]


def test_pruning_when_planned_begun_and_run(data):
    def searched(query, options="COSTS off"):
        return [name for _, _, names in subtasks(data, query, options) for name in names]

    assert searched(search_sql(QUERIES[0], where="id BETWEEN 3000 AND 8999")) == ["p1", "p2"]
    data.execute("SET LOCAL plan_cache_mode = force_generic_plan; DEALLOCATE ALL")
    data.execute(f"PREPARE q AS {search_sql(QUERIES[0], where='id >= $1')}")
    assert searched("EXECUTE q(18000)") == ["p6", "p7"]
    assert min(column(data, "EXECUTE q(18000)")) >= 18000 and not column(data, "EXECUTE q(NULL)")

    late = search_sql(QUERIES[0], where="id < (SELECT 6000)")
    assert len(searched(late)) == 8 and searched(late, "ANALYZE") == ["p0", "p1"]


def test_each_rescan_prunes_afresh(data):
    data.execute("SET LOCAL vdb.recall = 1")
    query = """SELECT a.id, n.* FROM plain a, LATERAL (
                   SELECT b.id, b.embedding <-> a.embedding FROM items b
                   WHERE b.id BETWEEN a.id * 600 AND a.id * 600 + 5000
                   ORDER BY 2, 1 LIMIT a.id % 4) n
               WHERE a.id < 40 ORDER BY 1, 3, 2"""
    assert searches(data, query)[0]["Subtasks"]
    assert data.execute(query).fetchall() == without_index(data, query)


@pytest.mark.parametrize("parallel", [False, True], ids=["serial", "parallel"])
def test_generated_queries_against_no_index(data, parallel):
    draw, split, shared = random.Random(2), 0, 0
    data.execute(EAGER if parallel else "SET max_parallel_workers_per_gather = 0")
    data.execute(f"{COSTLY_FUNCTION}; SET jit = off")
    for query in QUERIES[:40]:
        source = draw.choice(["items", "items", "plain"])
        where = draw.choice(
            ["true", "id % 3 = 1", "id % 700 = 5", "id < 2000", "id > 14000", "current_user <> ''"]
        )
        where += draw.choice(["", " AND is_positive(id)"])
        limit = draw.choice(["1", "10", "300", "7 OFFSET 20", "30000"])
        exact = draw.random() < 0.5
        data.execute(f"SET vdb.recall = {1 if exact else 0.9}")
        statement = search_sql(query, k=limit, select="$distance, id", where=where)
        statement = statement.replace("items", source).replace(" LIMIT", ", id LIMIT")
        rows, expected = data.execute(statement).fetchall(), without_index(data, statement)
        assert len({id for _, id in rows}) == len(rows) == len(expected), statement
        assert rows == sorted(rows, key=lambda row: (row[0] is None, row[0] or 0, row[1]))
        assert not exact or rows == expected, statement
        split += any("Subtasks" in search for search in searches(data, statement))
        shared += any(search["Parallel Aware"] for search in searches(data, statement))
    assert split > 10 and (shared > 10) == parallel


@pytest.mark.parametrize("query", ["NULL::vector", f"'{[0] * DIM}'"])
def test_queries_that_rank_nothing(data, query):
    data.execute(f"{EAGER}; SET vdb.recall = 1; SET cpu_tuple_cost = 1")
    data.execute(using("CREATE INDEX ON items USING vdb (embedding vector_cosine_ops)"))
    statement = f"SELECT id FROM items ORDER BY embedding <=> (SELECT {query}::vector), id LIMIT 99"
    assert workers(data, statement)
    assert data.execute(statement).fetchall() == without_index(data, statement)


def test_a_partition_without_the_index_is_searched_exactly(data):
    data.execute("SET LOCAL vdb.recall = 0")
    for id in (15_001, 16_502, 17_998):
        query = search_sql(VECTORS[id], k=1)
        assert "p5" in subtasks(data, query)[0][2] and column(data, query) == [id]


def test_a_window_reads_past_the_limit_of_a_partition_without_the_index(data):
    near = search_sql(QUERIES[0], select="$distance").split("FROM")[0].removeprefix("SELECT")
    query = f"""SELECT rank() OVER (ORDER BY {near}) FROM items
                WHERE id BETWEEN 15000 AND 18000 ORDER BY {near} LIMIT 5"""
    assert searches(data, query) and data.execute(query).fetchall() == without_index(data, query)


def test_whole_rows_and_system_columns(data):
    data.execute("SET LOCAL vdb.recall = 1")
    query = search_sql(QUERIES[0], k=60, select="items::text, tableoid, ctid::text")
    assert subtasks(data, query) and data.execute(query).fetchall() == without_index(data, query)


def test_recall_over_segments(db):
    partition(db, VECTORS, 8)
    assert recall(db, VECTORS, QUERIES) >= 0.94
    db.execute(EAGER)
    db.execute(COSTLY_FUNCTION)
    where = "is_positive(id + 1)"
    assert workers(db, search_sql(QUERIES[0], where=where))
    assert recall(db, VECTORS, QUERIES[:25], where=where) >= 0.94


def test_segments_that_hold_nothing_near_cost_little(db):
    vectors = VECTORS + np.repeat(np.arange(8, dtype=np.float32) * 30, 3000)[:, None]
    partition(db, vectors, 8)
    queries = QUERIES + np.resize(np.arange(8, dtype=np.float32) * 30, (len(QUERIES), 1))
    assert recall(db, vectors, queries) >= 0.94
    for i in (0, 5):
        whole, alone = (
            searches(db, search_sql(queries[i]).replace("items", name), "ANALYZE")[0]
            for name in ("items", f"p{i}")
        )
        assert whole["Refines"] <= 2 * alone["Refines"] + 10
        assert whole["Lists"] <= 2 * alone["Lists"]


@pytest.mark.parametrize("source", ["plain", "items"])
@pytest.mark.parametrize(("available", "leader"), [(0, "on"), (0, "off"), (1, "on"), (3, "off")])
def test_however_many_workers_start(data, source, available, leader):
    data.execute("SET vdb.recall = 1")
    query = search_sql(QUERIES[0], k=50, select="id, $distance", where="id % 2 = 0")
    query = query.replace("items", source).replace(" LIMIT", ", id LIMIT")
    data.execute("SET max_parallel_workers_per_gather = 0")
    serial, [alone] = data.execute(query).fetchall(), searches(data, query, "ANALYZE")
    data.execute(f"{EAGER}; SET max_parallel_workers = {available}")
    data.execute(f"SET parallel_leader_participation = {leader}")
    data.execute("SET cpu_tuple_cost = 1")  # or workers would save under 1%, which counts as a tie
    assert workers(data, query) == (3, available)
    assert data.execute(query).fetchall() == serial
    assert searches(data, query, "ANALYZE")[0]["Refines"] == alone["Refines"]


def test_a_parallel_search_is_rescanned(data):
    data.execute(f"{EAGER}; SET vdb.recall = 1; SET enable_material = off")
    inner = search_sql(QUERIES[0], k=5)
    query = f"SELECT i, id FROM generate_series(1, 3) i LEFT JOIN ({inner}) s ON true"
    assert workers(data, query)
    assert data.execute(query).fetchall() == without_index(data, query)


def test_workers_are_for_searches_that_repay_them(data):
    cheap = search_sql(QUERIES[0]).replace("items", "plain")
    dear = cheap.replace("true", "slow(id)")
    data.execute("""CREATE FUNCTION slow(bigint) RETURNS boolean LANGUAGE plpgsql PARALLEL SAFE
                    COST 1000000 AS 'BEGIN RETURN $1 % 2 = 0; END'""")
    assert not workers(data, cheap) and not workers(data, search_sql(QUERIES[0]))
    assert workers(data, dear) and len(column(data, dear)) == 10
    for setting in (
        "SET max_parallel_workers_per_gather = 0",
        "SET min_parallel_index_scan_size = '1GB'",
        "ALTER TABLE plain SET (parallel_workers = 0)",
        "ALTER FUNCTION slow PARALLEL RESTRICTED",
    ):
        with data.transaction(force_rollback=True):
            data.execute(setting)
            assert not workers(data, dear), setting


def test_a_plan_for_exact_searches_starts_no_workers_for_others(data):
    data.execute(f"{EAGER}; SET vdb.recall = 1; DEALLOCATE ALL")
    data.execute(f"PREPARE q AS {search_sql(QUERIES[0])}")
    assert workers(data, "EXECUTE q")[1] > 0
    data.execute("RESET vdb.recall")
    assert workers(data, "EXECUTE q")[1] == 0 and len(column(data, "EXECUTE q")) == 10


def test_parallel_searches_while_rows_move(db, connect):
    """A worker that read the index for itself could find the rows at other addresses."""
    create(db, VECTORS[:4000])
    db.execute(f"{EAGER}; SET vdb.recall = 1")
    query, other = search_sql(QUERIES[0], k=200, where="id % 2 = 1"), connect()
    expected = without_index(db, query)

    def churn():
        for _ in range(8):
            other.execute("UPDATE items SET embedding = embedding + embedding WHERE id % 2 = 0")
            other.execute("VACUUM items")
            other.execute("SELECT vdb_compact('items')")

    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        while not churning.done():
            assert db.execute(query).fetchall() == expected
        churning.result()
    assert workers(db, query)


def test_a_collection_is_searched_while_it_rolls_over(db, method):
    collection(db, method=method)
    db.execute("SET vdb.recall = 1; SET enable_seqscan = off")
    db.execute("PREPARE q AS SELECT id FROM items ORDER BY embedding <-> '[0,0,0]' LIMIT 20")
    for _ in range(4):
        add_rows(db, 1200)
        assert db.execute("EXECUTE q").fetchall() == without_index(
            db, "SELECT id FROM items ORDER BY embedding <-> '[0,0,0]' LIMIT 20"
        )
        db.execute("SELECT vdb_seal('items')")
    assert len(subtasks(db, "EXECUTE q")[0][2]) == 4
