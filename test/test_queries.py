"""An index changes which neighbours come back and nothing else, whatever the query's shape."""

import random

import psycopg
import pytest
from support import column, plan_nodes, running, searches, using, value, without_index

from tools.cluster import wait_until

pytestmark = pytest.mark.usefixtures("method")

SETUP = """
SELECT setseed(0.5);
CREATE TABLE t (id int PRIMARY KEY, tenant int, tags int[], v vector(4));
CREATE TABLE p (LIKE t) PARTITION BY RANGE (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (2000);
CREATE TABLE p2 (v vector(4), tags int[], tenant int, id int NOT NULL);
ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (2000) TO (9000);
CREATE TABLE tenants AS SELECT i AS tenant, i % 7 = 0 AS active FROM generate_series(0, 99) i;
ALTER TABLE tenants ADD PRIMARY KEY (tenant);
CREATE VIEW source AS
SELECT i AS id, i % 100 AS tenant, CASE WHEN i % 3 = 0 THEN ARRAY[i, -i] END AS tags,
       CASE WHEN i % 97 = 0 THEN NULL WHEN i % 101 = 0 THEN '{0,0,0,0}'
            ELSE ARRAY[random(), random(), random(), random()] END::vector AS v
FROM generate_series(1, 5000) i;
INSERT INTO t SELECT * FROM source WHERE id % 5 > 0;
CREATE INDEX ON t USING vdb (v vector_cosine_ops);
INSERT INTO t SELECT * FROM source WHERE id % 5 = 0;
INSERT INTO p SELECT * FROM t;
CREATE INDEX ON p USING vdb (v vector_cosine_ops);
DELETE FROM t WHERE id % 11 = 0;
UPDATE t SET tenant = tenant WHERE id % 13 = 0;
ANALYZE;
SET enable_seqscan = off;
"""
D = "v <=> '[0.1,0.5,0.3,0.9]'"
AGGREGATE_DISTANCE = "v <=> ARRAY[count(*)::int, 1, 2, 1]::vector"
NEAREST, BATCHES, ALL = "nearest rows", "batches", "all rows"
JOIN = "t JOIN tenants USING (tenant)"

# The first column is the distance, or something that rises with it.
SHAPES = [
    (NEAREST, f"SELECT {D} FROM t ORDER BY 1 LIMIT 10"),
    (NEAREST, "SELECT '[1,2,3,4]' <=> v FROM t ORDER BY 1 LIMIT 10"),
    (NEAREST, f"SELECT {D} FROM t ORDER BY 1 LIMIT 5 OFFSET 200"),
    (NEAREST, f"SELECT {D} FROM t ORDER BY 1 LIMIT 9223372036854775807 OFFSET 4000"),
    (NEAREST, f"SELECT {D} FROM t ORDER BY 1 LIMIT (SELECT 7) OFFSET (SELECT NULL::int)"),
    (NEAREST, f"SELECT {D} FROM t ORDER BY 1 LIMIT (SELECT NULL::int)"),
    (NEAREST, f"SELECT {D} FROM t WHERE tenant = 3 ORDER BY 1 LIMIT 100"),
    (NEAREST, f"SELECT {D} FROM t WHERE tenant < 0 ORDER BY 1 LIMIT 3"),
    (NEAREST, f"SELECT {D}, tenant FROM t WHERE tenant = 3 ORDER BY tenant, 1 LIMIT 4"),
    (NEAREST, f"SELECT {D} FROM t WHERE tenant NOT IN (SELECT 1) ORDER BY 1 LIMIT 4"),
    (NEAREST, f"SELECT {D}, id FROM t ORDER BY 1, id DESC LIMIT 4480"),
    (NEAREST, "SELECT v <=> '[0,0,0,0]', id FROM t ORDER BY 1, id LIMIT 5"),
    (NEAREST, "SELECT v <=> (SELECT NULL::vector), id FROM t ORDER BY 1, id LIMIT 5"),
    (NEAREST, "SELECT v <=> (SELECT v FROM t WHERE id = 7) FROM t ORDER BY 1 LIMIT 5"),
    (NEAREST, f"SELECT {D} FROM p ORDER BY 1 LIMIT 30"),
    (NEAREST, f"SELECT {D} FROM (TABLE t UNION ALL TABLE p) u ORDER BY 1 LIMIT 30"),
    (NEAREST, f"SELECT rank() OVER (ORDER BY {D}) FROM t ORDER BY {D} LIMIT 9"),
    (NEAREST, f"SELECT row_number() OVER (ORDER BY {D}) n, {D} FROM t ORDER BY n LIMIT 9"),
    (BATCHES, f"SELECT {D} FROM {JOIN} WHERE active ORDER BY 1 LIMIT 20"),
    (BATCHES, f"SELECT {D} FROM {JOIN} WHERE active ORDER BY 1 LIMIT 6 OFFSET 9"),
    (BATCHES, f"SELECT {D}, id FROM {JOIN} WHERE active ORDER BY 1, 2 LIMIT 20"),
    (BATCHES, f"SELECT {D} FROM p JOIN tenants USING (tenant) WHERE active ORDER BY 1 LIMIT 9"),
    (BATCHES, f"SELECT {D} FROM t, generate_series(1, 3) ORDER BY 1 LIMIT 20"),
    (BATCHES, f"SELECT {D} FROM t ORDER BY 1 LIMIT 5 OFFSET 2 FOR UPDATE SKIP LOCKED"),
    (BATCHES, f"SELECT {D} FROM t ORDER BY 1 LIMIT (SELECT NULL::int) OFFSET 3 FOR SHARE"),
    (BATCHES, f"SELECT {D} FROM t ORDER BY 1 LIMIT (SELECT 2^62)::int8 OFFSET 3 FOR SHARE"),
    (BATCHES, f"SELECT {D}, rank() OVER (ORDER BY {D}) FROM {JOIN} ORDER BY 1 LIMIT 9"),
    (ALL, f"SELECT {D} FROM t ORDER BY 1"),
    (ALL, f"SELECT {D} FROM t ORDER BY 1 LIMIT ALL OFFSET 5"),
    (ALL, f"SELECT {D} FROM t ORDER BY 1 LIMIT 5 + (random() * 0)::int"),
    (ALL, f"SELECT {D} FROM t ORDER BY 1 FETCH FIRST 3 ROWS WITH TIES"),
    (ALL, f"SELECT DISTINCT {D} FROM t ORDER BY 1 LIMIT 5"),
    (ALL, f"SELECT {D}, count(*) FROM t GROUP BY 1 ORDER BY 1 LIMIT 5"),
    (ALL, f"SELECT min({D}) FROM t"),
    (ALL, f"SELECT {D}, unnest(tags) * 0 FROM t ORDER BY 1 LIMIT 9"),
    (ALL, f"SELECT {D}, lead({D}, 3) OVER (ORDER BY {D}) FROM t ORDER BY 1 LIMIT 5"),
    (ALL, f"SELECT -rank() OVER (ORDER BY {D}) FROM t ORDER BY {D} DESC LIMIT 5"),
    (ALL, f"SELECT d FROM (SELECT {D} AS d, tenant FROM t ORDER BY 1 OFFSET 0) s LIMIT 5"),
]


@pytest.fixture(scope="module")
def shared(cluster, method):
    cluster.create_database("shapes")
    with cluster.connect("shapes") as db:
        db.execute(using(SETUP))
        yield db
    cluster.drop_database("shapes")


@pytest.fixture
def data(shared):
    with shared.transaction(force_rollback=True):
        yield shared


def as_text(rows):
    """So that NaN equals NaN."""
    return [repr(row) for row in rows]


def assert_same_but_for_neighbours(db, query, exact):
    expected = without_index(db, query)
    rows = db.execute(query).fetchall()
    assert len(rows) == len(expected)
    keys = [(key is None, key != key, key if key == key else 0) for key, *_ in rows]
    assert keys == sorted(keys)
    if exact:
        assert as_text(rows) == as_text(expected)


@pytest.mark.parametrize(("mode", "query"), SHAPES)
def test_shape(data, mode, query):
    data.execute("SET LOCAL enable_hashagg = off; SET LOCAL enable_sort = " + str(mode != ALL))
    assert {search["Returns"] for search in searches(data, query)} == {mode}
    for recall in (0, 0.95, 1):
        data.execute(f"SET LOCAL vdb.recall = {recall}")
        assert_same_but_for_neighbours(data, query, exact=recall == 1 or mode == ALL)


def test_generated_queries(data):
    draw = random.Random(1)
    for _ in range(150):
        distance = f"v <=> '{[round(draw.uniform(-1, 1), 3) for _ in range(4)]}'"
        source = draw.choice(["t", "p", JOIN, "t LEFT JOIN tenants USING (tenant)"])
        where = draw.choice(["true", "tenant < 50", "tenant = 14", "id % 500 = 1", "tags IS NULL"])
        limit = draw.choice([1, 3, 10, 70, 700])
        tail = draw.choice(["", f"OFFSET {draw.randrange(50)}"])
        recall = draw.choice([0.1, 0.95, 1])
        data.execute(f"SET LOCAL vdb.recall = {recall}")
        query = (
            f"SELECT {distance}, id FROM {source} WHERE {where} ORDER BY 1, 2 LIMIT {limit} {tail}"
        )
        assert_same_but_for_neighbours(data, query, exact=recall == 1)
        ids = [row[1] for row in data.execute(query)]
        assert len(set(ids)) == len(ids)


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT {D}, count(*) OVER () FROM t ORDER BY 1 LIMIT 2",
        f"SELECT {D} FROM t ORDER BY 1 DESC LIMIT 3",
        f"SELECT {D} FROM t ORDER BY 1 NULLS FIRST LIMIT 60",
        "SELECT v <-> '[1,0,0,0]' FROM t ORDER BY 1 LIMIT 3",
        "SELECT v <=> v + '[1,0,0,0]' FROM t ORDER BY 1 LIMIT 3",
        f"SELECT {D} FROM t TABLESAMPLE bernoulli (10) REPEATABLE (1) ORDER BY 1 LIMIT 3",
        f"SELECT {D}, rank() OVER (PARTITION BY tenant ORDER BY {D}) FROM t ORDER BY 1 LIMIT 300",
        f"SELECT {D} FROM t JOIN (SELECT {D} AS d FROM p) s ON d = ({D}) ORDER BY 1 LIMIT 50",
    ],
)
def test_other_queries_stay_exact(data, query):
    data.execute("SET LOCAL vdb.recall = 0")
    assert as_text(data.execute(query)) == as_text(without_index(data, query))


@pytest.mark.parametrize("source", ["t", JOIN])
def test_generic_plans(data, source):
    data.execute("SET LOCAL plan_cache_mode = force_generic_plan; DEALLOCATE ALL")
    data.execute(
        f"PREPARE q AS SELECT id FROM {source} WHERE tenant < $2"
        " ORDER BY v <=> $1 LIMIT $3 OFFSET $4"
    )
    assert searches(data, "EXECUTE q('[1,2,3,4]', 50, 5, 0)")
    total = value(data, "SELECT count(*) FROM t WHERE tenant < 50")
    for query in ("'[1,2,3,4]'", "NULL"):
        for limit, offset, rows in ((5, 0, 5), (0, 0, 0), ("NULL", 9, total - 9), (7, "NULL", 7)):
            ids = column(data, f"EXECUTE q({query}, 50, {limit}, {offset})")
            assert len(ids) == len(set(ids)) == rows
    with pytest.raises(psycopg.errors.InvalidRowCountInLimitClause), data.transaction():
        data.execute("EXECUTE q('[1,2,3,4]', 50, -1, 0)")
    with (
        pytest.raises(psycopg.errors.DataException, match="dimensions 4 and 2"),
        data.transaction(),
    ):
        data.execute("EXECUTE q('[1,2]', 50, 1, 0)")


def test_a_prepared_statement_stops_planning(data):
    data.execute("DEALLOCATE ALL; PREPARE q AS SELECT id FROM t ORDER BY v <=> $1 LIMIT $2")
    for _ in range(10):
        data.execute("EXECUTE q('[1,2,3,4]', 4)")
    assert value(data, "SELECT generic_plans FROM pg_prepared_statements WHERE name = 'q'") == 5


def test_lateral_searches_start_afresh(data):
    data.execute("SET LOCAL vdb.recall = 1")
    query = """SELECT a.id, n.d FROM t a, LATERAL (SELECT b.v <=> a.v AS d FROM t b
               WHERE b.tenant <> a.tenant ORDER BY 1 LIMIT a.id % 4) n
               WHERE a.id < 110 ORDER BY 1, 2"""
    assert searches(data, query)
    assert as_text(data.execute(query)) == as_text(without_index(data, query))


def test_a_search_runs_in_a_parallel_worker(data):
    query = f"SELECT {D} FROM t WHERE tenant > 5 ORDER BY 1 LIMIT 5"
    expected = data.execute(query).fetchall()
    force = "force_parallel_mode" if data.info.server_version < 160000 else "debug_parallel_query"
    data.execute(f"SET LOCAL {force} = on")
    assert plan_nodes(data, query)[0]["Node Type"] == "Gather" and searches(data, query)
    assert data.execute(query).fetchall() == expected


def test_an_unselected_distance_is_not_computed(data):
    def outputs(select):
        return searches(data, f"SELECT {select} FROM t ORDER BY {D} LIMIT 3", "VERBOSE")[0][
            "Output"
        ]

    assert not any("<=>" in output for output in outputs("id"))
    assert any("<=>" in output for output in outputs(D))


def test_a_filter_sees_each_row_once(data):
    data.execute("CREATE SEQUENCE calls")
    query = f"SELECT id FROM {JOIN} WHERE nextval('calls') + id > 0 ORDER BY {D} LIMIT 9000"
    data.execute("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off")
    data.execute("SET LOCAL enable_sort = off")
    assert searches(data, query)
    assert len(column(data, query)) == value(data, "SELECT currval('calls')")


def test_a_scrolling_cursor(data):
    query = f"SELECT id FROM t ORDER BY {D} LIMIT 6"
    data.execute(f"DECLARE c SCROLL CURSOR FOR {query}")
    forward = column(data, "FETCH ALL c")
    assert column(data, "FETCH BACKWARD ALL c") == forward[::-1] and forward == column(data, query)


@pytest.mark.parametrize("locking", ["", "FOR UPDATE"])
def test_where_current_of(data, locking):
    data.execute(f"DECLARE c NO SCROLL CURSOR FOR SELECT id FROM t ORDER BY {D} LIMIT 6 {locking}")
    for _ in range(3):
        fetched = value(data, "FETCH c")
        assert value(data, "DELETE FROM t WHERE CURRENT OF c RETURNING id") == fetched


def test_row_security(data):
    data.execute("""CREATE ROLE tenant_three; GRANT SELECT ON t TO tenant_three;
                    ALTER TABLE t ENABLE ROW LEVEL SECURITY;
                    CREATE POLICY own ON t USING (tenant = 3); SET LOCAL ROLE tenant_three""")
    query = f"SELECT tenant FROM t WHERE 1 / (tenant - 4) < 9 ORDER BY {D} LIMIT 20"
    assert searches(data, query)
    assert column(data, query) == [3] * 20


@pytest.fixture
def line(db):
    db.execute(
        using("""CREATE TABLE t AS SELECT i AS id, true AS open, ARRAY[i, 0]::vector(2) AS v
                  FROM generate_series(1, 2000) i;
                  CREATE INDEX ON t USING vdb (v); ANALYZE t""")
    )
    return db


def test_locking_rechecks_rows_that_were_updated(line, connect):
    other = connect()
    query = "SELECT id FROM t WHERE open ORDER BY v <-> '[0,0]' LIMIT 3 FOR UPDATE"
    assert searches(other, query)
    line.execute("BEGIN; UPDATE t SET open = false WHERE id = 1")
    line.execute("UPDATE t SET v = '[3.5,0]' WHERE id = 2")
    with running(other, query) as search:
        wait_until(lambda: value(line, "SELECT count(*) FROM pg_locks WHERE NOT granted"), "a wait")
        line.execute("COMMIT")
    assert search.result().fetchall() == [(3,), (2,), (4,)]


def test_serializable_searches_conflict_with_inserts(line, connect):
    both = [line, connect()]
    for db in both:
        db.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
        db.execute("SELECT id FROM t ORDER BY v <-> '[0,0]' LIMIT 1")
    with pytest.raises(psycopg.errors.SerializationFailure):
        for statement in ("INSERT INTO t VALUES (0, true, '[0,0]')", "COMMIT"):
            for db in both:
                db.execute(statement)


def test_a_search_counts_as_an_index_scan(line):
    line.execute(
        "SELECT id FROM t ORDER BY v <-> '[0,0]' LIMIT 4; SELECT pg_stat_force_next_flush()"
    )
    counts = "SELECT idx_scan, idx_tup_fetch FROM pg_stat_user_indexes"
    assert line.execute(counts).fetchone() == (1, 4)


def test_the_first_query_of_a_connection_uses_the_index(line, connect):
    assert searches(connect(), "SELECT id FROM t ORDER BY v <-> (SELECT v FROM t LIMIT 1) LIMIT 4")


def test_few_matches_are_fetched_through_their_own_index(line):
    line.execute("CREATE INDEX ON t (id)")
    query = "SELECT id FROM t WHERE id < 5 ORDER BY v <-> '[0,0]' LIMIT 3"
    [search] = searches(line, query, "ANALYZE")
    assert search["Listed Rows"] == search["Refines"] <= 5


@pytest.mark.parametrize("source", ["t", "p"])
def test_an_outer_join_on_the_distance(data, source):
    data.execute(f"CREATE TABLE s AS SELECT {D} AS d FROM t; CREATE INDEX ON s (d); ANALYZE s")
    data.execute("SET LOCAL vdb.recall = 0; SET LOCAL enable_hashjoin = off")
    data.execute("SET LOCAL enable_nestloop = off")
    absent = f"NOT EXISTS (SELECT FROM s WHERE d = ({D}))"
    query = f"SELECT {D} FROM {source} WHERE {absent} ORDER BY 1 LIMIT 10"
    assert {search["Returns"] for search in searches(data, query)} == {ALL}
    assert as_text(data.execute(query)) == as_text(without_index(data, query))


def test_wrong_dimensions_matter_only_for_rows_that_pass(data):
    query = "SELECT id FROM t WHERE {} ORDER BY v <=> '[1,2]' LIMIT 3"
    assert searches(data, query.format("id + 0 < 0"))
    assert column(data, query.format("id + 0 < 0")) == []
    assert len(column(data, query.format("v IS NULL"))) == 3


def test_filters_without_statistics_leave_the_index_in_use(db):
    db.execute(
        using("""CREATE TABLE c AS SELECT 1 AS coll;
        CREATE TABLE d AS SELECT i AS id, 1 AS coll, json_build_object('k', i % 2) AS m,
        (i::real || array_fill(1::real, '{767}'))::vector(768) AS v FROM generate_series(1, 8000) i;
        CREATE INDEX ON d USING vdb (v); ANALYZE""")
    )
    filters = ["m->>'k' = '1'", "m->>'k' IN ('0', '1')", "m->>'z' IS NULL"]
    filters += ["(m->>'k')::int BETWEEN 0 AND 1 AND m->>'k' = '1'"]
    for where in filters:
        for source in ("d", "d JOIN c USING (coll)"):
            order = "v <-> array_fill(1, '{768}')::vector"
            assert searches(db, f"SELECT id FROM {source} WHERE {where} ORDER BY {order} LIMIT 10")


@pytest.mark.parametrize("source", ["t", "p", "locked_view"])
@pytest.mark.parametrize("lock", ["UPDATE", "UPDATE SKIP LOCKED", "SHARE NOWAIT", "KEY SHARE"])
def test_row_locks_in_subqueries(data, source, lock):
    data.execute("SET LOCAL vdb.recall = 1; CREATE VIEW locked_view AS TABLE t")
    search = f"SELECT id FROM {source} ORDER BY {D} LIMIT 3 FOR {lock}"
    for statement in (
        f"SELECT id FROM ({search}) nearest",
        f"SELECT id FROM (SELECT id FROM {source} ORDER BY {D} LIMIT 3) nearest FOR {lock}",
        f"SELECT unnest(ARRAY({search}))",
        f"WITH n AS ({search}) UPDATE {source} s SET tenant = 1 FROM n"
        " WHERE s.id = n.id RETURNING s.id",
        f"DELETE FROM {source} WHERE id IN ({search}) RETURNING id",
    ):
        assert searches(data, statement)
        expected = without_index(data, statement)
        assert sorted(data.execute(statement)) == sorted(expected) and len(expected) == 3


CLAIM = """WITH nearest AS (SELECT id FROM t WHERE open ORDER BY v <-> '[0,0]' LIMIT 2
                            FOR UPDATE {})
           UPDATE t SET open = false FROM nearest WHERE t.id = nearest.id RETURNING t.id"""


def test_concurrent_queue_consumers_claim_different_rows(line, connect):
    other = connect()
    assert searches(line, CLAIM.format(""))
    line.execute("BEGIN")
    assert sorted(column(line, CLAIM.format("SKIP LOCKED"))) == [1, 2]
    assert sorted(column(other, CLAIM.format("SKIP LOCKED"))) == [3, 4]
    with pytest.raises(psycopg.errors.LockNotAvailable):
        other.execute(CLAIM.format("NOWAIT"))
    with running(other, CLAIM.format("")) as claim:
        wait_until(lambda: value(line, "SELECT count(*) FROM pg_locks WHERE NOT granted"), "a wait")
        line.execute("COMMIT")
    assert sorted(claim.result()) == [(5,), (6,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM t ORDER BY v <=> ARRAY[count(*) OVER ()::int, 1, 1, 1]::vector, id LIMIT 3",
        f"SELECT id FROM t GROUP BY id ORDER BY {AGGREGATE_DISTANCE}, id LIMIT 3",
        f"SELECT count(*) FROM t GROUP BY v ORDER BY {AGGREGATE_DISTANCE} LIMIT 3",
    ],
)
def test_a_query_vector_from_an_aggregate_or_a_window(data, query):
    data.execute("SET LOCAL enable_sort = off")
    assert data.execute(query).fetchall() == without_index(data, query)


def test_date_filter_column_across_a_skipped_day(db):
    db.execute(
        using("""CREATE TABLE t AS SELECT i AS id, date '2011-12-28' + i % 6 AS day,
                 ARRAY[i, 0]::vector(2) AS v FROM generate_series(1, 300) i;
                 CREATE INDEX ON t USING vdb (v, day); ANALYZE t;
                 SET timezone = 'Pacific/Apia'; SET enable_seqscan = off; SET vdb.recall = 1""")
    )
    times = ["timestamptz '2011-12-31 00:00+14'", "timestamptz '2011-12-29 23:59-10'"]
    times += ["timestamp '2011-12-30 12:00'", "timestamptz 'infinity'", "timestamp '-infinity'"]
    for time in times:
        for operator in ("<", "<=", "=", ">=", ">"):
            query = f"SELECT id FROM t WHERE day {operator} {time} ORDER BY v <-> '[0,0]' LIMIT 9"
            assert searches(db, query)[0]["Filter Columns"] == ["day"]
            assert db.execute(query).fetchall() == without_index(db, query), query


def test_a_parallel_search_is_rescanned_with_other_limits(data):
    data.execute("""CREATE FUNCTION is_even(int) RETURNS bool LANGUAGE plpgsql PARALLEL SAFE
                    COST 100000 AS 'BEGIN RETURN $1 % 2 = 0; END';
                    SET LOCAL min_parallel_index_scan_size = 0; SET LOCAL jit = off""")
    query = f"""SELECT ARRAY(SELECT {D} FROM t WHERE is_even(id) ORDER BY 1 LIMIT (SELECT n))
                FROM (VALUES (100), (5), (NULL), (9000), (1)) limits (n)"""
    assert searches(data, query)[0]["Parallel Aware"]
    assert as_text(data.execute(query)) == as_text(without_index(data, query))
