"""Dumps, base backups and standbys of a leader, which must not harm the owner's segments."""

from contextlib import ExitStack
from pathlib import Path
from zipfile import ZipFile

import psycopg
import pytest
from conftest import SETTINGS
from node_support import CONTENTS, create_spread_collection, list_node_tables, move_segment
from psycopg.errors import ObjectNotInPrerequisiteState
from support import column, value

from tools.cluster import ROOT, Cluster, pg_path, run

CHANGES = (
    "ALTER TABLE items ADD note text",
    "CREATE INDEX ON items (amount)",
    "SET vdb.allow_node_deletes = on; DELETE FROM items WHERE id = 5",
)
CLEAN = "SELECT vdb_clean_node('node1')"
ADOPT = "SELECT vdb_adopt_node('node1')"
RELEASED_MARK = """SELECT concat('A segment of database ', oid, ' on server ', system_identifier)
                   FROM pg_database, pg_control_system() WHERE datname = current_database()"""


@pytest.fixture(scope="module")
def node_server():
    with Cluster(SETTINGS) as server:
        yield server


@pytest.fixture
def stack():
    with ExitStack() as resources:
        yield resources


@pytest.fixture
def node(node_server):
    node_server.create_database("node")
    with node_server.connect("node") as connection:
        yield connection
    node_server.drop_database("node")


@pytest.fixture
def leader(new_cluster, node):
    server = new_cluster()
    with server.connect() as db:
        create_spread_collection(db, node)
    return server


def dump_database(server, *options, database="postgres", allow_partial=True):
    conninfo = server.conninfo(database) + " options=-cvdb.allow_partial_dump=on" * allow_partial
    return run(pg_path("bindir") / "pg_dump", *options, conninfo)


def restore_database(server, name, script):
    server.create_database(name, ())
    server.psql(script, name)
    return server.connect(name)


def convert_to_released_version(db, node):
    """Leaves items_1 and its table on the node as version 0.1.0 created them."""
    statistics = value(db, "SELECT stxname FROM pg_statistic_ext")
    db.execute(f"""ALTER EVENT TRIGGER vdb_after_ddl DISABLE; DROP STATISTICS {statistics};
                   DROP TRIGGER vdb_immutable ON items_1;
                   ALTER FOREIGN TABLE items_1 OPTIONS (DROP truncatable)""")
    [table] = list_node_tables(node)
    mark = value(db, RELEASED_MARK)
    node.execute(f"""ALTER TABLE {table} DROP CONSTRAINT vdb_immutable;
                     COMMENT ON TABLE {table} IS '{mark}'""")


def assert_is_not_owner(db):
    for statement in CHANGES:
        with pytest.raises(ObjectNotInPrerequisiteState, match="not the owner"):
            db.execute(statement)
    for statement in ("UPDATE items SET amount = 2", "DELETE FROM items"):
        with pytest.raises(psycopg.NotSupportedError):
            db.execute(statement)
    assert value(db, CLEAN) == 0


@pytest.mark.parametrize("kind", ["dump", "dump of 0.1.0", "template", "base backup"])
def test_a_copy_of_the_leader_changes_nothing_on_the_node(leader, node, stack, kind):
    if kind == "template":
        leader.psql("CREATE DATABASE staging TEMPLATE postgres", "template1")
        staging = leader.connect("staging")
    elif kind == "base backup":
        server = leader.standby()
        server.stop()
        (server.data / "standby.signal").unlink()
        server.start()
        staging = server.connect()
    else:
        if kind == "dump of 0.1.0":
            with leader.connect() as db:
                convert_to_released_version(db, node)
                db.execute(ADOPT)
        staging = restore_database(leader, "staging", dump_database(leader))
    db = stack.enter_context(leader.connect())
    stack.enter_context(staging)
    move_segment(db, "items_2", "node1")
    expected = db.execute(CONTENTS).fetchall()

    assert_is_not_owner(staging)
    staging.execute("DROP INDEX nearest; ALTER TABLE items DROP amount")
    assert value(staging, CLEAN) == 0
    move_segment(staging, "items_1", "local")
    assert value(staging, CLEAN) == 0
    for statement in CHANGES[::2]:
        staging.execute(statement)
    assert db.execute(CONTENTS).fetchall() == expected
    assert value(node, "SELECT count(*) FROM vdb_indexes") == 2


def test_a_promoted_standby_adopts_the_node_from_the_former_leader(leader, node, stack):
    standby = leader.standby()
    with leader.connect() as db:
        for server in ("node1", "local"):
            move_segment(db, "items_2", server)
    standby.catch_up()
    leader.stop()
    standby.promote()
    db = stack.enter_context(standby.connect())
    assert value(db, "SELECT count(*) FROM items") == 200
    assert_is_not_owner(db)
    assert value(db, ADOPT) == 2
    move_segment(db, "items_2", "node1")

    leader.start()
    with leader.connect() as former:
        assert_is_not_owner(former)
    standby.crash()
    db = stack.enter_context(standby.connect())
    assert value(db, CLEAN) == 1
    for statement in CHANGES:
        db.execute(statement)
    assert value(db, "SELECT count(*) FROM items WHERE note IS NULL") == 199


def test_a_restored_leader_adopts_the_leftovers_of_a_named_owner(leader, node):
    with restore_database(leader, "migrated", dump_database(leader)) as db:
        details = []
        db.add_notice_handler(lambda notice: details.append(notice.message_detail))
        move_segment(db, "items_1", "local")
        assert column(db, "SELECT vdb_leftovers('node1')") == []
        assert value(db, ADOPT) == 0
        assert value(db, "SELECT vdb_adopt_node('node1', %s)", [details[-1].split("'")[1]]) == 1
        assert value(db, CLEAN) == 1 and list_node_tables(node) == []


def test_the_update_protects_segments_that_the_released_version_moved(new_cluster, node):
    server = new_cluster()
    with server.connect() as db, ZipFile(ROOT / "test/releases/0.1.0.zip") as archive:
        directory = value(db, "SELECT setting FROM pg_config WHERE name = 'SHAREDIR'")
        Path(archive.extract("vdb--0.1.0.sql", f"{directory}/extension")).chmod(0o644)
        db.execute("DROP EXTENSION vdb; CREATE EXTENSION vdb VERSION '0.1.0'")
        with pytest.raises(ObjectNotInPrerequisiteState, match=r"this database has 0\.1\.0"):
            create_spread_collection(db, node)

        # What vdb_move_segment did in that version.
        mark = value(db, RELEASED_MARK)
        node.execute(f"""CREATE TABLE vdb_segment_1 AS SELECT i::bigint AS id, 1 AS amount,
                         ARRAY[i, 0]::vector(2) AS embedding FROM generate_series(1, 100) i;
                         COMMENT ON TABLE vdb_segment_1 IS '{mark}'""")
        db.execute("""DROP TABLE items_1; CREATE FOREIGN TABLE items_1 PARTITION OF items
                      FOR VALUES FROM (MINVALUE) TO (101) SERVER node1
                      OPTIONS (schema_name 'public', table_name 'vdb_segment_1')""")
        for name in ("id", "amount", "embedding"):
            db.execute(f"ALTER FOREIGN TABLE items_1 ALTER {name} OPTIONS (column_name '{name}')")

        db.execute("ALTER EXTENSION vdb UPDATE")
        assert_is_not_owner(db)
        assert value(db, ADOPT) == 1
        for statement in CHANGES:
            db.execute(statement)
        assert value(db, "SELECT count(*) FROM items") == 199


def test_a_dump_that_would_omit_rows_is_refused(leader, tmp_path):
    message = 'would omit the rows of segment "items_1", which are on node "node1"'
    leader.psql("CREATE TABLE other AS SELECT '[1]'::vector; DROP INDEX nearest")
    for options in (
        [],
        ["--data-only"],
        ["--table=items*"],
        ["--schema=public", "--format=directory", "--jobs=2", f"--file={tmp_path}/dump"],
    ):
        with pytest.raises(RuntimeError, match=message):
            dump_database(leader, *options, allow_partial=False)
    for option in ("--table=other", "--schema-only"):
        assert "CREATE TABLE public.other" in dump_database(leader, option, allow_partial=False)
    leader.psql("SELECT vdb_move_segment('items_1', 'local')")
    assert "COPY public.items_1" in dump_database(leader, allow_partial=False)


def test_a_dump_whose_snapshot_is_older_than_a_move_is_refused(leader):
    with leader.connect() as db:
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        snapshot = value(db, "SELECT pg_export_snapshot()")
        leader.psql("SELECT vdb_move_segment('items_1', 'local')")
        with pytest.raises(RuntimeError, match="was moved after this snapshot"):
            dump_database(leader, f"--snapshot={snapshot}", allow_partial=False)


def test_a_backup_restores_every_row_with_no_node(leader, node_server, node, new_cluster):
    """Follows the section on backups in docs/nodes.md."""
    with leader.connect() as db:
        expected = db.execute(CONTENTS).fetchall()
        leader_dump = dump_database(leader)
        node_dump = dump_database(node_server, database="node")
        move_segment(db, "items_1", "local")
        assert value(db, CLEAN) == 1 and list_node_tables(node) == []

    server = new_cluster()
    restore_database(server, "node1_rows", node_dump).close()
    with restore_database(server, "app", leader_dump) as db:
        db.execute(f"""ALTER SERVER node1
                       OPTIONS (SET host '{server.directory}', SET dbname 'node1_rows')""")
        query = "SELECT partition_name::text FROM vdb_segments WHERE node <> 'local'"
        for segment in column(db, query):
            move_segment(db, segment, "local")
        db.execute("DROP SERVER node1 CASCADE")
        server.drop_database("node1_rows")
        assert db.execute(CONTENTS).fetchall() == expected
        db.execute("SELECT vdb_check('items')")
        assert db.execute("UPDATE items SET amount = 2").rowcount == 200
