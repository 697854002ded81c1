"""Consecutive pages by LIMIT and OFFSET neither repeat nor skip a row."""

import numpy as np
import pytest
from support import column, plan_nodes, searches, using, without_index

from bench.table import to_text

pytestmark = pytest.mark.usefixtures("method")

ROW_COUNT, DIM = 6000, 32
QUERIES = [to_text(query) for query in np.random.default_rng(1).uniform(-1, 1, (3, DIM))]
SETUP = f"""
SELECT setseed(0.25);
CREATE TABLE points AS SELECT i, (SELECT array_agg(random() - 0.5)::vector({DIM})
    FROM generate_series(1, {DIM}) WHERE i = i) AS v FROM generate_series(0, 3999) i;
CREATE TABLE t AS
SELECT id, id % 10 AS tenant, CASE WHEN id % 2000 > 0 THEN v END::vector({DIM}) AS v,
       substring(binary_quantize(v)::varbit FOR 12)::bit(12) AS b
FROM generate_series(1, {ROW_COUNT}) id
JOIN points ON i = CASE WHEN id < 4000 THEN id ELSE id % 300 END ORDER BY id;
CREATE TABLE tenants AS SELECT i AS tenant, i % 3 > 0 AS active FROM generate_series(0, 9) i;
ALTER TABLE tenants ADD PRIMARY KEY (tenant);
CREATE TABLE p (LIKE t) PARTITION BY RANGE (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (2500);
CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (2500) TO (5000);
CREATE TABLE p3 PARTITION OF p DEFAULT;
INSERT INTO p TABLE t;
CREATE INDEX ON t USING vdb (v, tenant);
CREATE INDEX ON t USING "vdb" (b bit_hamming_ops);
CREATE INDEX ON p1 USING vdb (v);
CREATE INDEX ON p2 USING vdb (v);
CREATE FUNCTION is_odd(int) RETURNS bool LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 100000
    AS 'BEGIN RETURN $1 % 2 = 1; END';
ANALYZE;
SET jit = off;
SET random_page_cost = 0.1;
"""
JOIN = "t JOIN tenants USING (tenant) WHERE active"
SHAPES = {
    "plain": "t ORDER BY {distance}",
    "filter": "t WHERE id % 3 = 0 ORDER BY {distance}",
    "filter column": "t WHERE tenant < 4 ORDER BY {distance}",
    "radius": "t WHERE {distance} < 3.6 ORDER BY {distance}",
    "second key": "t ORDER BY {distance}, id DESC",
    "second key with ties": "t ORDER BY {distance}, tenant",
    "nulls first": "t ORDER BY -({distance}) DESC",
    "join": JOIN + " ORDER BY {distance}",
    "join and second key": JOIN + " ORDER BY {distance}, id",
    "partitions": "p WHERE id < 5000 ORDER BY {distance}",
    "unindexed partition": "p ORDER BY {distance}",
    "partitions and second key": "p ORDER BY {distance}, id",
    "union": "(TABLE p1 UNION ALL TABLE p2) u ORDER BY {distance}",
    "bits": "t ORDER BY {hamming}",
    "bits and second key": "t ORDER BY {hamming}, id DESC",
}


@pytest.fixture(scope="module")
def paging_db(cluster, method):
    cluster.create_database("paging")
    with cluster.connect("paging") as db:
        db.execute(using(SETUP))
        yield db
    cluster.drop_database("paging")


@pytest.fixture
def data(paging_db):
    with paging_db.transaction(force_rollback=True):
        paging_db.execute("SET LOCAL vdb.recall = 0.3")  # so that every query misses some rows
        yield paging_db


def format_query(shape, query):
    """Selects the id and the distance."""
    distances = {"distance": f"v <-> '{query}'", "hamming": "b <~> '101100111000'"}
    key = distances["hamming" if "hamming" in shape else "distance"]
    return f"SELECT id, {key} FROM {shape.format(**distances)}"


def fetch_pages(db, statement, page_size, page_count, suffix=""):
    limits = [f"LIMIT {page_size}"]
    limits += [f"LIMIT {page_size} OFFSET {page_size * i}" for i in range(1, page_count)]
    assert searches(db, f"{statement} {limits[0]}") and searches(db, f"{statement} {limits[-1]}")
    return [db.execute(f"{statement} {limit} {suffix}").fetchall() for limit in limits]


def assert_disjoint_and_sorted(pages):
    ids = [row[0] for page in pages for row in page]
    assert len(ids) == len(set(ids))
    for page in pages:
        distances = [row[1] for row in page if row[1] is not None]
        assert distances == sorted(distances)


@pytest.mark.parametrize("recall", [0.3, 1])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_pages_are_disjoint(data, shape, recall):
    data.execute(f"SET LOCAL vdb.recall = {recall}")
    for query, page_size in zip(QUERIES, (1, 7, 10), strict=True):
        statement = format_query(shape, query)
        pages = fetch_pages(data, statement, page_size, 8)
        assert_disjoint_and_sorted(pages)
        expected = without_index(data, f"{statement} LIMIT {8 * page_size}")
        distances = [row[1] for page in pages for row in page]
        assert len(distances) == len(expected)
        assert recall < 1 or distances == [row[1] for row in expected]


@pytest.mark.parametrize("name", ["filter", "join and second key", "unindexed partition"])
def test_pages_cover_every_row(data, name):
    data.execute("SET LOCAL enable_sort = off")
    statement = format_query(SHAPES[name], QUERIES[0])
    expected = sorted(row[0] for row in without_index(data, statement))
    pages = fetch_pages(data, statement, 140, len(expected) // 140 + 2)
    assert sorted(row[0] for page in pages for row in page) == expected


@pytest.mark.parametrize("name", ["plain", "join", "second key"])
def test_prepared_and_standard_syntax_give_the_same_pages(data, name):
    statement = format_query(SHAPES[name], QUERIES[1])
    expected = fetch_pages(data, statement, 10, 8)
    data.execute("SET LOCAL enable_sort = off; SET LOCAL plan_cache_mode = force_generic_plan")
    data.execute(f"DEALLOCATE ALL; PREPARE page AS {statement} LIMIT $1 OFFSET $2")
    for i, page in enumerate(expected):
        assert data.execute(f"EXECUTE page(10, {10 * i})").fetchall() == page
        standard = f"{statement} OFFSET {10 * i} ROWS FETCH NEXT 10 ROWS ONLY"
        assert data.execute(standard).fetchall() == page


def test_pages_after_an_initial_offset(data):
    statement = format_query(SHAPES["plain"], QUERIES[2])
    limits = ["LIMIT 3"] + [f"LIMIT 10 OFFSET {offset}" for offset in range(3, 60, 10)]
    assert_disjoint_and_sorted([data.execute(f"{statement} {x}").fetchall() for x in limits])


def test_locked_pages_are_disjoint(data):
    statement = format_query(SHAPES["plain"], QUERIES[0])
    assert_disjoint_and_sorted(fetch_pages(data, statement, 10, 8, "FOR UPDATE"))


@pytest.mark.parametrize("source", ["t", JOIN, "p"])
def test_row_numbers_continue_across_pages(data, source):
    distance = f"v <-> '{QUERIES[2]}'"
    statement = f"""SELECT id, {distance}, row_number() OVER (ORDER BY {distance})
                    FROM {source} ORDER BY 2"""
    pages = fetch_pages(data, statement, 10, 8)
    assert_disjoint_and_sorted(pages)
    assert [row[2] for page in pages for row in page] == list(range(1, 81))


@pytest.mark.parametrize(
    "shape",
    [
        "t WHERE is_odd(id) ORDER BY {hamming}",
        "p WHERE is_odd(id) AND id < 5000 ORDER BY {distance}",
    ],
)
def test_parallel_pages_do_not_depend_on_the_workers(data, shape):
    data.execute("SET LOCAL min_parallel_index_scan_size = 0; SET LOCAL parallel_setup_cost = 0")
    statement = format_query(shape, QUERIES[0])
    for limit in ("LIMIT 10", "LIMIT 10 OFFSET 30"):
        assert searches(data, f"{statement} {limit}")[0]["Parallel Aware"]
    pages = fetch_pages(data, statement, 10, 4)
    assert_disjoint_and_sorted(pages)
    data.execute("SET LOCAL max_parallel_workers = 0")
    assert fetch_pages(data, statement, 10, 4) == pages


def test_the_offset_does_not_change_the_plan(data):
    data.execute("RESET random_page_cost")
    for shape in (SHAPES["plain"], SHAPES["join"]):
        statement = format_query(shape, QUERIES[0])
        for page_size in (10, 30, 100, 300, 1000):
            plans = {
                bool(searches(data, f"{statement} LIMIT {page_size} {offset}"))
                for offset in ("", f"OFFSET {page_size}", f"OFFSET {page_size * 50}")
            }
            assert len(plans) == 1, (shape, page_size)


def test_a_table_too_small_for_a_stable_plan_is_searched_exactly(data):
    data.execute("CREATE TABLE small AS SELECT * FROM t WHERE id <= 300")
    data.execute(using("CREATE INDEX ON small USING vdb (v); ANALYZE small"))
    data.execute("SET LOCAL vdb.recall = 0; SET LOCAL enable_seqscan = off")
    for query in QUERIES:
        statement = format_query("small ORDER BY {distance}", query) + " LIMIT 10"
        assert searches(data, statement, "ANALYZE")[0]["Codes"] == 0
        assert data.execute(statement).fetchall() == without_index(data, statement)


def test_deep_pages_keep_recall_at_linear_cost(data):
    data.execute("SET LOCAL vdb.recall = 0.95")
    hit_count = 0
    for query in QUERIES:
        statement = format_query(SHAPES["plain"], query)
        kth_distance = without_index(data, f"{statement} LIMIT 150")[-1][1]
        pages = fetch_pages(data, statement, 10, 15)
        hit_count += sum(row[1] <= kth_distance for page in pages for row in page)
        [page] = searches(data, f"{statement} LIMIT 10 OFFSET 140", "ANALYZE")
        [whole] = searches(data, f"{statement} LIMIT 150", "ANALYZE")
        assert page["Refines"] <= 3 * whole["Refines"]
    assert hit_count >= 0.95 * 150 * len(QUERIES)


def test_skipped_rows_need_no_sort_or_distance(data):
    statement = f"SELECT id FROM t ORDER BY v <-> '{QUERIES[0]}' LIMIT 10 OFFSET 50"
    limit, search = plan_nodes(data, statement, "VERBOSE")
    assert limit["Plan Rows"] == len(column(data, statement)) == 10
    assert not any("<->" in output for output in search["Output"])
