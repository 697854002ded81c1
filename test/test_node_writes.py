"""A segment on a node is immutable: writes, row locks, DDL, old snapshots and expiry."""

import psycopg
import pytest
from node_support import CONTENTS, create_spread_collection, list_node_tables, move_segment
from psycopg.errors import SerializationFailure
from support import QUICK, column, pipeline, value

from tools.cluster import pg_major, wait_until


@pytest.fixture
def node(cluster, database, db):
    """A connection to the node, which is another database of the same server."""
    name = f"{database}_node"
    db.execute(f"CREATE DATABASE {name} TEMPLATE with_vdb")
    with cluster.connect(name) as connection:
        create_spread_collection(db, connection)
        yield connection
    cluster.drop_database(name)


def test_writes_to_rows_on_a_node_are_refused(db, node, connect):
    expected = db.execute(CONTENTS).fetchall()
    for statement in (
        "INSERT INTO items (id) VALUES (5)",
        "INSERT INTO items_1 (id) VALUES (5)",
        "UPDATE items SET amount = 2 WHERE id = 5",
        "UPDATE items SET amount = 2",
        "UPDATE items SET id = 5 WHERE id = 150",
        "DELETE FROM items WHERE id = 5",
        "SET session_replication_role = replica; DELETE FROM items_1",
        "SET vdb.allow_node_deletes = on; UPDATE items SET amount = 2 WHERE id = 5",
        "SELECT FROM items WHERE id = 5 FOR UPDATE",
        "SELECT FROM items_1 LIMIT 1 FOR KEY SHARE",
        "WITH locked AS (SELECT id FROM items FOR SHARE) SELECT count(*) FROM locked",
        "SELECT FROM items ORDER BY embedding <-> '[0,0]' LIMIT 1 FOR UPDATE SKIP LOCKED",
    ):
        # A new backend has not loaded the library.
        with pytest.raises(psycopg.NotSupportedError, match='row of segment "items_1"'):
            connect().execute(statement)
    with (
        pytest.raises(psycopg.NotSupportedError),
        connect().cursor().copy("COPY items (id) FROM STDIN") as stream,
    ):
        stream.write_row([5])
    with pytest.raises(psycopg.Error, match="does not allow truncates"):
        connect().execute("TRUNCATE items")
    with pytest.raises(psycopg.errors.CheckViolation):
        node.execute(f"INSERT INTO {list_node_tables(node)[0]} (id) VALUES (5)")
    assert db.execute(CONTENTS).fetchall() == expected


def test_statements_on_local_rows_lock_nothing_on_the_node(db, node, connect):
    first, second = connect(), connect()
    take = "SELECT id FROM items ORDER BY embedding <-> '[200,0]' LIMIT 1 FOR UPDATE SKIP LOCKED"
    first.execute("BEGIN")
    assert first.execute("UPDATE items SET amount = 2 WHERE concat(id) = '150'").rowcount == 1
    assert first.execute("DELETE FROM items WHERE concat(id) = '151'").rowcount == 1
    assert (value(first, take), value(second, take)) == (200, 199)
    unlocked = f"SELECT FROM {list_node_tables(node)[0]} FOR UPDATE SKIP LOCKED"
    assert node.execute(unlocked).rowcount == 100


def test_rows_on_a_node_can_be_erased(db, node):
    db.execute("SET vdb.allow_node_deletes = on")
    assert column(db, "DELETE FROM items WHERE id IN (5, 150) RETURNING id") == [5, 150]
    assert value(node, f"SELECT count(*) FROM {list_node_tables(node)[0]}") == 99
    db.execute("RESET vdb.allow_node_deletes")
    for force_rollback, row_count in ((True, 198), (False, 197)):
        with db.transaction(force_rollback=force_rollback):
            move_segment(db, "items_1", "local")
            db.execute("DELETE FROM items WHERE id = 6")
        assert value(db, "SELECT count(*) FROM items") == row_count


@pytest.mark.parametrize("servers", [["node1"], ["node1", "local"]], ids=["there", "and back"])
def test_a_snapshot_older_than_a_move_is_refused(db, node, connect, servers):
    readers = {
        connect(): query
        for query in (
            "SELECT count(*) FROM items WHERE id = 107",
            "SELECT count(*) FROM items_2",
            "SELECT id FROM items ORDER BY embedding <-> '[107,0]' LIMIT 1",
        )
    }
    other_reader = connect()
    for reader in (*readers, other_reader):
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("DELETE FROM items WHERE id = 107")
    for server in servers:
        move_segment(db, "items_2", server)
    assert value(other_reader, "SELECT count(*) FROM items WHERE id <= 100") == 100
    for reader, query in readers.items():
        with pytest.raises(SerializationFailure, match='"items_2" was moved'):
            reader.execute(query)
        reader.execute("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert value(reader, "SELECT count(*) FROM items") == 199


def test_a_move_under_an_outdated_snapshot_is_refused(db, node, connect):
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    connect().execute("DELETE FROM items WHERE id = 107")
    with pytest.raises(SerializationFailure):
        move_segment(db, "items_2", "node1")
    db.execute("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ")
    move_segment(db, "items_2", "node1")
    assert value(db, "SELECT count(*) FROM items") == 199


def test_the_leader_evaluates_the_default_of_a_new_column(db, node):
    db.execute("""SET app.tenant = 'a''b\\'; SET timezone = 'Asia/Tokyo';
                  SET datestyle = 'SQL, DMY'; SET session_replication_role = replica""")
    db.execute("""ALTER TABLE items ADD tenant text DEFAULT current_setting('app.tenant'),
                  ADD added timestamp NOT NULL DEFAULT localtimestamp, ADD note text,
                  ADD path text DEFAULT current_setting('search_path')""")
    groups = "SELECT count(*) FROM items GROUP BY tenant, added, note, path"
    assert column(db, groups) == [200]


def test_a_rollback_of_ddl_changes_no_result(db, node):
    for statement in (
        "DROP INDEX nearest; CREATE INDEX ON items (amount)",
        "ALTER TABLE items DROP amount",
        "ALTER TABLE items ADD price int DEFAULT 1",
    ):
        with db.transaction(force_rollback=True):
            db.execute(statement)
    db.execute("ALTER TABLE items ADD price int DEFAULT 2")
    assert value(db, "SELECT sum(amount + price) FROM items") == 600
    assert value(node, "SELECT count(*) FROM vdb_indexes") == 1


def test_ddl_follows_an_allow_list(db, node):
    move_segment(db, "items_1", "local")
    for connection in (db, node):
        connection.execute("""CREATE TYPE state AS ENUM ('old', 'new'); CREATE DOMAIN score AS int;
            CREATE TYPE pair AS (a int, b state);
            CREATE DOMAIN positive AS int CHECK (VALUE > 0)""")
    db.execute("""ALTER TABLE items ADD pairs pair[], ADD score score,
                  ADD twice int GENERATED ALWAYS AS (2 * amount) STORED""")
    move_segment(db, "items_1", "node1")
    db.execute("ALTER TABLE items ADD CONSTRAINT large CHECK (id > 100) NOT VALID")
    refused = [
        "TABLE items ADD CHECK (id > 100)",
        "TABLE items VALIDATE CONSTRAINT large",
        "TABLE items ALTER amount SET NOT NULL",
        "TABLE items ADD a int DEFAULT 1 CHECK (id > 100)",
        "TABLE items ADD a float DEFAULT random()",
        "TABLE items ADD a serial",
        "TABLE items ADD a positive DEFAULT 1",
        "TABLE items ADD a bigint GENERATED ALWAYS AS (id) STORED",
        "TABLE items RENAME amount TO total",
        "TABLE items_1 DISABLE TRIGGER ALL",
        "FOREIGN TABLE items_1 OPTIONS (SET truncatable 'true')",
        "FOREIGN TABLE items_1 ALTER amount OPTIONS (SET column_name 'twice')",
        "TYPE state RENAME VALUE 'old' TO 'older'",
        "TYPE pair DROP ATTRIBUTE a",
        "DOMAIN score ADD CHECK (VALUE > 0)",
    ]
    refused += ["TABLE items ALTER twice SET EXPRESSION AS (3 * amount)"] * (pg_major() >= 17)
    for statement in refused:
        with pytest.raises(psycopg.NotSupportedError, match='"items_1"'):
            db.execute(f"ALTER {statement}")
    for statement in (
        "TABLE items ALTER twice DROP EXPRESSION",
        "TABLE items DROP amount, DROP CONSTRAINT large, ALTER score SET DEFAULT 1",
        "TABLE items DISABLE TRIGGER ALL, ENABLE ROW LEVEL SECURITY",
        "FOREIGN TABLE items_1 OPTIONS (fetch_size '500')",
        "TYPE state ADD VALUE 'newer'",
    ):
        db.execute(f"ALTER {statement}")
    db.execute("SELECT vdb_clean_node('node1')")
    for server in ("node1", "local"):
        move_segment(db, "items_1", server)
        assert value(db, "SELECT sum(twice) FROM items") == 400


def test_a_node_with_another_locale_is_refused(cluster, db, node):
    name = f"{db.info.dbname}_locale"
    db.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE 'C.utf8'")
    db.execute(f"""ALTER TABLE items ADD note text;
                   ALTER SERVER node1 OPTIONS (SET dbname '{name}')""")
    with pytest.raises(psycopg.errors.CollationMismatch):
        move_segment(db, "items_2", "node1")
    cluster.drop_database(name)


def test_a_move_works_under_a_ddl_audit_trigger(db, node):
    db.execute("""CREATE TABLE audit (tag text);
        CREATE FUNCTION record_ddl() RETURNS event_trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO audit VALUES (tg_tag); END';
        CREATE EVENT TRIGGER record_ddl ON ddl_command_end EXECUTE FUNCTION record_ddl()""")
    move_segment(db, "items_2", "node1")
    db.execute("ALTER TABLE items ADD price int DEFAULT 2")
    move_segment(db, "items_1", "local")
    assert value(db, "SELECT sum(price) FROM items") == 400
    assert column(db, "TABLE audit") == ["ALTER TABLE"]


def test_expiry_drops_tables_on_a_node_after_its_commit(db, node):
    db.execute("""CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at);
        SELECT vdb_create_collection('events'); INSERT INTO events VALUES ('2020-01-01')""")
    db.execute("SELECT vdb_seal('events')")
    move_segment(db, "events_1", "node1")
    move_segment(db, "items_1", "local")
    pipeline(db, QUICK)
    expire = "SELECT vdb_create_collection('events', ttl => '1 day')"
    with db.transaction(force_rollback=True):
        db.execute(expire)
    assert value(db, "SELECT count(*) FROM events") == 1
    db.execute(expire)
    wait_until(lambda: not column(db, "TABLE vdb_expired_segments"), "the drop on the node")

    # The table that items_1 left has not expired.
    assert len(list_node_tables(node)) == value(db, "SELECT vdb_clean_node('node1')") == 1
