"""Filters: each way to the rows that pass gives what a scan would, and costs what it should."""

import random

import numpy as np
import psycopg
import pytest
from support import (
    append,
    clustered,
    column,
    plan_nodes,
    search_sql,
    searches,
    true_distances,
    using,
    value,
    without_index,
)

from bench import table

pytestmark = pytest.mark.usefixtures("method")

Q = "'[0.1,0.5,0.3,0.9]'"
EXTREMES = {
    "small": ["-32768", "32767", "0"],
    "big": ["-9223372036854775808", "9223372036854775807", "-1"],
    "flag": ["true", "false"],
    "name": ["''", "'tenant'", "'tenant-1'", "'é'"],
    "code": ["''", "'a'", "'abcde'", "'abcdef'", "'abcdeg'", "'é'"],
    "token": [f"'{digit * 32}'" for digit in "08f"],
    "day": ["'-infinity'", "'infinity'", "'1999-12-31'"],
    "at": ["'-infinity'", "'infinity'", "'2024-03-10'"],
}
COLUMNS = """small smallint, big bigint, flag boolean, name varchar(20), code text COLLATE "C",
             token uuid, day date, at timestamptz"""
ROWS_SQL = """
SELECT i AS id, nullif(i % 50 - 20, 7), nullif((i % 333)::int8 << 40, 0), nullif(i % 7, 0) > 5,
       'tenant-' || nullif(i % 40, 0), left(md5((i % 90)::text), i % 9), md5((i % 60)::text)::uuid,
       date '2024-01-01' + nullif(i % 200, 3), timestamptz '2024-03-01' + i * interval '7 min',
       i % 1000 AS other, jsonb_build_object('n', i % 100),
       CASE WHEN i % 97 = 0 THEN NULL WHEN i % 101 = 0 THEN '{0,0,0,0}'
            ELSE ARRAY[random(), random(), random(), random()] END::vector
FROM generate_series(1, 9000) i"""
INDEX = f"CREATE INDEX ON t USING vdb (v vector_cosine_ops, {', '.join(EXTREMES)})"


def fill(db, partitioned=False):
    """t, with rows in an indexed run, a flat run and the log."""
    layout = "PARTITION BY HASH (id)" if partitioned else ""
    db.execute(f"""SELECT setseed(0.5); SET jit = off; SET timezone = 'America/New_York';
        CREATE TABLE t (id int, {COLUMNS}, other int, doc jsonb, v vector(4)) {layout}""")
    for i in range(2 * partitioned):
        db.execute(f"CREATE TABLE t{i} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {i})")
    db.execute(f"INSERT INTO t {ROWS_SQL} WHERE i % 10 > 1")
    for name, extremes in EXTREMES.items():
        for i, extreme in enumerate(extremes):
            db.execute(f"UPDATE t SET {name} = {extreme} WHERE id % 499 = {i}")
    db.execute(using(f"{INDEX}; CREATE INDEX ON t (other); CREATE INDEX ON t USING gin (doc)"))
    db.execute(f"INSERT INTO t {ROWS_SQL} WHERE i % 10 = 1; SELECT vdb_flush('t')")
    db.execute(f"INSERT INTO t {ROWS_SQL} WHERE i % 10 = 0; ANALYZE t; SET enable_seqscan = off")


def random_filter(db, draw):
    name = draw.choice(list(EXTREMES))

    def constant():
        stored = f"SELECT quote_nullable({name}) FROM t WHERE id = {draw.randrange(1, 9000)}"
        return draw.choice([*column(db, stored) * 6, *EXTREMES[name]])

    operator = draw.choice(["=", "=", "<", "<=", ">", ">=", "<>"])
    return draw.choice(
        [
            f"{name} {operator} {constant()}",
            f"{constant()} {operator} {name}",
            f"{name} IN ({constant()}, {constant()}, NULL)",
            f"{name} BETWEEN {constant()} AND {constant()}",
            f"{name} IS {draw.choice(['', 'NOT'])} NULL",
            draw.choice(["flag", "NOT flag", "flag IS FALSE", "flag IS NOT TRUE"]),
            f"small {operator} {draw.choice([3, 100000, -(2**40), 2.5])}",
            f"{draw.choice(['day', 'at'])} {operator} "
            + draw.choice(["date", "timestamp", "timestamptz"])
            + f" '2024-03-10 {draw.choice(['00:00', '02:30', '23:00'])}'",
            f"other {operator} {draw.randrange(30)}",
            f"(other = {draw.randrange(1000)} OR doc @> '{{\"n\": {draw.randrange(100)}}}')",
            f"(doc->>'n')::int + id {operator} {draw.randrange(200)}",
            f"v <=> {Q} < {draw.choice([0, 0.003, 0.02, 0.3])}",
        ]
    )


ORDERS = [
    (f"v <=> {Q}", ""),
    (f"cosine_distance({Q}, v)", "NULLS FIRST"),
    (f"1 - (v <=> {Q})", "DESC"),
    (f"100 * (1 - (v <=> (SELECT {Q}::vector)) / 2)", "DESC NULLS LAST"),
]
CHANGES = [
    "DELETE FROM t WHERE id % 11 = 0",
    "UPDATE t SET id = id WHERE id % 13 = 0",
    "UPDATE t SET small = 3, other = 1, name = NULL WHERE id % 37 = 0",
    "VACUUM t",
    "SELECT vdb_compact('t')",
    "SELECT vdb_check('t')",
]


@pytest.mark.parametrize("partitioned", [False, True])
def test_generated_shapes_filters_and_states(db, partitioned):
    fill(db, partitioned)
    draw, ways = random.Random(partitioned), set()
    for change in CHANGES:
        for _ in range(45):
            where = " AND ".join(random_filter(db, draw) for _ in range(draw.choice([1, 1, 2, 3])))
            key, direction = draw.choice(ORDERS)
            limit = draw.choice(["LIMIT 1", "LIMIT 10", "LIMIT 10", "LIMIT 200 OFFSET 3", ""])
            order = f"ORDER BY 1 {direction}{draw.choice(['', ', id'])}"
            query = f"SELECT {key} FROM t WHERE {where} {order} {limit}"
            expected = [repr(row[0]) for row in without_index(db, query)]
            db.execute("SET vdb.recall = 1")
            assert list(map(repr, column(db, query))) == expected, query
            db.execute("RESET vdb.recall")
            found = column(db, query)
            numbers = [number for number in found if number is not None and not np.isnan(number)]
            assert len(found) == len(expected), query
            assert numbers == sorted(numbers, reverse="DESC" in direction), query
            assert found.count(None) == expected.count("None"), query
            ways.update(*searches(db, query, "ANALYZE"))
        db.execute(change)
    assert ways >= {"Postings", "Listed Rows", "Stops at Radius"}


@pytest.mark.parametrize("kind", ["timestamp", "timestamptz"])
def test_a_time_beyond_a_columns_range_compares_as_it_does_without_the_index(db, kind):
    db.execute(f"""CREATE TABLE t (at {kind}, v vector(4)); CREATE INDEX ON t USING vdb (v, at);
        INSERT INTO t VALUES ('infinity', {Q}), ('-infinity', {Q}), ('2024-01-01', {Q});
        SET enable_seqscan = off""")
    times = {
        "America/New_York": ["date '300000-01-01'", "timestamp '294276-12-31 23:00'"],
        "Asia/Tokyo": ["date '4714-11-24 BC'", "timestamp '4714-11-24 BC'"],
    }
    for zone, constants in times.items():
        db.execute(f"SET timezone = '{zone}'")
        for test in (f"at {sign} {each}" for each in constants for sign in "<=>"):
            query = f"SELECT at::text FROM t WHERE {test} ORDER BY v <-> {Q} LIMIT 5"
            assert sorted(db.execute(query)) == sorted(without_index(db, query)), query


def test_every_kind_of_test_spares_the_table(db):
    fill(db)
    for where in [
        "small = 3",
        "small = ANY('{1,2}'::int8[])",
        "big > 330::int8 << 40",
        "flag",
        "name = 'tenant-7'",
        "name IN ('tenant-7', 'nobody')",
        "name IS NULL",
        "token = md5('5')::uuid AND NOT flag",
        "day BETWEEN '2024-02-01' AND '2024-02-03'",
        "at >= date '2024-04-12'",
    ]:
        query = f"SELECT id FROM t WHERE {where} ORDER BY v <=> {Q} LIMIT 10"
        [search] = searches(db, query, "ANALYZE")
        assert search["Filter Columns"] and search["Rows Removed by Filter"] == 0, where


def test_a_collation_that_ignores_case(db):
    if not column(db, "SELECT 1 FROM pg_collation WHERE collname = 'und-x-icu'"):
        pytest.skip("this server was built without ICU")
    db.execute("""CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2',
                                          deterministic = false);
        CREATE TABLE t AS SELECT 'Ab'::text AS name, ARRAY[i]::vector(1) AS v
        FROM generate_series(1, 2000) i; SET enable_seqscan = off""")
    db.execute(using("CREATE INDEX ON t USING vdb (v, name)"))
    query = "SELECT name FROM t WHERE name = 'aB' COLLATE loose ORDER BY v <-> '[1]' LIMIT 3"
    assert searches(db, query) and column(db, query) == ["Ab"] * 3


@pytest.mark.parametrize("columns", ["n, v", "v, v", "v, x", f"v{', n' * 9}"])
def test_columns_that_cannot_be_indexed(db, columns):
    db.execute("CREATE TABLE t (v vector(2), n int, x float8)")
    with pytest.raises(psycopg.Error) as error:
        db.execute(using(f"CREATE INDEX ON t USING vdb ({columns})"))
    assert error.value.sqlstate[:2] in ("0A", "42", "54")


ROWS, DIM = 30_000, 32
VECTORS, QUERIES = clustered(ROWS, DIM, spread=1), clustered(40, DIM, 1, spread=1)


@pytest.fixture
def tagged(db):
    """items, whose ids rise with the distance from one row, and three copies of that id."""
    vectors = VECTORS[true_distances(VECTORS, VECTORS[0], "l2").argsort()]
    table.create(db, DIM)
    append(db, vectors, 0)
    db.execute("""ALTER TABLE items ADD plain int GENERATED ALWAYS AS (id) STORED,
                  ADD keyed int GENERATED ALWAYS AS (id) STORED,
                  ADD tenant int GENERATED ALWAYS AS (id % 100) STORED""")
    db.execute(using("CREATE INDEX ON items USING vdb (embedding, keyed, tenant); ANALYZE items"))
    return vectors


def test_recall_when_the_querys_neighbourhood_is_excluded(db, tagged):
    for name in ("id", "plain", "keyed"):
        for share in (0.5, 0.1, 0.01, 0.001):
            count, hits = int(share * ROWS), 0
            for query in QUERIES:
                ids = column(db, search_sql(query, where=f"{name} < {count}"))
                hits += len(
                    set(ids) & set(true_distances(tagged[:count], query, "l2").argsort()[:10])
                )
            assert hits >= 0.94 * 10 * len(QUERIES), (name, share)


def test_few_matches_cost_in_proportion_even_if_many_were_expected(db, tagged):
    def work(where):
        [search] = searches(db, search_sql(QUERIES[0], where=where), "ANALYZE")
        return search

    tenant = work("tenant = 5")
    assert tenant["Codes"] <= 2 * ROWS / 100 and tenant["Refines"] <= ROWS / 100
    assert work("id < 40")["Refines"] == 40

    # The planner expects a third.
    assert work("id < (SELECT 12)")["Refines"] < ROWS / 10
    assert work("keyed < (SELECT 12)")["Refines"] < 40
    assert work("plain % 5000 < 1")["Table Scans"] == 1


def test_row_security_comes_before_a_users_filter(db, tagged):
    role = f"{db.info.dbname}_reader"
    db.execute(f"""CREATE ROLE {role}; GRANT SELECT ON items TO {role};
        ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON items USING (tenant = 5);
        CREATE FUNCTION spy(bigint) RETURNS boolean IMMUTABLE COST 0.001 LANGUAGE plpgsql
        AS 'BEGIN ASSERT $1 % 100 = 5; RETURN $1 % 3 = 0; END'; SET ROLE {role}""")
    for where in ("spy(id)", "spy(id) AND id < 500", "spy(id) AND keyed > 7"):
        query = search_sql(QUERIES[0], k=400, where=where)
        assert searches(db, query)[0]["Filter Columns"]
        assert db.execute(query).fetchall() == without_index(db, query)


def test_a_radius(db, tagged):
    distances = np.sort(true_distances(tagged, QUERIES[0], "l2"))
    near = f"embedding <-> '{table.to_text(QUERIES[0])}'"
    for inside in (0, 4, 300):
        radius = distances[inside] - 1e-4
        for where in (f"{near} < {radius}", f"{-radius} <= -({near})"):
            alone = f"SELECT count(*) FROM items WHERE {where}"
            [search] = searches(db, alone, "ANALYZE")
            assert value(db, alone) == inside and search["Rows Removed by Filter"] < 3
            limited = search_sql(QUERIES[0], where=where)
            [search] = searches(db, limited, "ANALYZE")
            assert len(column(db, limited)) == min(inside, 10)
            assert search["Rows Removed by Filter"] < 3
    for radius, inside in {"'NaN'": ROWS, "'Infinity'": ROWS, "NULL": 0, "-1": 0}.items():
        where = f"{near} < (SELECT {radius}::float8)"
        assert value(db, f"SELECT count(*) FROM items WHERE {where}") == inside


def test_a_similarity_join_is_shared_out(db, tagged):
    db.execute("CREATE TABLE asked AS SELECT * FROM items WHERE id % 30 = 0; ANALYZE asked")
    query = """SELECT a.id, n.id FROM asked a, LATERAL (SELECT id FROM items i
               WHERE i.tenant = a.tenant ORDER BY i.embedding <-> a.embedding LIMIT 3) n"""
    db.execute("SET parallel_setup_cost = 10")
    [gather] = [node for node in plan_nodes(db, query) if node["Node Type"] == "Gather"]
    shared = db.execute(query).fetchall()
    db.execute("SET max_parallel_workers_per_gather = 0")
    assert gather["Workers Planned"] and len(shared) == 3000
    assert sorted(shared) == sorted(db.execute(query))


def test_rescans_through_an_index_that_keeps_memory(db, tagged):
    db.execute("CREATE INDEX ON items USING gin ((ARRAY[id % 500])); ANALYZE items")
    query = """SELECT n.id FROM (SELECT * FROM items ORDER BY id LIMIT 100) a, LATERAL (
               SELECT id FROM items i WHERE ARRAY[i.id % 500] @> ARRAY[a.id % 500]
               ORDER BY i.embedding <-> a.embedding LIMIT 3) n"""
    assert searches(db, query, "ANALYZE")[0]["Listed Rows"]
    assert db.execute(query).fetchall() == without_index(db, query)


def test_workers_do_not_each_return_a_tenants_rows(db, tagged):
    db.execute("""SET vdb.recall = 1; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
        SET min_parallel_index_scan_size = 0; SET parallel_leader_participation = off;
        SET cpu_tuple_cost = 1; SET enable_seqscan = off; SET enable_sort = off""")
    near = f"embedding <-> '{table.to_text(QUERIES[0])}' < 1e9"
    for where in ("tenant = 5", "id < 3000"):
        query = search_sql(QUERIES[0], where=f"{where} AND {near}")
        assert searches(db, query)[0]["Parallel Aware"]
        assert db.execute(query).fetchall() == without_index(db, query)


def test_rescans_keep_no_memory(db, tagged):
    db.execute("""CREATE FUNCTION used(bigint) RETURNS numeric VOLATILE LANGUAGE sql
                  AS 'SELECT sum(total_bytes) FROM pg_backend_memory_contexts'""")
    sizes = column(
        db,
        """SELECT used(n.id) FROM (SELECT * FROM items LIMIT 3000) a,
           LATERAL (SELECT id FROM items i WHERE i.id BETWEEN a.id AND a.id + 20
                    AND keyed > a.tenant - 99 ORDER BY i.embedding <-> a.embedding LIMIT 1) n""",
    )
    assert len(sizes) == 3000 and sizes[-1] < sizes[200] + 50_000


def test_measuring_recall(db, tagged):
    measure = "SELECT vdb_measure_recall('items_embedding_keyed_tenant_idx'{})"
    texts = [table.to_text(query) for query in QUERIES]
    assert value(db, measure.format("")) >= 0.93
    db.execute("SET vdb.recall = 0.5")
    hits = sum(
        len(set(column(db, search_sql(q))) & set(true_distances(tagged, q, "l2").argsort()[:10]))
        for q in QUERIES
    )
    assert value(db, measure.format(", %s::vector[]"), [texts]) == pytest.approx(hits / 400)
    assert hits < 400 and value(db, "SHOW vdb.recall") == "0.5"
    with pytest.raises(psycopg.errors.WrongObjectType):
        db.execute("SELECT vdb_measure_recall('items_pkey')")
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        db.execute(measure.format(", k => 0"))


@pytest.mark.parametrize(
    ("metric", "key", "used"),
    [
        ("l2", "l2_distance(v, $q)", True),
        ("l2", "vector_l2_squared_distance($q, v)", True),
        ("l2", "1 / (1 + (v <-> $q)) DESC", True),
        ("l2", "exp(-(v <-> $q)) DESC", True),
        ("l2", "round((v <-> $q)::numeric, 2)", True),
        ("l2", "(v <-> $q)::real, id", False),
        ("l2", "v <-> $q DESC", False),
        ("l2", "1 / ((v <-> $q) - 0.5) DESC", False),
        ("l2", "0 * (v <-> $q), id", False),
        ("ip", "inner_product(v, $q) DESC", True),
        ("ip", "(v <#> $q) * -1 DESC NULLS LAST, id", True),
        ("ip", "inner_product(v, $q)", False),
    ],
)
def test_spellings_on_a_column_with_no_dimensions(db, metric, key, used):
    db.execute("""CREATE TABLE t AS SELECT i AS id, CASE WHEN i % 1000 > 0 THEN
                  ARRAY[random(), random(), random(), random()]::vector END AS v
                  FROM generate_series(1, 3000) i; SET enable_seqscan = off; SET vdb.recall = 1""")
    db.execute(using(f"CREATE INDEX ON t USING vdb ((v::vector(4)) vector_{metric}_ops)"))
    key = key.replace("$q", Q)
    query = f"SELECT {key.split(' DESC')[0]} FROM t ORDER BY {key} LIMIT 9"
    assert bool(searches(db, query)) == used
    assert db.execute(query).fetchall() == without_index(db, query)
