"""Sealing beside other transactions: it fails, hides and holds up nothing of theirs."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support import (
    QUICK,
    WORKERS,
    Gate,
    Point,
    add_rows,
    collection,
    column,
    eventually,
    held_at,
    pipeline,
    running,
    segments,
    vacuum,
    value,
)

from tools.cluster import wait_until

SEAL = "SELECT vdb_seal('items')"
WAITING = "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted"
WAITING += " AND datname = current_database()"


@pytest.fixture
def db(db):
    collection(db, "segment_rows => 100")
    db.execute("""CREATE TABLE tenants AS SELECT 0 AS id; ALTER TABLE tenants ADD PRIMARY KEY (id);
                  ALTER TABLE items ADD FOREIGN KEY (tenant) REFERENCES tenants;
                  CREATE TABLE notes (item bigint REFERENCES items)""")
    add_rows(db, 50)
    return db


def test_a_stream_of_overlapping_writers_loses_nothing_and_does_not_starve_it(db, connect):
    pipeline(db, QUICK)
    stop = threading.Event()

    def write(own):
        written = 0
        while not stop.is_set():
            with own.transaction():
                id = value(own, "INSERT INTO items (embedding) VALUES ('[1,2,3]') RETURNING id")
                own.execute("SELECT pg_sleep(0.002)")
                assert value(own, f"SELECT count(*) FROM items WHERE id = {id}") == 1
            written += 1
        return written

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, connect()) for _ in range(4)]
        try:
            eventually(db, "SELECT count(*) > 5 FROM vdb_segments")
        finally:
            stop.set()
    assert value(db, "SELECT count(*) FROM items") == 50 + sum(w.result() for w in writers)
    db.execute("SELECT vdb_check('items')")


def test_an_insert_that_meets_a_seal_goes_into_the_next_segment(db, connect):
    writer, gate = connect(), Gate(db, Point.CLOSED)
    writer.execute(
        "PREPARE i AS INSERT INTO items DEFAULT VALUES RETURNING tableoid::regclass::text"
    )
    assert [value(writer, "EXECUTE i") for _ in range(7)][-1] == "items_1"
    with running(connect(), SEAL):
        gate.arrival()
        with running(writer, "EXECUTE i") as insert:
            wait_until(lambda: value(db, WAITING), "the insert")
            gate.open()
    assert insert.result().fetchone() == ("items_2",)


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO items DEFAULT VALUES",
        "SELECT count(*) FROM items",
        "SELECT count(*) FROM items_1",
        "INSERT INTO notes VALUES (NULL)",
        "INSERT INTO tenants VALUES (1)",
        "ALTER TABLE items ADD extra int",
        "CREATE INDEX ON items (tenant)",
    ],
)
def test_nobody_queues_behind_a_seal_that_waits_for_a_long_transaction(db, connect, statement):
    long, sealer = connect(), connect()
    long.execute(f"BEGIN; {statement}")
    sealer.execute("SET lock_timeout = '600ms'")
    with pytest.raises(psycopg.errors.LockNotAvailable), running(sealer, SEAL) as seal:
        while not seal.done():
            assert value(db, f"{WAITING} AND mode = 'AccessExclusiveLock'") == 0
    sealer.execute("RESET lock_timeout")

    # If the seal held one table while waiting for another, this would deadlock.
    with running(sealer, SEAL):
        long.execute("INSERT INTO items DEFAULT VALUES; INSERT INTO notes VALUES (1); COMMIT")
    assert len(segments(db)) == 2
    assert value(db, "SELECT bool_and(indisvalid) FROM pg_index")


def test_the_worker_seals_once_a_long_transaction_ends(db, connect):
    long = connect()
    long.execute("BEGIN; SELECT count(*) FROM items")
    pipeline(db, QUICK)
    add_rows(db, 100)
    eventually(db, "SELECT sum(log_rows) = 0 FROM vdb_indexes")
    assert len(segments(db)) == 1
    long.execute("COMMIT")
    eventually(db, "SELECT count(*) = 2 FROM vdb_segments")


def test_an_old_snapshot_still_finds_a_deleted_highest_row(db, connect):
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("DELETE FROM items WHERE id > 40")
    db.execute("VACUUM items")
    db.execute(SEAL)
    add_rows(db, 5)
    assert column(old, "SELECT id FROM items WHERE id >= 50") == [50]
    nearest = "SELECT id FROM items WHERE id > 45 ORDER BY embedding <-> '[0,0,0]' LIMIT 20"
    assert sorted(column(old, nearest)) == list(range(46, 51))


def test_a_seal_under_an_old_snapshot_copies_the_present_grants(db, connect):
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute(f"{SEAL}; GRANT SELECT ON items_2 TO pg_monitor")
    add_rows(db, 5)
    old.execute(f"{SEAL}; COMMIT")
    assert value(db, "SELECT has_table_privilege('pg_monitor', 'items_3', 'SELECT')")


def test_a_key_drawn_before_a_seal_is_inserted_after_it(db):
    early = value(db, "SELECT nextval('items_id_seq')")
    add_rows(db, 5)
    db.execute(
        f"{SEAL}; INSERT INTO items (id) VALUES ({early}); INSERT INTO notes VALUES ({early})"
    )
    assert value(db, f"SELECT tableoid::regclass::text FROM items WHERE id = {early}") == "items_1"


@pytest.mark.parametrize(
    "ddl",
    ["ALTER TABLE items ADD extra int", "CREATE INDEX ON items (at)", "TRUNCATE items CASCADE"],
)
def test_ddl_that_meets_a_seal_reaches_the_new_segment(db, connect, ddl):
    gate = Gate(db, Point.CLOSED)
    with running(connect(), SEAL):
        gate.arrival()
        with running(connect(), ddl):
            wait_until(lambda: value(db, WAITING), "the DDL")
            gate.open()
    shape = """SELECT DISTINCT relnatts, (SELECT count(*) FROM pg_index WHERE indrelid = c.oid)
               FROM pg_class c WHERE relname IN ('items', 'items_1', 'items_2')"""
    assert len(segments(db)) == 2 and db.execute(shape).rowcount == 1


def test_a_seal_hides_no_conflict_of_serializable_transactions(db, connect):
    first, second = connect(), connect()
    second.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM tenants")
    first.execute("""BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM items;
                     INSERT INTO tenants VALUES (1); COMMIT""")
    db.execute(SEAL)
    with pytest.raises(psycopg.errors.SerializationFailure):
        add_rows(second, 1)
    second.execute("ROLLBACK; BEGIN ISOLATION LEVEL SERIALIZABLE")
    add_rows(second, 1)


def test_a_segment_that_is_too_busy_to_drop_holds_up_no_seal(db, connect):
    db.execute(f"{SEAL}; DELETE FROM items")
    db.execute("VACUUM items")
    add_rows(db, 10)
    connect().execute("BEGIN; LOCK ONLY items_1 IN ACCESS SHARE MODE")
    db.execute(f"SET lock_timeout = '2s'; {SEAL}")
    assert [state for state, _ in segments(db)] == ["sealed", "sealed", "growing"]


def test_two_seals_at_once_make_one_segment(db, connect):
    second = connect()
    with contextlib.ExitStack() as stack, held_at(Point.CLOSED, db, connect(), SEAL):
        stack.enter_context(running(second, SEAL))
    assert len(segments(db)) == 2


def test_a_worker_that_is_merging_gives_way(db):
    db.execute("SELECT vdb_create_collection('items', 1000000)")
    pipeline(db, QUICK)
    gate = Gate(db, Point.TRAINED)
    add_rows(db, 2000)
    gate.arrival()
    db.execute("RESET vdb.clock_rate")
    db.execute(SEAL)
    gate.open()
    eventually(db, "SELECT max(index_progress) = 1 AND count(*) = 2 FROM vdb_segments")


@pytest.mark.parametrize("enabled", ["ENABLE", "ENABLE ALWAYS"])
def test_ddl_audit_trigger_does_not_stop_sealing_or_dropping(db, enabled):
    db.execute(f"""
        CREATE TABLE ddl_log (query text NOT NULL); GRANT SELECT ON items_1 TO pg_monitor;
        CREATE POLICY everything ON items_1 USING (true);
        CREATE FUNCTION log_ddl() RETURNS event_trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO ddl_log VALUES (current_query()); END';
        CREATE EVENT TRIGGER log_ddl ON ddl_command_end EXECUTE FUNCTION log_ddl();
        CREATE EVENT TRIGGER log_drop ON sql_drop EXECUTE FUNCTION log_ddl();
        ALTER EVENT TRIGGER log_ddl {enabled}; {SEAL}""")
    pipeline(db, QUICK)
    add_rows(db, 100)
    eventually(db, "SELECT count(*) = 3 FROM vdb_segments")
    db.execute("DELETE FROM items_1")
    vacuum(db)
    eventually(db, "SELECT to_regclass('items_1') IS NULL")


def test_seal_failure_is_shown_until_a_seal_succeeds(db, connect):
    errors = "SELECT table_name::text, partition_name::text, operation FROM vdb_collection_errors"
    db.execute("INSERT INTO items (id) VALUES (1e15); CREATE ROLE unprivileged_reader LOGIN")
    pipeline(db, QUICK)
    add_rows(db, 100)
    eventually(db, "SELECT error ~ 'outlying key' AND hint > '' FROM vdb_collection_errors")
    assert db.execute(errors).fetchall() == [("items", "items_1", "seal")]
    assert column(connect("unprivileged_reader"), errors) == []
    db.execute("DELETE FROM items WHERE id = 1e15")
    vacuum(db)
    eventually(db, "SELECT count(*) = 2 FROM vdb_segments")
    assert column(db, errors) == []


def test_seal_and_drop_wait_for_a_long_reader_on_a_standby(new_cluster):
    primary = new_cluster({"wal_writer_delay": "10ms"})
    feedback = {"hot_standby_feedback": "on", "wal_receiver_status_interval": "1s"}
    with primary.connect() as db:
        collection(db, "segment_rows => 100", key="at")
        insert = """INSERT INTO items (at) SELECT now() - i * interval '1 us' - %s::interval
                    FROM generate_series(1, %s) i"""
        db.execute(insert, ["2 days", 10])
        db.execute(SEAL)
        with (
            primary.standby({**feedback, "max_standby_streaming_delay": "-1"}) as standby,
            standby.connect() as reader,
        ):
            standby.catch_up()

            # An idle READ COMMITTED transaction holds its locks, and normally no snapshot.
            assert value(reader, "SELECT count(*) FROM vdb_collection_errors") == 0
            reader.execute("BEGIN; SELECT count(*) FROM items")
            eventually(db, "SELECT backend_xmin IS NOT NULL FROM pg_stat_replication")
            db.execute("UPDATE vdb_collections SET ttl = '1 day'")
            pipeline(db, 5)
            db.execute(insert, ["0", 100])
            eventually(db, "SELECT count(*) = 2 FROM vdb_collection_errors WHERE error ~ 'standby'")
            eventually(db, "SELECT count(*) = 100 FROM items")

            # The feedback would pass a marker within this many rounds, if it ignored the reader.
            last_xid = value(db, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint")
            eventually(
                db, f"SELECT pg_snapshot_xmax(pg_current_snapshot()) > '{last_xid + 3}'::xid8"
            )
            standby.catch_up()
            assert value(reader, "SELECT count(*) FROM items") == 100
            assert segments(db, "partition_name::text") == [("items_1",), ("items_2",)]
            reader.execute("COMMIT")

            # Databases take turns in the worker slots, so the wait must survive a worker's exit.
            def is_done_despite_restarts():
                db.execute(
                    f"SELECT pg_terminate_backend(pid) FROM ({WORKERS}) w WHERE state = 'idle'"
                )
                return segments(db, "partition_name::text") == [("items_2",), ("items_3",)]

            wait_until(is_done_despite_restarts, "the seal and the drop")


def test_a_rollback_or_a_crash_leaves_the_segment_growing(new_cluster):
    cluster = new_cluster()
    with contextlib.closing(cluster.connect()) as db, contextlib.closing(cluster.connect()) as b:
        collection(db)
        add_rows(db, 50)
        db.execute(f"BEGIN; {SEAL}; ROLLBACK")
        gate = Gate(db, Point.CLOSED)
        with pytest.raises(psycopg.OperationalError), running(b, SEAL):
            gate.arrival()
            db.execute("SELECT pg_logical_emit_message(true, '', '')")  # flushes the WAL
            cluster.crash()
    with cluster.connect() as db:
        add_rows(db, 50)
        assert segments(db) == [("growing", "FROM (MINVALUE) TO (MAXVALUE)")]
        db.execute(f"{SEAL}; SELECT vdb_wait('items'), vdb_check('items')")
        assert segments(db, "rows") == [(100,), (0,)]
