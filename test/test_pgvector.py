"""Moving from pgvector: the extension "vector" in its place, and vdb_pgvector beside it."""

import numpy as np
import psycopg
import pytest
from conftest import SETTINGS, database_names
from support import (
    METHODS,
    QUICK,
    add_rows,
    clustered,
    collection,
    column,
    eventually,
    pipeline,
    plan_nodes,
    recall,
    search_sql,
    searches,
    segments,
    value,
    without_index,
)

from bench import table
from tools.cluster import ROOT, Cluster, pg_path, run
from tools.pgvector import pgvector_source

ROWS = 1500  # enough for a run to be given lists
ALIASES = ("hnsw", "ivfflat")
OPTIONS = {"hnsw": "WITH (m = 4, ef_construction = 16)", "ivfflat": "WITH (lists = 10)"}
BESIDE = "CREATE EXTENSION vector; CREATE SCHEMA vdb; CREATE EXTENSION vdb SCHEMA vdb;"


@pytest.fixture(scope="module")
def compat():
    with Cluster(SETTINGS, compat=True) as cluster:
        yield cluster


@pytest.fixture
def create():
    """Makes a database in a server, runs a script there, and returns a fresh connection."""
    made = []

    def make(cluster, script):
        name = next(database_names)
        cluster.create_database(name, [])
        cluster.psql(script, name)
        made.append((cluster, name, cluster.connect(name)))
        return made[-1][-1]

    yield make
    for cluster, name, db in made:
        db.close()
        cluster.drop_database(name)


def dump(cluster, db):
    return run(pg_path("bindir") / "pg_dump", cluster.conninfo(db.info.dbname))


def classes(db, method):
    """The name, type and operator of each of a method's classes for vectors."""
    query = """SELECT opcname, typname, oprname FROM pg_opclass
               JOIN pg_am m ON m.oid = opcmethod JOIN pg_type t ON t.oid = opcintype
               JOIN pg_amop ON amopfamily = opcfamily JOIN pg_operator o ON o.oid = amopopr
               WHERE amname = %s AND pg_type_is_visible(t.oid) AND pg_operator_is_visible(o.oid)
               ORDER BY 1"""
    found = db.execute(query, [method]).fetchall()
    assert found
    return found


def fill(db, method, rows=ROWS):
    """The table METHOD_rows, with a column that is named for each type."""
    db.execute(f"""CREATE TABLE IF NOT EXISTS {method}_rows (
                       id serial, vector vector(24), halfvec halfvec(24), sparsevec sparsevec(24),
                       "bit" bit(24))""")
    dense = clustered(rows, 24, seed=rows)
    texts = [list(map(table.to_text, x)) for x in (dense, dense * (abs(dense) > 0.8))]
    db.execute(
        f"""INSERT INTO {method}_rows (vector, halfvec, sparsevec, "bit")
            SELECT x, x, thin, binary_quantize(x)
            FROM unnest(%s::vector[], %s::vector[]) given (x, thin)""",
        texts,
    )
    db.execute(f"ANALYZE {method}_rows")


def index(db, method):
    for name, kind, _ in classes(db, method):
        db.execute(f"""CREATE INDEX {method}_{name} ON {method}_rows
                       USING {method} ("{kind}" {name}) {OPTIONS.get(method, "")}""")


def assert_answers(db, method, reference=None):
    """Each class's index is used, and finds what a scan of the table in `reference` does."""
    reference = reference or db
    db.execute("SET enable_seqscan = off")
    for name, kind, operator in classes(reference, method):
        hits = []
        for query in column(db, f'SELECT "{kind}"::text FROM {method}_rows WHERE id % 150 = 0'):
            search = f"""SELECT "{kind}" {operator} '{query}' FROM {method}_rows
                         ORDER BY 1 LIMIT 10"""
            [node] = searches(db, search)
            assert f"{method}_{name}" in node.values()
            truth = [distance for (distance,) in without_index(reference, search)]
            found = column(db, search)
            assert len(found) == 10
            hits += [distance <= truth[-1] + 1e-4 for distance in found]
            with db.transaction():
                db.execute("SET LOCAL vdb.recall = 1")
                assert column(db, search) == pytest.approx(truth, abs=1e-4), name
        assert np.mean(hits) >= 0.9, name


def test_dump_of_pgvector_restores_unchanged(beside_pgvector, compat, create):
    source = create(beside_pgvector, "CREATE EXTENSION vector")
    for method in ALIASES:
        fill(source, method)
        index(source, method)
    restored = create(compat, dump(beside_pgvector, source))

    definitions = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"
    assert column(restored, definitions) == column(source, definitions)
    for method in ALIASES:
        rows = f"SELECT t::text FROM {method}_rows t ORDER BY id"
        assert column(restored, rows) == column(source, rows)
        assert_answers(restored, method, source)


@pytest.mark.parametrize(
    "first", ["", "CREATE EXTENSION vdb;", "CREATE SCHEMA s; CREATE EXTENSION vdb SCHEMA s;"]
)
def test_dump_of_compat_restores(compat, create, first):
    source = create(compat, f"{first} CREATE EXTENSION vector")
    source.execute("SET search_path = public, s")
    collection(source, "segment_rows => 5000", method="ivfflat")
    add_rows(source, 50)
    source.execute("SELECT vdb_seal('items')")
    source.execute("CREATE INDEX ON items USING hnsw (embedding vector_cosine_ops) WITH (m = 8)")
    add_rows(source, 20)

    restored = create(compat, dump(compat, source))
    restored.execute("SET search_path = public, s; SET enable_seqscan = off")
    assert segments(restored) == segments(source)
    for metric in ("l2", "cosine"):
        search = search_sql(np.ones(3), metric)
        assert searches(restored, search)
        assert restored.execute(search).fetchall() == without_index(source, search)
    restored.execute("SELECT vdb_seal('items')")
    assert column(restored, "SELECT state FROM vdb_segments ORDER BY 1") == [
        "growing",
        "sealed",
        "sealed",
    ]


def test_views_and_functions_need_only_vector(compat, create):
    db = create(compat, "CREATE EXTENSION vector")
    assert column(db, "SELECT extname FROM pg_extension ORDER BY 1") == ["plpgsql", "vector"]
    assert value(db, "SELECT extversion FROM pg_extension WHERE extname = 'vector'")[:4] == "0.8."
    collection(db, method="ivfflat")
    add_rows(db, ROWS)
    db.execute("SELECT vdb_seal('items')")
    db.execute("SELECT vdb_wait('items'), vdb_check('items')")
    assert segments(db, "state, rows") == [("sealed", ROWS), ("growing", 0)]
    assert set(column(db, "SELECT method::text FROM vdb_indexes")) == {"ivfflat"}
    assert value(db, "SELECT sum(rows) FROM vdb_runs") == ROWS
    assert value(db, "SELECT sum(rows_inserted) FROM vdb_stat_pipeline") == ROWS
    assert set(column(db, "SELECT state FROM vdb_tasks")) <= {"Done"}


def test_workers_need_only_vector(compat, create):
    db = create(compat, "CREATE EXTENSION vector")
    pipeline(db, QUICK)
    collection(db, "segment_rows => 1200", method="ivfflat")
    add_rows(db, ROWS)
    eventually(db, "SELECT index_progress = 1 FROM vdb_segments WHERE state = 'sealed'")


@pytest.mark.parametrize(
    ("method", "setting", "usual"), [("hnsw", "ef_search", 40), ("ivfflat", "probes", 10)]
)
def test_settings_only_raise_recall(compat, create, method, setting, usual):
    db = create(compat, "CREATE EXTENSION vector")
    vectors = clustered(6010, 32, spread=2)
    table.load(db, vectors[10:])
    db.execute(f"CREATE INDEX ON items USING {method} (embedding vector_l2_ops)")
    db.execute("SET enable_seqscan = off")

    def work(effort, recall):
        db.execute(f"SET {method}.{setting} = {effort}; SET vdb.recall = {recall}")
        nodes = [searches(db, search_sql(query), "ANALYZE")[0] for query in vectors[:10]]
        return sum(node["Codes"] + node["Refines"] for node in nodes)

    assert work(1, 0.5) == work(usual, 0.5) < work(4 * usual, 0.5) == work(usual, 0.875)
    assert work(1, 1) == work(1000, 1) > work(usual, 0.875)
    if method == "ivfflat":
        db.execute("ALTER INDEX items_embedding_idx SET (lists = 20)")
        assert work(19, 0.5) < work(20, 0.5) == work(1, 1)


def test_settings_are_pgvectors(beside_pgvector, compat, create):
    found = []
    for cluster in (compat, beside_pgvector):
        db = create(cluster, "CREATE EXTENSION vector")
        db.execute("SET hnsw.ef_search = 77")
        db.execute("CREATE TABLE t (x vector(3)); CREATE INDEX ON t USING ivfflat (x)")
        query = """SELECT name, setting, context, min_val, max_val,
                          ARRAY(SELECT unnest(enumvals) ORDER BY 1)
                   FROM pg_settings WHERE name ~ '^(hnsw|ivfflat)[.]' ORDER BY 1"""
        found.append(db.execute(query).fetchall())
    assert found[0] == found[1]
    assert found[0][0][:2] == ("hnsw.ef_search", "77")


@pytest.mark.parametrize("target", ["install-compat", "uninstall-compat"])
def test_pgvector_is_not_overwritten(tmp_path, target):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    run("make", "-C", pgvector_source(), "install", f"DESTDIR={tmp_path}", "with_llvm=no")
    before = files()
    with pytest.raises(RuntimeError, match="is pgvector's"):
        run("make", "-C", ROOT, target, f"DESTDIR={tmp_path}")
    assert files() == before


def test_compat_replaces_and_removes_itself(tmp_path):
    for target, present in (("install", True), ("install", True), ("uninstall", False)):
        run("make", "-C", ROOT, f"{target}-compat", f"DESTDIR={tmp_path}")
        assert any(path.is_file() for path in tmp_path.rglob("*")) == present


@pytest.mark.parametrize("method", METHODS)
def test_indexes_on_pgvectors_columns(beside_pgvector, create, method):
    db = create(beside_pgvector, "CREATE EXTENSION vector")
    fill(db, method)
    file = f"SELECT pg_relation_filenode('{method}_rows')"
    before = value(db, file)
    db.execute("CREATE SCHEMA vdb; CREATE EXTENSION vdb SCHEMA vdb; CREATE EXTENSION vdb_pgvector")
    assert classes(db, method) == sorted({*classes(db, "hnsw"), *classes(db, "ivfflat")})
    index(db, method)
    assert value(db, file) == before

    fill(db, method, 100)
    assert_answers(db, method)
    db.execute(f"SELECT vdb.vdb_check('{method}_rows')")
    if method == "vdb":
        assert_answers(create(beside_pgvector, dump(beside_pgvector, db)), method)


@pytest.mark.parametrize("first", ["vdb", "vector"])
def test_pgvectors_index_works_beside_vdb(beside_pgvector, create, first):
    db = create(beside_pgvector, f"{BESIDE} CREATE EXTENSION vdb_pgvector")
    db.execute(f"LOAD '{first}'")
    vectors = clustered(300, 8)
    table.load(db, vectors)
    db.execute("""CREATE INDEX theirs ON items USING hnsw (embedding vector_l2_ops);
                  CREATE INDEX ON items USING vdb (embedding vector_cosine_ops);
                  SET enable_seqscan = off; SET hnsw.ef_search = 300""")
    theirs, ours = (search_sql(vectors[0], metric) for metric in ("l2", "cosine"))
    assert [node["Node Type"] for node in plan_nodes(db, theirs)] == ["Limit", "Index Scan"]
    assert searches(db, ours)
    for search in (theirs, ours):
        assert db.execute(search).fetchall() == without_index(db, search)


def test_vdb_pgvector_in_the_wrong_place(beside_pgvector, compat, create):
    for db, schema in (
        (create(beside_pgvector, BESIDE), "vdb"),
        (create(compat, "CREATE EXTENSION vdb; CREATE EXTENSION vector"), "public"),
    ):
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="pgvector's schema"):
            db.execute(f"CREATE EXTENSION vdb_pgvector SCHEMA {schema}")


def test_settings_reach_nodes(compat, create):
    db, node = (create(compat, "CREATE EXTENSION vector") for _ in range(2))
    db.execute(f"""CREATE EXTENSION postgres_fdw;
        CREATE SERVER node FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{compat.directory}', dbname '{node.info.dbname}');
        CREATE USER MAPPING FOR CURRENT_USER SERVER node OPTIONS (user 'postgres');
        CREATE TABLE items (id bigint NOT NULL, embedding vector(32)) PARTITION BY RANGE (id);
        CREATE INDEX ON items USING ivfflat (embedding); SELECT vdb_create_collection('items')""")
    vectors, queries = clustered(8000, 32, spread=9), clustered(20, 32, 1, spread=9)
    table.copy_rows(db, vectors)
    db.execute("SELECT vdb_seal('items')")
    db.execute("SELECT vdb_move_segment('items_1', 'node'); SET vdb.recall = 0")
    assert recall(db, vectors, queries, where="id < 8000") < 0.9
    db.execute("SET ivfflat.probes = 100")
    assert recall(db, vectors, queries, where="id < 8000") == 1


def test_order_is_pgvectors_where_its_sums_cancel(beside_pgvector, create):
    db = create(beside_pgvector, f"{BESIDE} CREATE EXTENSION vdb_pgvector")
    db.execute("""CREATE TABLE items (v sparsevec(4)); SET enable_seqscan = off;
                  CREATE INDEX ON items USING vdb (v sparsevec_ip_ops);
                  INSERT INTO items VALUES ('{1:1e8,2:1,3:-1e8,4:-1}/4'), ('{1:-0.5}/4')""")
    sql = "SELECT v <#> '{1:1,2:1,3:1,4:1}/4' FROM items ORDER BY 1 LIMIT 2"
    assert searches(db, sql)
    assert db.execute(sql).fetchall() == without_index(db, sql)
