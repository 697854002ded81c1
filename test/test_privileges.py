"""vdb lets nobody read, change, run or block what PostgreSQL would not."""

import itertools

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege
from support import QUICK, add_rows, collection, column, eventually, pipeline, searches, value

from tools.cluster import pg_major

ORDER = "ORDER BY embedding <-> '[0,0,0]' LIMIT 3"
VIEWS = ("vdb_indexes", "vdb_runs", "vdb_tasks", "vdb_stat_pipeline", "vdb_segments", "vdb_nodes")

# What a stranger gets from each function: a refusal, or these rows.
TENDING = "flush wait compact check load release retry create_collection drop_collection seal"
CALLS = {
    **{f"vdb_{name}('items')": "42501" for name in TENDING.split()},
    **{f"vdb_{name}('node')": "42501" for name in ("leftovers", "clean_node", "node_health")},
    **{f"vdb_{name}_report('items_1_embedding_idx')": [] for name in ("index", "run", "task")},
    "vdb_move_segment('items_1', 'node')": "42501",
    "vdb_measure_recall('items_embedding_idx')": "42501",
    "vdb_freeze_copy('items_1')": "55000",
    "vdb_adopt_node('node')": "42501",
    "vdb_check_segment_write()": "42804",
    "vdb_follow_ddl()": "42804",
    "vdb_note_restored_ttl()": "42804",
    "vdb_collection_failure_report()": [],
    "vdb_may_see('items')": [(False,)],
    "vdb_remote_statistics(ARRAY['items_1'::regclass::oid])": [],
    "vdb_is_method(0)": [(False,)],  # these two tell only what the catalogs do
    "vdb_is_sealed('items_1')": [(True,)],
}


@pytest.fixture
def user(db, connect):
    """Connects as a new role, which may create objects."""

    def new(name):
        role = f"{db.info.dbname}_{name}"
        db.execute(f"CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}")
        return connect(role)

    return new


def outcome(db, statement):
    try:
        return db.execute(statement).fetchall()
    except psycopg.Error as error:
        return error.sqlstate


def test_every_function_and_view_keeps_a_stranger_out(db, user):
    collection(db)
    add_rows(db, 10)
    db.execute("""SELECT vdb_seal('items'); CREATE EXTENSION postgres_fdw;
                  CREATE SERVER node FOREIGN DATA WRAPPER postgres_fdw""")
    callable_ones = """SELECT proname FROM pg_proc WHERE proname ^@ 'vdb_'
                       AND 'internal'::regtype <> ALL (proargtypes)"""
    assert set(column(db, callable_ones)) == {call.partition("(")[0] for call in CALLS}
    assert not value(db, "SELECT bool_or(prosecdef OR proleakproof) FROM pg_proc WHERE oid > 16383")

    stranger = user("stranger")
    assert {call: outcome(stranger, f"SELECT * FROM {call}") for call in CALLS} == CALLS
    for view in VIEWS:
        assert outcome(stranger, f"TABLE {view}") == []
    for statement in (
        "DELETE FROM vdb_collections",
        "INSERT INTO vdb_collections VALUES ('items', 1, '1 s')",
        "SET vdb.cache_size = 0",
        "SET vdb.wait_points = off",
        "SET vdb.clock_rate = 2",
    ):
        assert outcome(stranger, statement) == "42501"


@pytest.mark.parametrize("table", ["items", "plain"])
def test_column_grants(db, user, table):
    collection(db)
    add_rows(db, 100)
    db.execute("CREATE TABLE plain AS TABLE items")
    db.execute(f"CREATE INDEX ON {table} USING vdb (embedding, tenant)")
    reader = user("reader")
    reader.execute("SET enable_seqscan = off")
    for granted, query in (
        ("id", None),
        ("embedding", f"SELECT id FROM {table} {ORDER}"),
        ("tenant", f"SELECT id FROM {table} WHERE tenant = 0 {ORDER}"),
    ):
        for prefix in ("", "EXPLAIN ") if query else ():
            assert outcome(reader, prefix + query) == "42501"
        db.execute(f"GRANT SELECT ({granted}) ON {table} TO {reader.info.user}")
        assert not query or (searches(reader, query) and reader.execute(query).rowcount == 3)
    assert outcome(reader, "TABLE vdb_indexes") == []

    reader.execute(query, prepare=True)
    db.execute(f"REVOKE SELECT (embedding) ON {table} FROM {reader.info.user}")
    with pytest.raises(InsufficientPrivilege):
        reader.execute(query, prepare=True)


def test_an_error_tells_nothing_of_rows_that_a_policy_hides(db, user):
    reader = user("reader")
    db.execute(f"""CREATE TABLE items AS SELECT i AS id, ARRAY[i, 0, 0]::vector(3) AS embedding
                   FROM generate_series(1, 2000) i; CREATE INDEX ON items USING vdb (embedding);
                   CREATE VIEW barred WITH (security_barrier) AS
                       SELECT * FROM items WHERE id > 1990;
                   GRANT SELECT ON items, barred TO {reader.info.user};
                   ALTER TABLE items ENABLE ROW LEVEL SECURITY;
                   CREATE POLICY own ON items USING (id > 1990)""")
    reader.execute("SET enable_seqscan = off")
    assert searches(reader, f"SELECT id FROM items {ORDER}")
    for table in ("items", "barred"):
        for where in ("true", "1 / (id - 1) >= 0", "1 / ((embedding <-> '[0,0,0]') - 1) > 0"):
            query = f"SELECT id FROM {table} WHERE {where} {ORDER}"
            assert column(reader, query) == [1991, 1992, 1993]
        assert column(reader, f"SELECT id FROM {table} WHERE embedding <-> '[0,0,0]' < 9") == []


def own_function(owner):
    return f"""CREATE FUNCTION own(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        ASSERT current_user = '{owner.info.user}', 'run by ' || current_user; RETURN $1; END $$"""


def test_an_index_expression_runs_only_as_the_tables_owner(db, connect, user):
    """With constant arguments it runs as soon as the index's definition is read."""
    owner = user("owner")
    owner.execute(f"""{own_function(owner)};
        CREATE TABLE items (id serial, embedding vector(3)) PARTITION BY RANGE (id);
        CREATE INDEX ON items USING vdb ((subvector(embedding, own(1), 3)::vector(3)), own(id))
            WHERE id > own(0);
        CREATE INDEX ON items (id) WHERE id > own(5);
        SELECT vdb_create_collection('items', 1200)""")
    add_rows(owner, 1100)
    for name in [*TENDING.split()[:7], "seal"]:
        with connect() as admin:  # which has not read the definition yet
            admin.execute(f"SELECT vdb_{name}('items')")
            for view in VIEWS:
                admin.execute(f"TABLE {view}")
    pipeline(db, QUICK)
    owner.execute("SET vdb.background = on")
    add_rows(owner, 1300)
    eventually(db, "SELECT count(*) = 3 AND sum(indexed_rows) = 2400 FROM vdb_indexes")


def test_a_partition_keys_expression_does_not_run_as_whoever_seals(db, user):
    owner = user("owner")
    owner.execute(f"""{own_function(owner)};
        CREATE TABLE items (id int, tenant int) PARTITION BY LIST ((tenant + own(1)));
        CREATE TABLE shelf PARTITION OF items FOR VALUES IN (1) PARTITION BY RANGE (id);
        SELECT vdb_create_collection('items'); INSERT INTO items VALUES (1, 0)""")
    db.execute("SELECT vdb_seal('items')")
    assert value(db, "SELECT count(*) FROM pg_partition_tree('items') WHERE isleaf") == 2


@pytest.mark.skipif(pg_major() < 17, reason="indexes are built under the caller's search path")
def test_a_check_does_not_depend_on_the_callers_search_path(db, connect):
    db.execute("""
        CREATE FUNCTION first() RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN abs(1); END';
        CREATE TABLE items AS SELECT '[1,2,3]'::vector AS v;
        CREATE INDEX ON items USING vdb ((subvector(v, first(), 2)::vector(2)));
        CREATE FUNCTION public.abs(int) RETURNS int RETURN 2""")
    connect().execute("SET search_path = public, pg_catalog; SELECT vdb_check('items')")


def plant_traps(db):
    """Operators and functions that fit better than the right ones, unless those fit exactly."""
    numbers = ("int4", "int8", "float4", "float8", "numeric")
    ids = ("oid", "regclass", "regproc", "regtype")
    pairs = {*itertools.product(numbers, repeat=2), *itertools.product(ids, repeat=2)}
    pairs |= {*itertools.product(("name", "text", '"char"'), repeat=2)}
    trap = "RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE ''trapped''; END'"
    statements = [f"CREATE FUNCTION vdb_{name}(oid) {trap}" for name in ("may_see", "is_sealed")]
    for left, right in pairs:
        statements.append(f"CREATE FUNCTION trap({left}, {right}) {trap}")
        statements += [
            f"CREATE OPERATOR {name} (FUNCTION = trap, LEFTARG = {left}, RIGHTARG = {right})"
            for name in ("=", "<>", ">", ">=", "+", "-", "/", "~")
        ]
    db.execute("; ".join(statements))


def test_objects_planted_in_the_extensions_schema_are_never_used(db, user):
    db.execute("DROP EXTENSION vdb")
    planter = user("planter")
    plant_traps(planter)
    db.execute("CREATE EXTENSION vdb")
    collection(db)
    add_rows(db, 100)
    db.execute("SELECT vdb_seal('items'), vdb_wait('items'), vdb_check('items')")
    assert value(db, "SELECT vdb_measure_recall('items_embedding_idx', samples => 2)") > 0
    assert value(db, "SELECT vdb_measure_recall('items_embedding_idx', ARRAY['[1,2,3]'])") > 0
    db.execute(f"DROP OWNED BY {planter.info.user} RESTRICT")  # fails if a view needs any of it


def test_awkward_identifiers(db):
    def quoted(name):
        return '"' + f'{name} %s $1 \'; \\ "" é'.ljust(62, "x") + '"'

    schema, table, key, vector, index = map(quoted, "stkvi")
    both = f"{schema}.{table}"
    name, index_name = (f"$n${each}$n$" for each in (both, f"{schema}.{index}"))
    db.execute(f"""CREATE SCHEMA {schema}; SET standard_conforming_strings = off; SET jit = off;
        CREATE TABLE {both} ({key} serial, {vector} vector(3)) PARTITION BY RANGE ({key});
        CREATE INDEX {index} ON {both} USING vdb ({vector}, {key});
        SELECT vdb_create_collection({name}); SET enable_seqscan = off""")
    for i in range(3):
        db.execute(f"INSERT INTO {both} ({vector}) VALUES ('[{i},0,0]'), ('[{i},1,0]')")
        db.execute(f"SELECT vdb_seal({name})")
    query = f"SELECT {key} FROM {both} WHERE {key} > 1 ORDER BY {vector} <-> '[0,0,0]' LIMIT 9"
    assert searches(db, query, "VERBOSE") and sorted(column(db, query)) == [2, 3, 4, 5, 6]
    assert value(db, f"SELECT vdb_measure_recall({index_name}, k => 2)") == 1
    assert sorted(column(db, "SELECT rows FROM vdb_segments")) == [0, 2, 2, 2]


def test_an_open_transaction_holds_up_nobody_elses_collection(db, user):
    """Both would remove the row that a dropped collection has left."""
    collection(db)
    db.execute("DROP TABLE items")
    first, second = user("first"), user("second")
    create = """CREATE TABLE {0} (id int) PARTITION BY RANGE (id); SET lock_timeout = '10s';
                SELECT vdb_create_collection('{0}')"""
    with first.transaction():
        first.execute(create.format("a"))
        second.execute(create.format("b"))
    assert sorted(column(db, "SELECT table_name::text FROM vdb_collections")) == ["a", "b"]
