"""Rows that are older than a collection's ttl are removed, and no other row is."""

import psycopg
import pytest
from node_support import list_node_tables, move_segment
from support import QUICK, collection, column, eventually, pipeline, segments, value

from tools.cluster import pg_path, run, wait_until

SEAL = "SELECT vdb_seal('items')"
ERRORS = "SELECT operation || ': ' || error FROM vdb_collection_errors"


def insert_rows(db, age, row_count=1):
    db.execute(f"""INSERT INTO items (at, embedding)
                   SELECT now() - interval '{age}' - i * interval '1 ms', ARRAY[i, 0, 0]
                   FROM generate_series(1, {row_count}) i""")


def wait_for_row_count(db, row_count):
    eventually(db, f"SELECT count(*) = {row_count} FROM items")


def test_rows_expire_in_growing_and_partly_expired_segments(db):
    collection(db, key="at")
    insert_rows(db, "9 days", 2500)
    insert_rows(db, "5 days", 3)
    db.execute(SEAL)
    insert_rows(db, "4 days", 4)
    insert_rows(db, "1 hour", 5)
    pipeline(db, QUICK)
    db.execute("SELECT vdb_create_collection('items', ttl => '7 days')")
    wait_for_row_count(db, 12)
    db.execute("SELECT vdb_create_collection('items', ttl => '1 day')")
    wait_for_row_count(db, 5)
    assert [state for state, _ in segments(db)] == ["growing"]
    assert len(column(db, "SELECT id FROM items ORDER BY embedding <-> '[0,0,0]' LIMIT 9")) == 5


@pytest.mark.parametrize("restart", [False, True])
def test_rows_expire_in_a_collection_that_is_only_read(new_cluster, restart):
    cluster = new_cluster({"vdb.background": "on", "vdb.clock_rate": 10})
    with cluster.connect() as db:
        collection(db, "ttl => '1 day'", key="at")
        insert_rows(db, "1 hour")
        insert_rows(db, "1 day -3 seconds", 10)
    if restart:
        cluster.restart()
    with cluster.connect() as db:
        wait_for_row_count(db, 1)


def make_uuid(age, version):
    milliseconds = f"(extract(epoch FROM now() - interval '{age}') * 1000)::bigint"
    return f"(lpad(to_hex({milliseconds}), 12, '0') || '{version}0008000000000000000')::uuid"


@pytest.mark.parametrize(
    ("key_type", "expired_keys", "live_keys"),
    [
        (
            "timestamptz(0)",
            ["'-infinity'", "now() - '25 h'::interval"],
            ["now() - '23 h'::interval"],
        ),
        ("timestamp", ["now() - '3 d'::interval"], ["now() - '23 h'::interval"]),
        ("birth_date", ["current_date - 4"], ["now() - '23 h'::interval"]),
        ("uuid", [make_uuid("25 h", 7)], [make_uuid("23 h", 7), make_uuid("25 h", 4)]),
    ],
)
def test_expiry_by_key_type(db, key_type, expired_keys, live_keys):
    db.execute(f"""
        SET timezone = 'Etc/GMT+12'; SET datestyle = 'SQL, DMY'; CREATE DOMAIN birth_date AS date;
        CREATE TABLE items ("K %s" {key_type}, live bool) PARTITION BY RANGE ("K %s");
        SELECT vdb_create_collection('items', ttl => '1 day')""")
    for key in expired_keys + live_keys:
        db.execute(f"INSERT INTO items VALUES ({key}, {key in live_keys})")
    db.execute(SEAL)
    assert column(db, "SELECT live FROM items") == [True] * len(live_keys)


def test_omitted_options_keep_their_values(db):
    def set_options(arguments):
        db.execute(f"SELECT vdb_create_collection('items' {arguments})")
        return db.execute("SELECT segment_rows, ttl::text FROM vdb_collections").fetchall()

    collection(db, key="at")
    assert set_options(", ttl => '1 mon 2 days'") == [(1_000_000, "1 mon 2 days")]
    assert set_options(", segment_rows => 7") == set_options("") == [(7, "1 mon 2 days")]
    assert set_options(", ttl => '3 days'") == [(7, "3 days")]
    assert set_options(", ttl => NULL") == [(7, None)]
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        set_options(", segment_rows => -1")


def test_sealing_and_expiry_after_an_owner_change(db):
    collection(db, "segment_rows => 100", key="at")
    db.execute("""ALTER TABLE items ADD CHECK (tenant >= 0),
                                    ADD doubled int GENERATED ALWAYS AS (tenant * 2) STORED;
                  ALTER TABLE items_1 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    insert_rows(db, "9 days", 10)
    db.execute(SEAL)
    insert_rows(db, "5 days", 10)
    db.execute("CREATE ROLE new_owner; ALTER TABLE items OWNER TO new_owner")
    pipeline(db, QUICK)
    insert_rows(db, "1 hour", 100)
    eventually(db, "SELECT relowner = 'new_owner'::regrole FROM pg_class WHERE relname = 'items_3'")
    db.execute("SELECT vdb_create_collection('items', ttl => '1 day')")
    wait_for_row_count(db, 100)
    assert segments(db, "partition_name::text") == [("items_2",), ("items_3",)]
    assert not value(db, "SELECT has_schema_privilege('new_owner', 'public', 'CREATE')")
    assert value(db, "INSERT INTO items (tenant) VALUES (4) RETURNING doubled") == 8
    assert value(db, "SELECT count(*) FROM vdb_indexes") == 2 and column(db, ERRORS) == []


def test_expiry_after_a_change_to_an_owner_without_schema_usage(db):
    collection(db, "ttl => '1 day'", key="at")
    db.execute("""CREATE ROLE locked_out_owner; ALTER TABLE items OWNER TO locked_out_owner;
                  REVOKE USAGE ON SCHEMA public FROM PUBLIC""")
    pipeline(db, QUICK)
    insert_rows(db, "5 days", 10)
    wait_for_row_count(db, 0)


def test_expiry_follows_foreign_keys_and_fires_triggers(db):
    collection(db, key="at")
    insert_rows(db, "5 days", 10)
    db.execute("""
        CREATE TABLE notes (at timestamptz REFERENCES items ON DELETE CASCADE);
        CREATE TABLE pins (at timestamptz REFERENCES items DEFERRABLE INITIALLY DEFERRED);
        INSERT INTO notes SELECT at FROM items; INSERT INTO pins SELECT min(at) FROM items;
        CREATE TABLE deletions (id bigint);
        CREATE FUNCTION log_deletion() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO deletions VALUES (OLD.id); RETURN NULL; END';
        CREATE TRIGGER log_deletion AFTER DELETE ON items
            FOR EACH ROW EXECUTE FUNCTION log_deletion()""")
    pipeline(db, QUICK)
    db.execute("SELECT vdb_create_collection('items', ttl => '1 day')")
    wait_for_row_count(db, 1)
    assert column(db, ERRORS) == ["expire: expired rows remain"]
    assert value(db, "SELECT ARRAY[count(*), (SELECT count(*) FROM notes)] FROM deletions") == [
        9,
        1,
    ]
    db.execute("DELETE FROM pins")
    wait_for_row_count(db, 0)
    assert column(db, ERRORS) == []


def test_rows_expire_in_a_segment_that_cannot_be_dropped(db, connect):
    collection(db, key="at")
    insert_rows(db, "5 days", 10)
    db.execute(SEAL)
    connect().execute("BEGIN; SELECT count(*) FROM items")
    db.execute("UPDATE vdb_collections SET ttl = '1 day'")
    pipeline(db, QUICK)
    insert_rows(db, "0")
    wait_for_row_count(db, 1)
    assert column(db, ERRORS) == ['drop: could not obtain lock on relation "items_1"']


def test_expiry_reaches_a_logical_subscriber(new_cluster):
    publisher, subscriber = new_cluster({"wal_level": "logical"}), new_cluster()
    columns = "(at timestamptz, embedding vector(3))"
    with publisher.connect() as db, subscriber.connect() as replica:
        db.execute(f"""CREATE TABLE items {columns} PARTITION BY RANGE (at);
                       SELECT vdb_create_collection('items');
                       CREATE PUBLICATION p FOR TABLE items WITH (publish_via_partition_root)""")
        replica.execute(f"CREATE TABLE items {columns}")
        replica.execute(f"CREATE SUBSCRIPTION s CONNECTION '{publisher.conninfo()}' PUBLICATION p")
        insert_rows(db, "5 days", 10)
        db.execute(SEAL)
        insert_rows(db, "2 days", 10)
        insert_rows(db, "1 hour", 3)
        wait_for_row_count(replica, 23)
        pipeline(db, QUICK)
        db.execute("SELECT vdb_create_collection('items', ttl => '1 day')")
        wait_for_row_count(replica, 3)
        eventually(db, "SELECT to_regclass('items_1') IS NULL")


def test_no_row_expires_during_a_restore(db, cluster, database):
    collection(db, "ttl => '1 day'", key="at")
    insert_rows(db, "5 days", 2)
    db.execute("""CREATE TABLE pins (at timestamptz REFERENCES items);
                  INSERT INTO pins SELECT min(at) FROM items""")
    dump = run(pg_path("bindir") / "pg_dump", cluster.conninfo(database))
    last_statement = "ALTER TABLE ONLY public.pins"
    assert dump.count(last_statement) == 1
    cluster.create_database("restored_ttl", ())
    with cluster.connect("restored_ttl") as restored:
        pipeline(restored, QUICK)
        slow_dump = dump.replace(last_statement, f"SELECT pg_sleep(1); {last_statement}")
        cluster.psql(slow_dump, "restored_ttl")
        wait_for_row_count(restored, 1)
    cluster.drop_database("restored_ttl")


def test_rows_expire_on_a_node(db, cluster):
    cluster.create_database("expiry_node")
    with cluster.connect("expiry_node") as node:
        db.execute(f"""CREATE EXTENSION postgres_fdw;
            CREATE SERVER node1 FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{node.info.host}', dbname 'expiry_node');
            CREATE USER MAPPING FOR PUBLIC SERVER node1 OPTIONS (user 'postgres');
            CREATE TABLE items (at timestamptz, embedding vector(3)) PARTITION BY RANGE (at);
            SELECT vdb_create_collection('items')""")
        insert_rows(db, "9 days", 2100)
        insert_rows(db, "5 days", 3)
        db.execute(SEAL)
        move_segment(db, "items_1", "node1")
        [node_table] = list_node_tables(node)
        pipeline(db, QUICK)
        db.execute("SELECT vdb_create_collection('items', ttl => '7 days')")
        eventually(node, f"SELECT count(*) = 3 FROM {node_table}")
        db.execute("SELECT vdb_create_collection('items', ttl => '1 day')")
        wait_until(lambda: not list_node_tables(node), "the drop of the node's table")
    cluster.drop_database("expiry_node")
