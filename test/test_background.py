"""Background work beside the rest of the server: shared memory, buffers, locks and standbys."""

import time
from contextlib import ExitStack, closing, suppress

import numpy as np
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
    search_sql,
    settled,
    vacuum,
    value,
)

from tools.cluster import wait_until

BACKGROUND = {"vdb.background": "on"}
COMPACT = "SELECT vdb_compact('items')"
INDEX_SIZE = "SELECT pg_relation_size('items_vdb')"
INSERT_SINGLE_ROWS = """DO $$ BEGIN FOR i IN 1..{} LOOP
    EXECUTE 'INSERT INTO items VALUES ($1, $2)'
        USING -i, ARRAY(SELECT random() FROM generate_series(1, 8))::vector;
    END LOOP; END $$"""


def create_single_column_table(db, name, row_count=0):
    db.execute(f"""CREATE TABLE {name} (v vector(1)); CREATE INDEX ON {name} USING vdb (v);
                   INSERT INTO {name} SELECT ARRAY[i] FROM generate_series(1, {row_count}) i""")


def test_writes_succeed_after_the_lock_table_took_the_spare_shared_memory(new_cluster):
    cluster = new_cluster(BACKGROUND)
    with cluster.connect() as db:
        create(db, clustered(100, 8))
    cluster.restart()
    with cluster.connect() as db:
        with pytest.raises(psycopg.errors.OutOfMemory):
            db.execute("SELECT count(pg_advisory_xact_lock(i)) FROM generate_series(1, 1000000) i")
        append(db, clustered(6000, 8))
        db.execute("DELETE FROM items WHERE id < 50")
        vacuum(db)
        db.execute("REINDEX INDEX items_vdb")
        assert value(db, "SELECT rows FROM vdb_indexes") == 6050
        assert_sound(db)


def test_writes_succeed_when_the_queue_cannot_be_created(new_cluster):
    """The queue's segment is larger than the backend's file size limit, and the index is not."""
    cluster = new_cluster()
    with cluster.connect() as db:
        db.execute("""CREATE UNLOGGED TABLE items (id bigint, embedding vector(8));
                      CREATE INDEX items_vdb ON items USING vdb (embedding)""")
        cluster.limit(db, "fsize", 2**20)
        with db.transaction(force_rollback=True):
            db.execute("SET LOCAL vdb.background = on")
            append(db, clustered(100, 8))
            assert db.execute(
                "SELECT rows, queued FROM vdb_indexes JOIN vdb_stat_pipeline USING (index_name)"
            ).fetchone() == (100, False)
            cluster.limit(db, "fsize", 2**40)
        assert 'could not attach shared memory "vdb inbox' in cluster.read_log()
        db.execute("SET vdb.background = on")
        append(db, clustered(6000, 8))
        assert value(db, "SELECT indexed_rows > 4000 FROM vdb_indexes")
        assert_sound(db)


@pytest.mark.parametrize("query", [search_sql(np.ones(8)), "SELECT count(*) FROM items"])
def test_a_read_resumes_pending_merges_after_a_restart(new_cluster, query):
    cluster = new_cluster()
    with cluster.connect() as db:
        create(db, clustered(2000, 8), built=0)
    cluster.restart({**BACKGROUND, "vdb.clock_rate": QUICK})
    with cluster.connect() as observer, cluster.connect() as reader:
        gate = Gate(observer, Point.PUBLISHED)
        reader.execute(f"BEGIN; {query}; ROLLBACK")
        gate.arrival()
        assert value(observer, "SELECT indexed_rows FROM vdb_indexes") == 2000


def test_a_single_row_insert_runs_no_long_merge_while_the_workers_are_busy(new_cluster):
    cluster = new_cluster({**BACKGROUND, "max_worker_processes": 3})
    cluster.create_database("other")
    with cluster.connect() as db, cluster.connect("other") as other:
        gate = Gate(other, Point.PREPARED)
        create_single_column_table(other, "busy", 2000)
        gate.arrival()
        db.execute("""CREATE TABLE items (id bigint, embedding vector(8));
                      CREATE INDEX items_vdb ON items USING vdb_hnsw (embedding)""")
        db.execute(INSERT_SINGLE_ROWS.format(6000))
        assert value(db, "SELECT flat_rows > 4000 AND indexed_rows = 0 FROM vdb_indexes")
        gate.open()
        eventually(db, "SELECT indexed_rows > 4000 FROM vdb_indexes")


def test_a_single_row_insert_runs_no_long_merge_in_a_temporary_table(db):
    db.execute("""SET vdb.background = on;
                  CREATE TEMP TABLE items (id bigint, embedding vector(8));
                  CREATE INDEX items_vdb ON items USING vdb_hnsw (embedding)""")
    db.execute(INSERT_SINGLE_ROWS.format(6000))
    assert value(db, "SELECT flat_rows > 4000 AND indexed_rows = 0 FROM vdb_indexes")
    append(db, clustered(6000, 8))
    assert value(db, "SELECT indexed_rows > 8000 FROM vdb_indexes")


def test_a_backlog_delays_writers_and_a_merge_leaves_them_room(db, connect):
    pipeline(db, STOPPED)
    db.execute("""CREATE TABLE items (id bigint, embedding vector(8));
                  CREATE INDEX items_vdb ON items USING vdb_hnsw (embedding)""")
    received = Gate(db, Point.RECEIVED)
    db.execute("SET statement_timeout = '1s'")  # the writer leaves runs of 1,000 rows alone
    run_count = 0
    while run_count < 48:
        with suppress(psycopg.errors.QueryCanceled):
            append(db, clustered(1000, 8))
            db.execute("SELECT vdb_flush('items')")
            run_count = value(db, "SELECT runs FROM vdb_indexes")
    db.execute("RESET statement_timeout")

    writer = connect()
    delayed = f"""SELECT wait_event = 'Extension' FROM pg_stat_activity
                  WHERE pid = {writer.info.backend_pid}"""
    with suppress(psycopg.errors.QueryCanceled), running(writer, INSERT_SINGLE_ROWS.format(10**7)):
        eventually(db, delayed)
        writer.cancel()

    received.open()
    eventually(db, "SELECT count(*) > 0 FROM vdb_tasks WHERE kind <> 'join'")
    assert value(db, "SELECT max(runs) <= 36 FROM vdb_tasks")


def count_buffers(db, relation):
    query = "SELECT count(*) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode(%s)"
    return value(db, query + " AND relforknumber = 0", [relation])


def count_pages(db, relation):
    return value(db, "SELECT pg_relation_size(%s) / 8192", [relation])


def test_builds_merges_and_vacuum_keep_the_pages_of_other_tables(new_cluster):
    """The TOAST table and the index are each several times larger than shared_buffers."""
    cluster = new_cluster()
    cluster.restart({"shared_buffers": "8MB"})
    with cluster.connect() as db:
        db.execute("""CREATE EXTENSION pg_buffercache; CREATE EXTENSION pg_prewarm;
            CREATE TABLE hot AS SELECT repeat('x', 500) FROM generate_series(1, 3000);
            CREATE TABLE items (id bigint, embedding vector(4000))""")
        append(db, clustered(3000, 4000))
        for statement in (
            "CREATE INDEX items_vdb ON items USING vdb (embedding)",
            "VACUUM (INDEX_CLEANUP on, PROCESS_TOAST off) items",
            COMPACT,
        ):
            db.execute("DELETE FROM items WHERE id % 3 = 0" if "VACUUM" in statement else "")
            db.execute("SELECT pg_prewarm('hot') FROM generate_series(1, 5)")
            db.execute(statement)
            assert count_buffers(db, "hot") >= 0.9 * count_pages(db, "hot"), statement
        db.execute("SELECT vdb_check('items')")


def test_a_build_that_fits_in_free_buffers_stays_cached(new_cluster):
    cluster = new_cluster()
    cluster.restart({"shared_buffers": "32MB"})
    with cluster.connect() as db:
        db.execute("CREATE EXTENSION pg_buffercache")
        create(db, clustered(3000, 1000))
        cluster.restart()
    with cluster.connect() as db:
        db.execute("REINDEX INDEX items_vdb")
        assert count_buffers(db, "items_vdb") == count_pages(db, "items_vdb") > 4096 / 8


def test_a_build_reads_compressed_toast_values(db):
    db.execute("""CREATE TABLE items (id bigint, embedding vector(4000));
                  ALTER TABLE items ALTER embedding SET STORAGE extended""")
    vectors = clustered(50, 4000)
    vectors[::2, :2500] = 0
    append(db, vectors)
    compressed = "SELECT count(pg_column_compression(embedding)) FROM items"
    assert value(db, compressed) == 25
    db.execute("CREATE INDEX items_vdb ON items USING vdb (embedding)")
    assert_sound(db)


def test_a_foreground_merge_obeys_vacuum_cost_delay(db, connect):
    create(db, clustered(3000, 8), built=0)
    other = connect()
    other.execute("SET vacuum_cost_delay = 100; SET vacuum_cost_limit = 1")
    sleeping = f"""SELECT wait_event = 'VacuumDelay' FROM pg_stat_activity
                   WHERE pid = {other.info.backend_pid}"""
    with suppress(psycopg.errors.QueryCanceled), running(other, COMPACT):
        eventually(db, sleeping)
        other.cancel()
    assert_sound(db)


def test_a_worker_obeys_the_autovacuum_cost_delay(new_cluster):
    settings = {"autovacuum_vacuum_cost_delay": 100, "autovacuum_vacuum_cost_limit": 1}
    with new_cluster({**BACKGROUND, **settings}).connect() as db:
        create(db, clustered(0, 256))
        append(db, clustered(5000, 256))
        eventually(db, f"SELECT bool_or(wait_event = 'VacuumDelay') FROM ({WORKERS}) w")
        db.execute("SELECT vdb_wait('items')")
        assert_sound(db)


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT pg_create_logical_replication_slot('idle', 'pgoutput')",
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT",
        "BEGIN; SELECT pg_current_xact_id()",
    ],
)
def test_another_database_does_not_stop_page_reuse(new_cluster, statement):
    cluster = new_cluster({"wal_level": "logical"})
    with cluster.connect() as db, closing(cluster.connect("template1")) as other:
        create(db, clustered(2000, 8))
        other.execute(statement)
        sizes = []
        for seed in range(8):
            append(db, clustered(1, 8, seed))
            db.execute("VACUUM (INDEX_CLEANUP on) items")
            db.execute(COMPACT)
            sizes.append(value(db, INDEX_SIZE))
        assert sizes[-1] == sizes[3]
        assert_sound(db)


def test_a_cursor_on_a_temporary_table_keeps_its_pages(db):
    db.execute("CREATE TEMP TABLE items (id bigint, embedding vector(8))")
    append(db, clustered(3000, 8))
    db.execute("CREATE INDEX items_vdb ON items USING vdb (embedding); SET enable_seqscan = off")
    with db.transaction():
        db.execute(f"DECLARE c NO SCROLL CURSOR FOR {search_sql(np.ones(8), k='ALL')}")
        ids = column(db, "FETCH 1 c")
        for seed in range(3):
            append(db, clustered(1500, 8, seed))
            db.execute(COMPACT)
        assert sorted(ids + column(db, "FETCH ALL c")) == list(range(3000))


def test_a_worker_looks_only_at_indexes_that_have_work(db):
    for number in range(110):
        create_single_column_table(db, f"active_{number}")
    create_single_column_table(db, "idle")
    pipeline(db, QUICK)
    settled(db)
    gate = Gate(db, Point.RECEIVED)
    db.execute(";".join(f"INSERT INTO active_{number} VALUES ('[1]')" for number in range(110)))
    gate.arrival()
    queued = "SELECT table_name::text FROM vdb_stat_pipeline WHERE NOT queued"
    assert column(db, queued) == ["idle"]
    gate.open()
    eventually(db, "SELECT sum(flat_rows) = 110 FROM vdb_indexes")


def test_every_database_is_served_by_one_worker_slot(new_cluster):
    cluster = new_cluster({**BACKGROUND, "max_worker_processes": 3, "vdb.clock_rate": QUICK})
    with ExitStack() as stack:
        connections = []
        for number in range(5):
            cluster.create_database(f"d{number}")
            connections.append(stack.enter_context(cluster.connect(f"d{number}")))
        for db in connections:
            create_single_column_table(db, "items", 1500)
        for db in connections:
            eventually(db, "SELECT indexed_rows = 1500 FROM vdb_indexes")


def test_a_worker_that_cannot_connect_backs_off(new_cluster):
    cluster = new_cluster()
    cluster.create_database("closed")
    with cluster.connect() as admin, cluster.connect("closed") as db:
        create_single_column_table(db, "items")
        admin.execute("ALTER DATABASE closed ALLOW_CONNECTIONS false")
        db.execute("SET vdb.background = on; SET vdb.clock_rate = 1000")
        start_time = time.monotonic()

        def count_failures():
            return cluster.read_log().count("is not currently accepting connections")

        def insert_until_second_failure():
            db.execute("INSERT INTO items VALUES ('[1]')")
            return count_failures() >= 2

        wait_until(insert_until_second_failure, "a retry")
        failure_count, seconds = count_failures(), time.monotonic() - start_time
        assert failure_count <= 1 + sum(seconds > retry_time for retry_time in (1, 5, 21, 85))
        admin.execute("ALTER DATABASE closed ALLOW_CONNECTIONS true")
        eventually(db, f"SELECT EXISTS ({WORKERS})")


def test_a_failed_flush_is_retried_with_no_further_write(new_cluster):
    cluster = new_cluster()
    with cluster.connect() as db:
        pipeline(db, QUICK)
        create(db, clustered(0, 8))
        settled(db)
        gate = Gate(db, Point.RECEIVED)
        append(db, clustered(2000, 8))
        gate.arrival()
        path = cluster.data / value(db, "SELECT pg_relation_filepath('items_vdb')")
        path.chmod(0)
        gate.open()
        wait_until(lambda: cluster.read_log().count("ERROR:  could not open file") >= 2, "a retry")
        path.chmod(0o600)
        eventually(db, "SELECT indexed_rows = 2000 FROM vdb_indexes")


def test_a_merge_lets_vacuum_truncate_the_table(db):
    pipeline(db, QUICK)
    gate = Gate(db, Point.PREPARED)
    with db.transaction():
        create(db, clustered(3000, 8), built=0)
    worker_pid = gate.arrival()
    db.execute("DELETE FROM items WHERE id >= 50")
    vacuum(db)
    assert count_pages(db, "items") == 1
    db.execute("BEGIN; LOCK items NOWAIT; COMMIT")
    assert gate.held() == [worker_pid]
    gate.open()
    settled(db)
    assert_sound(db)
