"""Segments on other servers: a leader and two nodes."""

import os
import signal
import socket
from contextlib import ExitStack, contextmanager, suppress

import psycopg
import pytest
from conftest import SETTINGS
from support import (
    Gate,
    Point,
    append,
    clustered,
    column,
    eventually,
    held_at,
    plan_nodes,
    recall,
    running,
    search_sql,
    searches,
    value,
)

from tools.cluster import Cluster, pg_major, wait_until

VECTORS, QUERIES = clustered(10_000, 16, spread=1), clustered(40, 16, 1, spread=1)
NEAREST = search_sql(QUERIES[0])
CONTENTS = "SELECT count(*), sum(hashtext(items::text)) FROM items"
SEARCHING = "SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query LIKE '(SELECT%'"


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        yield [stack.enter_context(Cluster(SETTINGS)) for _ in range(3)]


class Farm:
    """Four sealed segments of 2,000 rows, and a growing one. `twin` has the same rows, locally."""

    def __init__(self, servers, name, stack):
        self.leader, *self.nodes = self.servers = servers
        self.name, self.stack = name, stack
        for server in servers:
            server.create_database(name)
        self.db = db = self.connect()
        db.execute("""CREATE EXTENSION postgres_fdw;
            CREATE TABLE items (id bigint NOT NULL, embedding vector(16)) PARTITION BY RANGE (id);
            CREATE INDEX nearest ON items USING vdb (embedding); CREATE INDEX ON items (id);
            SELECT vdb_create_collection('items')""")
        for i, node in enumerate(self.nodes, 1):
            db.execute(f"""CREATE SERVER node{i} FOREIGN DATA WRAPPER postgres_fdw
                           OPTIONS (host '{node.directory}', dbname '{name}');
                           CREATE USER MAPPING FOR CURRENT_USER SERVER node{i}
                           OPTIONS (user 'postgres')""")
        for first in range(0, 10_000, 2000):
            append(db, VECTORS[first : first + 2000], first)
            db.execute("SELECT vdb_seal('items')" if first < 8000 else "ANALYZE items")
        db.execute("CREATE TABLE twin AS TABLE items")

    def connect(self, server=0, user="postgres"):
        return self.stack.enter_context(self.servers[server].connect(self.name, user))

    def move(self, number, node):
        self.db.execute(f"SELECT vdb_move_segment('items_{number}', '{node}')")

    def spread(self):
        for number, node in enumerate(["node1", "node1", "node2"], 1):
            self.move(number, node)

    def tables(self, node):
        return column(self.connect(node), "SELECT table_name::text FROM vdb_segments")

    @contextmanager
    def down(self, node):
        self.servers[node].stop()
        try:
            yield
        finally:
            self.servers[node].start()

    @contextmanager
    def held(self, node):
        """The node's searches wait for the length of the block."""
        holder = self.connect(node)
        holder.execute(f"BEGIN; LOCK {', '.join(self.tables(node))}")
        yield
        holder.close()

    def searcher(self, node):
        watcher = self.connect(node)
        wait_until(lambda: column(watcher, SEARCHING), "a search on the node")
        return value(watcher, SEARCHING)


@pytest.fixture
def farm(servers, request):
    with ExitStack() as stack:
        yield Farm(servers, f"farm_{abs(hash(request.node.name))}", stack)


def rows_and_twins(db, query):
    return [repr(db.execute(each).fetchall()) for each in (query, query.replace("items", "twin"))]


def test_one_subtask_for_each_node_and_the_growing_segments_last(farm):
    farm.spread()
    [search] = searches(farm.db, search_sql(QUERIES[0], where="id < 6000 OR id >= 8000"))
    assert [(task["Scope"], task["Node"], task["Segments"]) for task in search["Subtasks"]] == [
        ("Historical", "node1", ["items_1", "items_2"]),
        ("Historical", "node2", ["items_3"]),
        ("Streaming", "local", ["items_5"]),
    ]
    assert not [n for n in plan_nodes(farm.db, NEAREST) if n["Node Type"] == "Foreign Scan"]
    assert recall(farm.db, VECTORS, QUERIES) >= 0.94
    statistics = "SELECT node, rows, bytes > 0, index_progress FROM vdb_segments WHERE node ^@ 'n'"
    assert sorted(farm.db.execute(statistics)) == [(f"node{i}", 2000, True, 1) for i in (1, 1, 2)]
    health = "SELECT node, healthy, latency_ms > 0, cardinality(segments) FROM vdb_nodes"
    assert sorted(farm.db.execute(health)) == [("node1", True, True, 2), ("node2", True, True, 1)]


def test_answers_are_those_of_local_rows(farm):
    db, near = farm.db, search_sql(QUERIES[0], select="$distance").split("FROM")[0][7:]
    for name in ("items", "twin"):
        db.execute(f"""UPDATE {name} SET embedding = NULL WHERE id % 1999 = 1;
                       UPDATE {name} SET embedding = '{QUERIES[0].tolist()}' WHERE id % 500 = 0""")
    farm.spread()
    db.execute("SET vdb.recall = 1")
    for query in [
        f"SELECT {near} FROM items ORDER BY 1 LIMIT 30 OFFSET 4",
        f"SELECT {near}, id FROM items ORDER BY 1, id DESC LIMIT 7",
        f"SELECT 1 - ({near}) FROM items ORDER BY 1 DESC LIMIT 40",
        f"SELECT {near} FROM items WHERE id % 700 = 1 ORDER BY 1 LIMIT 40",
        f"SELECT {near} FROM items WHERE id BETWEEN 9 AND 3000 ORDER BY 1 LIMIT 9",
        f"SELECT {near} FROM items WHERE id % 9 = (SELECT 2) ORDER BY 1 LIMIT (SELECT NULL::int)",
        f"SELECT {near} FROM items WHERE id::text ~ '77$' AND now() > 'epoch' ORDER BY 1 LIMIT 9",
        "SELECT embedding <-> (SELECT NULL::vector) FROM items ORDER BY 1 LIMIT 3",
        f"""SELECT n.* FROM generate_series(0, 9000, 3000) i, LATERAL
            (SELECT {near} FROM items WHERE id BETWEEN i AND i + 1500 ORDER BY 1 LIMIT 5) n""",
    ]:
        assert searches(db, query), query
        spread, local = rows_and_twins(db, query)
        assert spread == local, query
    where = search_sql(VECTORS[2500 + 7], k=1, select="tableoid::regclass::text")
    assert value(db, where) == "items_2"


def test_a_transaction_sees_its_own_deletes_and_keeps_its_snapshot(farm):
    farm.spread()
    db, other = farm.db, farm.connect()
    search = search_sql(VECTORS[5])
    db.execute(f"PREPARE nearest AS {search}")
    delete = "SET vdb.allow_node_deletes = on; DELETE FROM items WHERE id = 5"
    with db.transaction(force_rollback=True):
        db.execute(delete)
        assert 5 not in column(db, "EXECUTE nearest")
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; EXECUTE nearest")
    other.execute(delete)
    assert column(db, "EXECUTE nearest")[0] == 5 and 5 not in column(other, search)


def test_a_transaction_sees_the_segment_that_it_moved(farm):
    count = "SELECT count(*) FROM items"
    farm.move(1, "node1")
    with farm.db.transaction():
        assert value(farm.db, count) == 10_000
        farm.move(2, "node1")
        assert value(farm.db, count) == 10_000
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        farm.db.execute("SELECT vdb_freeze_copy('twin')")


def test_ttl_drops_a_segment_on_a_node(farm):
    farm.db.execute("""CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at);
        SELECT vdb_create_collection('events'); INSERT INTO events VALUES ('2020-01-01')""")
    farm.db.execute("SELECT vdb_seal('events')")
    farm.db.execute("SELECT vdb_move_segment('events_1', 'node1')")
    farm.db.execute("SELECT vdb_create_collection('events', ttl => '1 day')")
    assert value(farm.db, "SELECT count(*) FROM events") == 0
    assert value(farm.db, "SELECT vdb_clean_node('node1')") == 1


def test_two_moves_take_turns(farm):
    gate, move = Gate(farm.db, Point.COPIED), "SELECT vdb_move_segment('items_{}', 'node1')"
    with running(farm.connect(), move.format(1)), running(farm.connect(), move.format(2)):
        gate.arrival()
        eventually(farm.db, "SELECT true FROM pg_locks WHERE locktype = 'object' AND NOT granted")
        gate.open()
    assert len(farm.tables(1)) == 2


def test_dropped_constraints_do_not_come_back_with_a_segment(farm):
    db = farm.db
    db.execute("""ALTER TABLE items ADD a int NOT NULL DEFAULT 1, ADD b int NOT NULL DEFAULT 1,
                  ADD CONSTRAINT small CHECK (b < 5); CREATE INDEX ON items (a)""")
    farm.move(1, "node1")
    db.execute("ALTER TABLE items DROP a, ALTER b DROP NOT NULL, DROP CONSTRAINT small")
    farm.move(1, "local")
    db.execute("INSERT INTO items (id, b) VALUES (-1, NULL), (-1, 9)")
    assert value(db, "SELECT count(*) FROM items") == 10_002


def test_a_copy_that_was_attached_by_hand_keeps_its_columns(farm):
    farm.move(1, "node1")
    farm.db.execute(f"""DROP FOREIGN TABLE items_1;
        CREATE FOREIGN TABLE again PARTITION OF items FOR VALUES FROM (0) TO (2000)
        SERVER node1 OPTIONS (table_name '{farm.tables(1)[0]}')""")
    for statement in (
        "ALTER TABLE items ADD IF NOT EXISTS embedding vector(16)",
        "DELETE FROM items WHERE id = 1",
    ):
        with pytest.raises(psycopg.NotSupportedError):
            farm.db.execute(statement)
    assert value(farm.db, "SELECT count(embedding) FROM items") == 10_000


def test_there_and_back(farm):
    db = farm.db
    db.execute("""ALTER TABLE items ADD "a b" text DEFAULT E'x''\\\\"(,', ADD gone int,
                  ADD twice bigint GENERATED ALWAYS AS (2 * id) STORED,
                  ADD at timestamptz DEFAULT now();
                  ALTER TABLE items DROP gone; CREATE UNIQUE INDEX ON items_1 (id);
                  SET datestyle = 'SQL, DMY'; SET extra_float_digits = -3""")
    if pg_major() >= 18:
        db.execute("ALTER TABLE items ADD thrice bigint GENERATED ALWAYS AS (3 * id) VIRTUAL")
    contents = db.execute(CONTENTS).fetchall()
    for node in ("node1", "node2", "node2", "local"):
        farm.move(1, node)
        assert db.execute(CONTENTS).fetchall() == contents
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.execute("INSERT INTO items (id) VALUES (5)")
    assert value(db, "SELECT count(*) FROM pg_indexes WHERE tablename = 'items_1'") == 3
    farm.move(2, "node1")
    assert len(column(db, "SELECT vdb_leftovers('node1')")) == 1
    with pytest.raises(psycopg.errors.ActiveSqlTransaction):
        db.execute("SELECT vdb_move_segment('items_2', 'local'); SELECT vdb_clean_node('node1')")
    assert column(db, "SELECT vdb_clean_node(node) FROM vdb_nodes ORDER BY node") == [1, 1]
    assert len(farm.tables(1)) == 1 and db.execute(CONTENTS).fetchall() == contents


def test_what_cannot_be_moved(farm):
    for number, node, error in [
        (5, "node1", psycopg.errors.WrongObjectType),
        (1, "nowhere", psycopg.errors.UndefinedObject),
    ]:
        with pytest.raises(error):
            farm.move(number, node)
    with pytest.raises(psycopg.errors.ActiveSqlTransaction), farm.db.transaction():
        farm.db.execute("DELETE FROM items WHERE id = 1")
        farm.move(1, "node1")
    with pytest.raises(psycopg.Error, match="publication"), farm.db.transaction():
        farm.db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        farm.move(1, "node1")
    farm.db.execute("ALTER TABLE items ADD PRIMARY KEY (id)")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="unique index") as error:
        farm.move(1, "node1")
    assert "growing segment" in error.value.diag.message_hint


@pytest.mark.parametrize("source", ["local", "node2"])
def test_a_write_during_a_move_is_not_lost(farm, source):
    farm.move(1, source)
    move = "SELECT vdb_move_segment('items_1', 'node1')"
    with (
        pytest.raises(psycopg.errors.SerializationFailure),
        held_at(Point.COPIED, farm.db, farm.connect(), move),
    ):
        farm.db.execute("SET vdb.allow_node_deletes = on; DELETE FROM items WHERE id = 5")
    farm.move(1, "node1")
    assert column(farm.db, "SELECT id FROM items WHERE id IN (5, 6)") == [6]


@pytest.mark.parametrize("victim", [0, 1, 2], ids=["leader", "target", "source"])
def test_a_crash_at_each_step_of_a_move(farm, victim):
    contents = farm.db.execute(CONTENTS).fetchall()
    for point in (Point.COPYING, Point.COPIED, Point.SWAPPED):
        farm.move(1, "node2")
        gate = Gate(farm.db, point)
        move = "SELECT vdb_move_segment('items_1', 'node1')"
        with suppress(psycopg.OperationalError), running(farm.connect(), move):
            gate.arrival()
            farm.servers[victim].crash()
            gate.open()
        farm.db = farm.connect()
        assert farm.db.execute(CONTENTS).fetchall() == contents
        farm.db.execute("SELECT vdb_clean_node(node) FROM vdb_nodes")
        assert len(farm.tables(1) + farm.tables(2)) == 1
        assert farm.db.execute(CONTENTS).fetchall() == contents


def test_a_node_that_is_down(farm):
    farm.spread()
    db, warnings = farm.db, []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    whole = column(db, NEAREST)
    missing = 'could not search node "node1" with segments "items_1" "items_2"'
    with farm.down(1):
        for ratio in (1, 0.61):
            db.execute(f"SET vdb.required_data_ratio = {ratio}")
            with pytest.raises(psycopg.errors.ConnectionFailure, match=missing):
                db.execute(NEAREST)
        for ratio in (0.6, 0):
            db.execute(f"SET vdb.required_data_ratio = {ratio}")
            ids = column(db, NEAREST)
            assert len(ids) == 10 and min(ids) >= 4000 and warnings.pop() == missing
        db.execute(f"PREPARE nearest AS {NEAREST}")
        for statement in (
            f"DELETE FROM twin WHERE id IN ({NEAREST})",
            f"WITH gone AS (DELETE FROM twin WHERE id IN ({NEAREST})) SELECT 1",
            f"SELECT FROM twin WHERE id IN ({NEAREST}) FOR UPDATE OF twin",
            f"""CREATE FUNCTION f() RETURNS SETOF bigint LANGUAGE plpgsql AS $$ DECLARE i bigint;
                BEGIN FOR i IN {NEAREST} LOOP RETURN NEXT i; END LOOP; END $$;
                DELETE FROM twin WHERE id NOT IN (SELECT f())""",
            f"CREATE TABLE kept AS {NEAREST}",
            "CREATE TABLE kept AS EXECUTE nearest",
        ):
            with pytest.raises(psycopg.errors.ConnectionFailure):
                db.execute(statement)
        assert column(db, "SELECT healthy FROM vdb_nodes ORDER BY node") == [False, True]
        assert value(db, "SELECT count(bytes) FROM vdb_segments") == 3
    assert column(db, NEAREST) == whole
    farm.nodes[1].restart()
    assert column(db, NEAREST) == whole and not warnings


def test_a_node_that_hangs_or_dies_in_a_search(farm):
    farm.spread()
    db = farm.db
    whole = column(db, NEAREST)
    watcher = farm.connect(1)
    pid = value(watcher, "SELECT pid FROM pg_stat_activity WHERE query LIKE '(SELECT%'")
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(psycopg.errors.ConnectionFailure) as error:
            db.execute(f"SET LOCAL vdb.node_timeout = 200; {NEAREST}")
        assert "vdb.node_timeout" in error.value.diag.message_detail
    finally:
        os.kill(pid, signal.SIGCONT)
    eventually(watcher, f"SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {pid})")
    with farm.held(1), pytest.raises(psycopg.errors.ConnectionFailure), running(db, NEAREST):
        watcher.execute("SELECT pg_terminate_backend(%s)", [farm.searcher(1)])
    assert column(db, NEAREST) == whole


def test_nodes_search_at_once_and_are_cancelled(farm):
    farm.spread()
    with farm.held(1), farm.held(2):
        with pytest.raises(psycopg.errors.QueryCanceled), running(farm.db, NEAREST):
            assert farm.searcher(1) and farm.searcher(2)
            farm.db.cancel()
        for node in (1, 2):
            eventually(farm.connect(node), f"SELECT NOT EXISTS ({SEARCHING})")
    assert len(column(farm.db, NEAREST)) == 10


def test_columns_and_indexes_reach_every_node(farm):
    farm.spread()
    db = farm.db
    add = "ALTER TABLE items ADD IF NOT EXISTS tenant int NOT NULL DEFAULT {}"
    index = "CREATE INDEX angles ON items USING vdb (embedding vector_cosine_ops, tenant)"

    def indexes():
        return [value(farm.connect(node), "SELECT count(*) FROM vdb_indexes") for node in (1, 2)]

    with farm.down(2), pytest.raises(psycopg.errors.ConnectionFailure):
        db.execute(add.format(1))
    db.execute(add.format(7))
    db.execute("UPDATE items SET tenant = 8 WHERE id = 9000")
    db.execute(add.format(9))
    assert value(db, "SELECT sum(tenant) FROM items") == 70_001
    with farm.down(2), pytest.raises(psycopg.errors.ConnectionFailure):
        db.execute(index)
    db.execute(index)
    assert indexes() == [4, 2]
    db.execute("DROP INDEX angles")
    assert indexes() == [4, 2]
    db.execute("SELECT vdb_clean_node(node) FROM vdb_nodes")
    assert indexes() == [2, 1]

    for statement in (
        "ALTER TABLE items ADD state int DEFAULT 1, ALTER state SET DEFAULT 2",
        "ALTER TABLE items RENAME tenant TO owner",
        "ALTER TABLE items ALTER tenant TYPE bigint",
        f"ALTER TABLE items DROP tenant; {add.format(0)}",
    ):
        with pytest.raises(
            (psycopg.NotSupportedError, psycopg.errors.ObjectNotInPrerequisiteState)
        ):
            db.execute(statement)
    assert value(farm.connect(), "SELECT sum(tenant) FROM items") == 70_001
    db.execute("ALTER TABLE items DROP tenant")
    db.execute("SELECT vdb_clean_node('node2')")
    assert len(farm.connect(2).execute(f"TABLE {farm.tables(2)[0]}").description) == 2


def test_an_unprivileged_user(farm):
    farm.spread()
    db, secret = farm.db, "hunter2-secret"
    db.execute("CREATE ROLE guest LOGIN; GRANT SELECT ON items TO guest")
    guest = farm.connect(user="guest")
    with pytest.raises(psycopg.errors.UndefinedObject, match="user mapping"):
        guest.execute(NEAREST)
    for node in ("node1", "node2"):
        db.execute(f"CREATE USER MAPPING FOR guest SERVER {node} OPTIONS (user 'postgres')")
    for change in (f"password '{secret}'", "password_required 'false'"):
        with pytest.raises(psycopg.Error, match="password is required") as error:
            guest.execute(f"SET vdb.required_data_ratio = 0; {NEAREST}")
        assert secret not in str(error.value)
        for node in ("node1", "node2"):
            db.execute(f"ALTER USER MAPPING FOR guest SERVER {node} OPTIONS (ADD {change})")
    assert column(guest, NEAREST) == column(db, NEAREST)
    assert column(guest, "SELECT node FROM vdb_nodes") == []
    for call in ("vdb_move_segment('items_4', 'node1')", "vdb_clean_node('node1')"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            guest.execute(f"SELECT {call}")
    db.execute("ALTER TABLE items ENABLE ROW LEVEL SECURITY")
    db.execute("CREATE POLICY p ON items USING (id % 5 = 0)")
    assert [id % 5 for id in column(guest, NEAREST)] == [0] * 10
    db.execute("ALTER USER MAPPING FOR guest SERVER node1 OPTIONS (DROP password_required)")
    with pytest.raises(psycopg.Error, match="password is required"):
        guest.execute(NEAREST)


def test_a_foreign_partition_that_the_user_attached(farm):
    node = farm.connect(1)
    node.execute(
        f"""CREATE TABLE mine (v vector(16), id bigint); CREATE INDEX ON mine USING vdb (v);
                    INSERT INTO mine VALUES ('{QUERIES[0].tolist()}', 5)"""
    )
    farm.db.execute("""DROP TABLE items_1;
        CREATE FOREIGN TABLE mine (embedding vector(16) OPTIONS (column_name 'v'),
                                   id bigint NOT NULL) SERVER node1;
        ALTER TABLE items ATTACH PARTITION mine FOR VALUES FROM (0) TO (2000)""")
    providers = [each.get("Custom Plan Provider") for each in plan_nodes(farm.db, NEAREST)]
    assert "VdbRemote" in providers and column(farm.db, NEAREST)[0] == 5


def test_ddl_reaches_only_the_nodes_of_its_own_table(farm):
    """The statement's name for its table comes to mean another while it runs."""
    farm.move(1, "node1")
    farm.db.execute("CREATE ROLE mover LOGIN; CREATE SCHEMA mover AUTHORIZATION mover")
    farm.connect(user="mover").execute("""CREATE TABLE items AS SELECT 1 AS id;
        ALTER TABLE items ALTER id DROP NOT NULL,
                          ADD path text DEFAULT set_config('search_path', 'public', false)""")
    [copy] = farm.tables(1)
    assert len(farm.connect(1).execute(f"TABLE {copy}").description) == 2


def test_an_open_transaction_that_cleaned_a_node_holds_up_no_move(farm):
    cleaner = farm.connect()
    with cleaner.transaction():
        cleaner.execute("SELECT vdb_clean_node('node2')")
        farm.db.execute("SET lock_timeout = '10s'")
        farm.move(1, "node1")
    assert len(farm.tables(1)) == 1


def test_a_filter_on_the_name_of_an_object(farm):
    farm.db.execute("ALTER TABLE items ADD kind regtype DEFAULT 'vector'")
    farm.db.execute("UPDATE items SET kind = 'text' WHERE id < 2000")
    farm.move(1, "node1")
    search = search_sql(QUERIES[0], where="kind <> $1")
    farm.db.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE q(regtype) AS {search}")
    found = column(farm.db, "EXECUTE q('vector')")
    assert len(found) == 10 and max(found) < 2000


def test_a_check_that_is_not_valid_moves_with_its_segment(farm):
    farm.db.execute("ALTER TABLE items ADD CONSTRAINT positive CHECK (id > 0) NOT VALID")
    for place in ("node1", "local"):
        farm.move(1, place)
        assert value(farm.db, "SELECT count(*) FROM items") == len(VECTORS)
    with pytest.raises(psycopg.errors.CheckViolation, match="positive"):
        farm.db.execute("INSERT INTO items (id) VALUES (-1)")


@pytest.mark.parametrize("option", ["keep_connections 'false'", "fetch_size '5'"])
def test_idle_connections_are_closed(farm, option):
    farm.move(1, "node1")
    others = """SELECT count(*) FROM pg_stat_activity
                WHERE datname = current_database() AND application_name = 'vdb'"""
    node = farm.connect(1)
    farm.db.execute(NEAREST)
    assert value(node, others) > 0
    farm.db.execute(f"ALTER SERVER node1 OPTIONS ({option})")
    farm.db.execute(NEAREST if "keep" in option else "SELECT")
    eventually(node, f"SELECT ({others}) = 0")


@pytest.mark.parametrize("order", ["disable", "random"])
def test_a_host_that_hangs_gives_way_to_the_next(farm, order):
    if order == "random" and pg_major() < 16:
        pytest.skip("load_balance_hosts needs libpq 16")
    farm.move(1, "node1")
    node = farm.nodes[0]
    with socket.socket(socket.AF_UNIX) as silent:
        path = node.directory / ".s.PGSQL.1"
        path.unlink(missing_ok=True)
        silent.bind(str(path))
        silent.listen()
        path.chmod(0o777)
        options = "port '1,5432'" if order == "disable" else "port '5432,1'"
        options += ", load_balance_hosts 'random'" * (order == "random")
        farm.db.execute(f"""ALTER SERVER node1 OPTIONS ({options}, connect_timeout '1',
                            SET host '{node.directory},{node.directory}')""")
        for _ in range(1 if order == "disable" else 8):
            assert len(column(farm.connect(), NEAREST)) == 10


@pytest.mark.skipif(pg_major() < 18, reason="use_scram_passthrough needs PostgreSQL 18")
def test_scram_passthrough(new_cluster):
    server = new_cluster()
    rules = server.data / "pg_hba.conf"
    rules.write_text(f"local all app scram-sha-256\n{rules.read_text()}")
    server.restart()
    server.psql(f"""CREATE ROLE app LOGIN PASSWORD 'secret'; CREATE EXTENSION postgres_fdw;
        CREATE SERVER node FOREIGN DATA WRAPPER postgres_fdw
        OPTIONS (host '{server.directory}', dbname 'postgres', use_scram_passthrough 'true');
        GRANT USAGE ON FOREIGN SERVER node TO app;
        CREATE USER MAPPING FOR app SERVER node OPTIONS (user 'app')""")
    with psycopg.connect(server.conninfo(user="app"), password="secret", autocommit=True) as db:
        assert value(db, "SELECT error FROM vdb_nodes") is None

        # The node trusts this role without a password.
        db.execute("ALTER USER MAPPING FOR app SERVER node OPTIONS (SET user 'postgres')")
        assert "scram-sha-256" in value(db, "SELECT error FROM vdb_nodes")


def test_required_data_ratio_counts_rows_that_were_never_analyzed(farm):
    farm.spread()
    db = farm.db
    db.execute("SELECT vdb_seal('items')")
    append(db, VECTORS[:6000], 10_000)
    with farm.down(1):
        db.execute("SET vdb.required_data_ratio = 0.75")
        assert len(column(db, NEAREST)) == 10
        with pytest.raises(psycopg.errors.ConnectionFailure):
            db.execute(f"SET vdb.required_data_ratio = 0.76; {NEAREST}")
