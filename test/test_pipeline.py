"""The flush flow and the ddNode filter, as background workers run them."""

import time
from contextlib import suppress

import psycopg
import pytest
from support import (
    QUICK,
    STOPPED,
    WORKERS,
    Gate,
    Point,
    append,
    assert_sound,
    clustered,
    column,
    create,
    eventually,
    pipeline,
    running,
    settled,
    vacuum,
    value,
)

from tools.cluster import pg_major, wait_until

STATS = "SELECT {} FROM vdb_stat_pipeline"


def flushes(db):
    reasons = "size_flushes, idle_flushes, age_flushes, manual_flushes"
    return db.execute(STATS.format(reasons)).fetchone()


def logged(cluster, text):
    offset = cluster.log.stat().st_size
    return lambda: wait_until(lambda: text in cluster.read_log(offset), text)


def test_a_full_log_is_flushed_and_a_worker_indexes_it(db):
    pipeline(db, STOPPED)
    create(db, clustered(5000, 8), built=0)
    eventually(db, "SELECT indexed_rows > 0 FROM vdb_indexes")
    assert flushes(db) == (1, 0, 0, 0)
    rows = "SELECT indexed_rows + log_rows, flat_rows FROM vdb_indexes"
    assert db.execute(rows).fetchone() == (5000, 0)
    assert_sound(db)


@pytest.mark.parametrize(("rows", "state"), [(1023, "flat"), (1024, "indexed")])
def test_an_idle_log_is_flushed_and_built_if_it_is_large_enough(db, rows, state):
    pipeline(db, QUICK / 5)
    create(db, clustered(rows, 8), built=0)
    settled(db)
    assert flushes(db) == (0, 1, 0, 0)
    assert column(db, "SELECT state FROM vdb_runs") == [state]
    assert value(db, "SELECT count(*) FROM vdb_tasks") == (state == "indexed")


def test_a_log_that_is_never_idle_is_flushed_by_age(db):
    pipeline(db, QUICK / 2)
    create(db, clustered(0, 8))

    def trickle():
        append(db, clustered(1, 8))
        return flushes(db)[2]

    wait_until(trickle, "a flush by age")
    assert_sound(db)


def test_a_manual_flush_and_the_counters(db):
    pipeline(db, STOPPED)
    create(db, clustered(500, 8), built=100)
    lag = "rows_built, rows_inserted, rows_flushed, lag_rows, lag > '0', inserts_per_second > 0"
    assert db.execute(STATS.format(lag)).fetchone() == (100, 400, 0, 400, True, True)
    db.execute("SELECT vdb_flush('items'), vdb_flush('items')")
    assert db.execute(STATS.format(lag)).fetchone() == (100, 400, 400, 0, False, True)
    assert flushes(db) == (0, 0, 0, 1)
    assert value(db, STATS.format("bytes_flushed")) > 400 * 2 * 8
    eventually(db, STATS.format("messages > 0"))
    assert value(db, STATS.format("queued"))  # until the writers count as idle


def test_deletes_pass_the_checkpoint_and_a_fifth_dead_is_rewritten(db):
    pipeline(db, QUICK)
    create(db, clustered(5000, 8))
    settled(db)
    db.execute("DELETE FROM items WHERE id < 999")
    vacuum(db)
    settled(db)
    assert value(db, "SELECT dead_rows FROM vdb_indexes") == 999
    db.execute("DELETE FROM items WHERE id = 4000")
    vacuum(db)
    eventually(db, "SELECT kind = 'purge' AND state = 'Done' FROM vdb_tasks")
    deletes = "rows_deleted, rows_discarded + dead_rows, deletes_per_second > 0"
    joined = STATS.format(deletes) + " JOIN vdb_indexes USING (index_name)"
    assert db.execute(joined).fetchone() == (1000, 1000, True)
    assert value(db, "SELECT dead_rows FROM vdb_indexes") <= 1
    assert_sound(db)


@pytest.fixture
def received(db):
    """A worker holds a message about 2,000 inserts, and has yet to look at the index."""
    pipeline(db, QUICK / 10)
    create(db, clustered(0, 8))
    settled(db)
    gate = Gate(db, Point.RECEIVED)
    append(db, clustered(2000, 8))
    gate.arrival()
    db.execute("SET vdb.background = off")  # so that no further message joins it
    return gate


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("DROP INDEX items_vdb", "it was dropped"),
        ("DROP TABLE items", "it was dropped"),
        ("TRUNCATE items", "its file was replaced"),
        ("REINDEX INDEX items_vdb", "its file was replaced"),
        ("SELECT vdb_flush('items')", "it is at or before the checkpoint"),
    ],
)
def test_stale_messages_are_discarded(db, cluster, received, statement, reason):
    discarded = logged(cluster, reason)
    db.execute(statement)
    received.open()
    discarded()
    if "DROP" not in statement:
        eventually(db, STATS.format("messages_discarded = 1"))
        assert flushes(db)[1] == 0
        assert_sound(db)


def test_a_dropped_partition_stops_no_other(db, cluster):
    pipeline(db, QUICK / 10)
    db.execute("""CREATE TABLE items (id bigint, embedding vector(8)) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (2000);
        CREATE TABLE high PARTITION OF items DEFAULT;
        CREATE INDEX ON items USING vdb (embedding)""")
    gate, discarded = Gate(db, Point.RECEIVED), logged(cluster, "it was dropped")
    append(db, clustered(4000, 8))
    gate.arrival()
    db.execute("DROP TABLE low")
    gate.open()
    discarded()
    eventually(db, "SELECT indexed_rows = 2000 FROM vdb_indexes")


def test_a_locked_table_is_looked_at_later(db, connect, received):
    locker = connect()
    with locker.transaction():
        locker.execute("LOCK items")
        received.open()
        eventually(db, f"SELECT bool_and(state = 'idle') FROM ({WORKERS}) w")
        assert value(db, "SELECT count(*) FROM pg_locks WHERE NOT granted") == 0
    eventually(db, "SELECT indexed_rows = 2000 FROM vdb_indexes")


def test_each_database_gets_its_own_worker(db, cluster, received):
    name = db.info.dbname
    cluster.create_database("other")
    with cluster.connect("other") as other:
        pipeline(other, QUICK)
        create(other, clustered(1500, 8), built=0)
        eventually(other, "SELECT indexed_rows = 1500 FROM vdb_indexes")
    assert value(db, "SELECT log_rows FROM vdb_indexes") == 2000
    assert column(db, f"SELECT datname FROM ({WORKERS}) w") == [name]
    cluster.drop_database("other")


def test_a_flush_killed_before_the_checkpoint_is_replayed_exactly_once(db, received):
    written = Gate(db, Point.RUN_WRITTEN)
    received.open()
    first = written.arrival()
    append(db, clustered(50, 8, 1))  # a flush blocks no write
    db.execute("SELECT pg_terminate_backend(%s, 60000)", [first])
    assert value(db, STATS.format("rows_flushed")) == 0
    written.open()
    settled(db)
    assert db.execute(STATS.format("rows_inserted, rows_flushed")).fetchone() == (2050, 2050)
    assert_sound(db)


def test_a_clean_shutdown_ends_the_flow_and_the_launcher_resumes_it(new_cluster):
    cluster = new_cluster({"vdb.background": "on"})
    db = cluster.connect()
    gate = Gate(db, Point.TRAINED)
    create(db, clustered(6000, 8), built=0)
    gate.arrival()
    cluster.restart({"shared_preload_libraries": "vdb"})
    db.close()
    assert "was not properly shut down" not in cluster.read_log()
    with cluster.connect() as db:
        eventually(db, "SELECT indexed_rows = 6000 FROM vdb_indexes")
        assert value(db, "SELECT max(attempts) FROM vdb_tasks") == 1
        assert_sound(db)


def test_the_launcher_finds_work_whose_notice_was_lost(new_cluster):
    settings = {"vdb.background": "on", "vdb.clock_rate": QUICK, "shared_preload_libraries": "vdb"}
    cluster = new_cluster(settings)
    names = [f"d{i}" for i in range(4)]  # more than there are workers
    for name in names:
        cluster.create_database(name)
        with cluster.connect(name) as db:
            db.execute("SET vdb.background = off")
            with db.transaction():  # a flush during the COPY could leave a small flat run
                create(db, clustered(2000, 8), built=0)
    for name in names:
        with cluster.connect(name) as db:
            eventually(db, "SELECT indexed_rows = 2000 FROM vdb_indexes")


def test_more_indexes_than_the_inbox_has_entries(new_cluster):
    """These settings leave the queue room for 200 indexes."""
    autovacuum_slots = "autovacuum_worker_slots" if pg_major() >= 18 else "autovacuum_max_workers"
    processes = {"max_connections": 5, "max_worker_processes": 3, "max_wal_senders": 0}
    cluster = new_cluster()
    cluster.restart({**processes, autovacuum_slots: 1, "max_locks_per_transaction": 10})
    with cluster.connect() as db:
        pipeline(db, QUICK)
        gate = Gate(db, Point.RECEIVED)
        for i in range(260):
            db.execute(f"""CREATE TABLE t{i} (v vector(1)); CREATE INDEX ON t{i} USING vdb (v);
                           INSERT INTO t{i} VALUES ('[1]')""")
        gate.open()
        eventually(db, "SELECT sum(flat_rows) = 260 FROM vdb_indexes")
        settled(db)


def test_workers_leave_slots_for_parallel_queries(db):
    pipeline(db, QUICK)
    gate = Gate(db, Point.PREPARED)
    for i in range(5):
        db.execute(f"""CREATE TABLE t{i} (v vector(1)); CREATE INDEX ON t{i} USING vdb (v);
                       INSERT INTO t{i} SELECT ARRAY[i] FROM generate_series(1, 5000) i""")
    wait_until(lambda: len(gate.held()) == 2, "two workers")
    db.execute("SELECT vdb_flush('t4')")
    assert value(db, f"SELECT count(*) FROM ({WORKERS}) w") == 2
    gate.open()
    eventually(db, "SELECT sum(indexed_rows + flat_rows) = 25000 FROM vdb_indexes")


@pytest.mark.parametrize(
    "settings", [{"vdb.background": "off"}, {"vdb.background": "on", "max_worker_processes": 0}]
)
def test_without_workers_the_writer_merges(new_cluster, settings):
    with new_cluster(settings).connect() as db:
        create(db, clustered(60_000, 8), built=0)
        runs, flat, log = db.execute("SELECT runs, flat_rows, log_rows FROM vdb_indexes").fetchone()
        assert runs <= 4 and flat == 0 and log < 6000
        assert_sound(db)


def test_an_uncommitted_index_is_tended_by_its_writer_and_then_by_a_worker(db):
    pipeline(db, QUICK)
    with db.transaction():
        create(db, clustered(12_000, 8), built=0)
        assert value(db, "SELECT indexed_rows > 8000 AND log_rows > 0 FROM vdb_indexes")
    eventually(db, "SELECT log_rows = 0 FROM vdb_indexes")


@pytest.mark.parametrize("scope", ["statement", "transaction"][: 1 + (pg_major() >= 17)])
def test_a_writer_with_a_timeout_takes_only_small_merges(new_cluster, scope):
    with new_cluster().connect() as db:
        create(db, clustered(0, 8))
        db.execute(f"SET {scope}_timeout = '1s'")
        for seed in range(15):
            append(db, clustered(4000, 8, seed))
        assert 4096 < value(db, "SELECT max(rows) FROM vdb_runs") < 20_000


@pytest.mark.parametrize("command", ["DROP DATABASE busy", "CREATE DATABASE copy TEMPLATE busy"])
def test_a_worker_gives_way_to_commands_on_its_database(new_cluster, command):
    cluster = new_cluster({"vdb.background": "on", "vdb.clock_rate": STOPPED})
    cluster.create_database("busy")
    with cluster.connect() as admin:
        with cluster.connect("busy") as db:
            create(db, clustered(0, 8))
            append(db, clustered(60_000, 8))
        workers = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'vdb worker'"
        assert value(admin, workers) > 0
        admin.execute(command)
        if "DROP" in command:
            eventually(admin, f"SELECT ({workers}) = 0")
            return
    for name in ("busy", "copy"):
        with cluster.connect(name) as db:
            assert_sound(db)


def test_work_resumes_after_the_index_has_moved(db, received):
    db.execute("SET allow_in_place_tablespaces = on")
    db.execute("CREATE TABLESPACE moved LOCATION ''")
    db.execute("ALTER INDEX items_vdb SET TABLESPACE moved")
    received.open()
    eventually(db, "SELECT indexed_rows = 2000 FROM vdb_indexes")


def test_waiting_stops_a_merge_that_it_would_repeat(db, connect):
    pipeline(db, STOPPED)
    create(db, clustered(0, 8))
    gate = Gate(db, Point.TRAINED)
    append(db, clustered(2000, 8))
    db.execute("SELECT vdb_flush('items')")
    gate.arrival()
    append(db, clustered(1000, 8, 1))
    other = connect()
    other.execute("SET statement_timeout = 0")
    with running(other, "SELECT vdb_wait('items')"):
        eventually(db, "SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'tuple' AND NOT granted")
        time.sleep(0.15)  # for the worker's next look at the locks to be due
        gate.open()
    assert column(db, "SELECT rows FROM vdb_tasks") == [3000]
    assert_sound(db)


@pytest.mark.parametrize("ending", ["finishes", "is cancelled"])
def test_workers_take_over_from_a_foreground_task(db, connect, ending):
    pipeline(db, QUICK)
    db.execute("SET vdb.background = off")
    create(db, clustered(3000, 8), built=2000)
    other, gate = connect(), Gate(db, Point.BUILT)
    with suppress(psycopg.errors.QueryCanceled), running(other, "SELECT vdb_wait('items')"):
        gate.arrival()
        if ending == "is cancelled":
            other.cancel()
        else:
            db.execute("SET vdb.background = on")
            append(db, clustered(9000, 8, 1))
            eventually(db, "SELECT log_rows = 0 FROM vdb_indexes")
            gate.open()
    gate.open()
    eventually(db, "SELECT indexed_rows = rows FROM vdb_indexes")


def test_a_lasting_worker_reuses_the_pages_that_it_retires(db):
    pipeline(db, STOPPED)
    create(db, clustered(0, 8))
    for seed in range(40):
        append(db, clustered(1100, 8, seed))
        db.execute("SELECT vdb_flush('items')")
        eventually(db, "SELECT flat_rows = 0 FROM vdb_indexes")
    assert value(db, "SELECT bytes FROM vdb_indexes") < 2 * value(
        db, "SELECT sum(bytes) FROM vdb_runs"
    )


def test_a_worker_does_not_wait_for_a_synchronous_standby(new_cluster):
    cluster = new_cluster({"vdb.background": "on"})
    cluster.restart({"synchronous_standby_names": "absent"})
    with cluster.connect() as db:
        db.execute("SET synchronous_commit = local")
        create(db, clustered(6000, 8), built=0)
        settled(db)


def test_vdb_wait_can_be_cancelled(db, connect):
    pipeline(db, STOPPED)
    gate, waiter = Gate(db, Point.BUILT), connect()
    create(db, clustered(5000, 8), built=0)
    gate.arrival()
    with pytest.raises(psycopg.errors.QueryCanceled), running(waiter, "SELECT vdb_wait('items')"):
        eventually(db, "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted")
        waiter.cancel()
