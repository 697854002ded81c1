"""Seeded compositions of query shapes, each compared with the plan that uses no index.

Every generated relation has the columns (id, d), and every LIMIT has a total order unless the
distances are distinct, so there is one right answer. VDB_SHAPE_SEEDS sets the number of seeds.
"""

import os
import random

import pytest
from support import plan_nodes, using

QUERIES_PER_SEED = 40
SETUP = """
SELECT setseed(0.125);
CREATE TABLE t AS
SELECT id, id % 20 AS tenant, ARRAY[random(), random(), random()]::vector(3) AS v
FROM generate_series(1, 1500) id;
CREATE TABLE ties AS
SELECT id, tenant, CASE WHEN id % 9 > 0 THEN ARRAY[id % 5, id % 7, 1] END::vector(3) AS v FROM t;
CREATE TABLE p (LIKE t) PARTITION BY RANGE (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (700);
CREATE TABLE p2 (v vector(3), tenant int, id int);
ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (700) TO (1400);
CREATE TABLE p3 PARTITION OF p DEFAULT;
INSERT INTO p TABLE t;
CREATE TABLE parent (LIKE t);
CREATE TABLE child () INHERITS (parent);
INSERT INTO parent SELECT * FROM t WHERE id % 2 = 0;
INSERT INTO child SELECT * FROM t WHERE id % 2 = 1;
CREATE VIEW plain_view AS SELECT * FROM t WHERE tenant <> 3;
CREATE TABLE tenants AS SELECT i AS tenant, i % 4 = 0 AS active FROM generate_series(0, 17) i;
ALTER TABLE tenants ADD PRIMARY KEY (tenant);
CREATE INDEX ON t (id);
CREATE INDEX ON t USING vdb (v, tenant);
CREATE INDEX ON ties USING vdb (v);
CREATE INDEX ON p1 USING vdb (v);
CREATE INDEX ON p2 USING vdb (v);
CREATE INDEX ON parent USING vdb (v);
CREATE INDEX ON child USING vdb (v);
INSERT INTO t SELECT id + 1500, tenant, v + '[0.01,0.02,0.03]' FROM t WHERE id <= 100;
DELETE FROM t WHERE id % 17 = 0;
CREATE FUNCTION is_kept(int) RETURNS bool LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 100000
    AS 'BEGIN RETURN $1 % 5 > 0; END';
ANALYZE;
SET jit = off;
SET random_page_cost = 0.01;
SET vdb.recall = 1;
"""
SETTINGS = [
    "enable_seqscan = off",
    "enable_sort = off",
    "enable_incremental_sort = off",
    "enable_hashjoin = off",
    "enable_material = off",
    "parallel_leader_participation = off",
    "max_parallel_workers = 0",
    "plan_cache_mode = force_generic_plan",
]
WITHOUT_INDEX = ["enable_indexscan = off", "max_parallel_workers_per_gather = 0"]
PARALLEL = ["parallel_setup_cost = 0", "min_parallel_index_scan_size = 0"]


class QueryGenerator:
    """`parameters` are integer expressions from 0 to 3, which refer to outer queries."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.alias_count = 0

    def choose(self, *choices):
        return self.random.choice(choices)

    def make_alias(self):
        self.alias_count += 1
        return f"r{self.alias_count}"

    def make_filter(self, distance, n):
        return self.choose(
            "true",
            "true",
            f"s.tenant = {n}",
            f"s.tenant IN (1, 5, {n})",
            f"s.id < 40 * {n} + 5",
            f"s.id % 7 <> {n}",
            f"{distance} < 0.3 + {n} / 10.0",
            "is_kept(s.id)",
            "s.tenant IN (SELECT tenant FROM tenants WHERE active)",
        )

    def make_limit(self, n):
        count = self.choose(1, 5, 12, 80, 5000, f"{n} * 4", f"(SELECT nullif({n}, 2) * 30)")
        return f"LIMIT {count} " + self.choose("", "", "OFFSET 12", f"OFFSET {n} * 5")

    def make_search(self, parameters):
        n = self.choose(*parameters)
        table = self.choose("t", "t", "ties", "p", "parent", "plain_view")
        x, y = (round(self.random.random(), 3) for _ in range(2))
        distance = "s.v <-> " + self.choose(
            f"'[{x},{y},0.5]'",
            f"ARRAY[{x}, {n} / 3.0, {y}]::vector",
            f"(SELECT v FROM t WHERE id = {n} + 1)",
        )
        join = self.choose(
            "",
            "",
            "JOIN tenants j ON j.tenant = s.tenant AND active",
            "LEFT JOIN tenants USING (tenant)",
        )
        source = f"FROM {table} s {join} WHERE {self.make_filter(distance, n)}"
        order = distance + (", s.id" if table == "ties" else self.choose("", ", s.id DESC"))
        select = f"SELECT s.id, {distance} AS d {source}"
        limit = self.make_limit(n)
        lock = self.choose("UPDATE OF s", "SHARE OF s NOWAIT", "NO KEY UPDATE OF s SKIP LOCKED")
        rank = self.choose("rank", "row_number", "dense_rank")
        return self.choose(
            f"{select} ORDER BY {order} {limit}",
            f"{select} ORDER BY {order} {limit}",
            f"{select} ORDER BY {order} {limit} FOR {lock}",
            f"{select} ORDER BY {distance} FETCH FIRST 7 ROWS WITH TIES",
            f"{select} AND {distance} < 0.25",
            f"SELECT s.id, {n} + 0::float8 AS d {source} ORDER BY {order} {limit}",
            f"SELECT s.id, {rank}() OVER (ORDER BY {order})::float8 AS d {source}"
            f" ORDER BY {order} {limit}",
            f"SELECT s.id, count(*) OVER ()::float8 AS d {source} ORDER BY {order} {limit}",
        )

    def make_relation(self, depth, parameters):
        if depth == 0:
            return self.make_search(parameters)
        a, b = self.make_alias(), self.make_alias()
        inner, other = (self.make_relation(depth - 1, parameters) for _ in range(2))
        correlated = self.make_relation(depth - 1, [f"{b}.n"])
        values = f"(VALUES (3), (0), (2)) {b} (n)"
        materialized = self.choose("", "MATERIALIZED", "NOT MATERIALIZED")
        operation = self.choose("UNION", "UNION ALL", "INTERSECT", "EXCEPT ALL")
        return self.choose(
            f"SELECT id, d FROM ({inner}) {a} WHERE id % 3 > 0",
            f"SELECT id, d FROM ({inner}) {a} ORDER BY d, id LIMIT 6 OFFSET 1",
            f"WITH {a} AS {materialized} ({inner})"
            f" SELECT x.id, y.d FROM {a} x JOIN {a} y USING (id)",
            f"SELECT * FROM ({inner}) {a} {operation} SELECT * FROM ({other}) {b}",
            f"SELECT id, rank() OVER (ORDER BY d)::float8 AS d FROM ({inner}) {a}",
            f"SELECT id % 4 AS id, min(d) AS d FROM ({inner}) {a} GROUP BY 1",
            f"SELECT id, {a}.d FROM ({inner}) {a} LEFT JOIN ({other}) {b} USING (id)",
            f"SELECT id, 0::float8 AS d FROM t WHERE id IN (SELECT id FROM ({inner}) {a})",
            f"SELECT id, d + n AS d FROM {values} LEFT JOIN LATERAL ({correlated}) {a} ON true",
            f"SELECT (SELECT count(*)::int FROM ({correlated}) {a}) AS id,"
            f" n::float8 AS d FROM {values}",
        )

    def make_statement(self):
        relation = self.make_relation(self.choose(0, 1, 1, 2), ["2", "$1"])
        return self.choose(
            relation,
            relation,
            relation,
            f"WITH target AS ({relation}) UPDATE tenants SET active = NOT active"
            " WHERE tenant IN (SELECT id % 50 FROM target) RETURNING tenant, active",
        )


@pytest.fixture(scope="module")
def shapes_db(cluster, method):
    cluster.create_database("query_shapes")
    with cluster.connect("query_shapes") as db:
        db.execute(using(SETUP))
        yield db
    cluster.drop_database("query_shapes")


def run_statement(db, statement, settings):
    """Returns the sorted rows, and the plan's nodes."""
    with db.transaction(force_rollback=True):
        db.execute("".join(f"SET LOCAL {setting};" for setting in settings) + "DEALLOCATE ALL")
        db.execute(f"PREPARE shape (int) AS {statement}")
        nodes = plan_nodes(db, "EXECUTE shape(1)", "VERBOSE")
        return sorted(db.execute("EXECUTE shape(1)").fetchall(), key=repr), nodes


@pytest.mark.parametrize("seed", range(int(os.environ.get("VDB_SHAPE_SEEDS", "2"))))
def test_results_match_the_plan_without_index(shapes_db, method, seed):
    generator, search_count = QueryGenerator(f"{method} {seed}"), 0
    for _ in range(QUERIES_PER_SEED):
        statement = generator.make_statement()
        settings = generator.random.sample(SETTINGS, 2) + generator.choose([], PARALLEL)
        print(settings, statement)
        rows, nodes = run_statement(shapes_db, statement, settings)
        expected, _ = run_statement(shapes_db, statement, WITHOUT_INDEX)
        assert rows == expected
        search_count += any(node.get("Custom Plan Provider") == "VdbSearch" for node in nodes)
    assert search_count >= QUERIES_PER_SEED / 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("VDB_SHAPE_SEEDS", "1"))))
def test_approximate_searches_return_as_many_distinct_rows(shapes_db, method, seed):
    generator = QueryGenerator(f"approximate {method} {seed}")
    for _ in range(QUERIES_PER_SEED):
        statement = generator.make_search(["2", "$1"])
        settings = [*generator.random.sample(SETTINGS, 2), "vdb.recall = 0.1"]
        print(settings, statement)
        rows, _ = run_statement(shapes_db, statement, settings)
        expected, _ = run_statement(shapes_db, statement, WITHOUT_INDEX)
        assert len({row[0] for row in rows}) == len(rows) == len(expected)
