"""The index builder: tasks, their states, failures, and giving way."""

import os
import signal
from contextlib import closing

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
    held_at,
    pipeline,
    recall,
    running,
    search_sql,
    settled,
    vacuum,
    value,
)

from tools.cluster import wait_until

TASK = "SELECT state, phase, attempts, pid FROM vdb_tasks ORDER BY task LIMIT 1"
PHASES = [
    (Point.PLANNED, "Init", None),
    (Point.PREPARED, "InProgress", "Prepare"),
    (Point.TRAINED, "InProgress", "BuildIndex"),
    (Point.BUILT, "InProgress", "SaveIndexFiles"),
    (Point.PUBLISHED, "Done", None),
]


def begin_task(db, point, rate=STOPPED):
    """A worker is held at a point of indexing 3,000 flushed rows. Returns the gate and its pid."""
    pipeline(db, STOPPED)
    create(db, clustered(3000, 8), built=0)
    pipeline(db, rate)
    db.execute(f"SELECT pg_terminate_backend(pid, 60000) FROM ({WORKERS}) w")
    gate = Gate(db, point)
    db.execute("SELECT vdb_flush('items')")
    return gate, gate.arrival()


def test_the_states_and_phases_of_a_task(db):
    gates = [Gate(db, point) for point, _, _ in PHASES[1:]]
    first, pid = begin_task(db, Point.PLANNED)
    for gate, (_, state, phase) in zip([first, *gates], PHASES, strict=True):
        assert gate.arrival() == pid
        expected = (state, phase, state != "Init", pid if state == "InProgress" else None)
        assert db.execute(TASK).fetchone() == expected

        # Searches use the old run until the new one is published.
        rows = db.execute("SELECT flat_rows, indexed_rows FROM vdb_indexes").fetchone()
        assert rows == ((0, 3000) if state == "Done" else (3000, 0))
        assert_sound(db)
        gate.open()
    done = "SELECT kind, runs, rows, bytes_written > 0, error FROM vdb_tasks"
    assert db.execute(done).fetchall() == [("index", 1, 3000, True, None)]
    versions = "SELECT format_version, faiss_version ~ '^1\\.\\d+\\.\\d+$' FROM vdb_runs"
    assert db.execute(versions).fetchall() == [(1, True)]


def assert_finished(db, attempts):
    settled(db)
    assert db.execute(TASK).fetchone() == ("Done", None, attempts, None)
    in_runs = value(db, "SELECT sum(bytes) FROM vdb_runs")
    assert value(db, "SELECT bytes - retired_bytes FROM vdb_indexes") == in_runs + 2 * 8192
    assert_sound(db)


@pytest.mark.parametrize("point", [point for point, _, _ in PHASES])
def test_a_worker_terminated_in_each_phase(db, point):
    gate, pid = begin_task(db, point, rate=10)
    received = Gate(db, Point.RECEIVED)
    assert value(db, "SELECT pg_terminate_backend(%s, 60000)", [pid])
    assert received.arrival() != pid
    gate.open()
    received.open()
    assert_finished(db, attempts=1)


@pytest.mark.parametrize(("point", "state", "phase"), PHASES)
def test_a_worker_killed_in_each_phase(new_cluster, point, state, phase):
    cluster = new_cluster()
    with closing(cluster.connect()) as db:
        _, pid = begin_task(db, point, rate=10)
        db.execute("SELECT pg_logical_emit_message(true, '', '')")  # flushes the WAL
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: "ready to accept" in cluster.read_log().partition("signal 9")[2], "recovery")
    with cluster.connect() as db:
        if state == "InProgress":
            assert db.execute(TASK).fetchone() == ("Retry", phase, 1, None)
            assert "process ended" in value(db, "SELECT error FROM vdb_tasks")
        assert_sound(db)
        db.execute("INSERT INTO items VALUES (-1, NULL)")  # the next write calls a worker
        eventually(db, "SELECT state = 'Done' FROM vdb_tasks")
        assert_finished(db, attempts=1 + (state == "InProgress"))


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE items",
        "DROP INDEX items_vdb",
        "DROP INDEX CONCURRENTLY items_vdb",
        "TRUNCATE items",
        "ALTER TABLE items ADD COLUMN note text",
        "ALTER INDEX items_vdb SET TABLESPACE elsewhere",
        "VACUUM FULL items",
    ],
)
def test_a_build_gives_way_to_ddl(db, statement):
    db.execute("SET allow_in_place_tablespaces = on")
    if "TABLESPACE" in statement:
        db.execute("CREATE TABLESPACE elsewhere LOCATION ''")
    gate, _ = begin_task(db, Point.BUILT, rate=10)
    db.execute(statement)  # the gate is still shut, so only giving way lets this return
    gate.open()
    settled(db)
    if "DROP" in statement:
        assert value(db, "SELECT count(*) FROM vdb_tasks") == 0
        return
    rows = value(db, "SELECT count(*) FROM items")
    assert value(db, "SELECT indexed_rows FROM vdb_indexes") == rows
    assert column(db, "SELECT attempts FROM vdb_tasks") == ([1] if "ALTER" in statement else [])
    assert_sound(db)


def test_a_long_merge_blocks_no_read_write_flush_vacuum_or_view(db):
    gate, _ = begin_task(db, Point.BUILT)
    append(db, clustered(10_000, 8, 1))
    db.execute("SELECT vdb_flush('items'); DELETE FROM items WHERE id % 2 = 0")
    vacuum(db)
    assert value(db, "SELECT (rows, dead_rows) = (6500, 6500) FROM vdb_indexes")
    assert_sound(db)
    gate.open()
    db.execute("SELECT vdb_wait('items')")
    append(db, clustered(7000, 8, 2))
    assert_sound(db)


def test_a_second_worker_indexes_what_arrives_during_a_long_merge(db):
    gate, _ = begin_task(db, Point.BUILT)
    append(db, clustered(45_000, 8, 1))
    wait_until(lambda: len(gate.held()) == 2, "a second worker")
    assert column(db, "SELECT state FROM vdb_tasks") == ["InProgress"] * 2


def test_a_build_reads_the_runs_and_not_the_table(db):
    create(db, clustered(3000, 8), built=0)
    reads = "SELECT pg_stat_get_xact_blocks_fetched('items'::regclass)"
    with db.transaction():
        before = value(db, reads)
        db.execute("SELECT vdb_wait('items')")
        assert value(db, reads) == before
    assert value(db, "SELECT indexed_rows FROM vdb_indexes") == 3000


@pytest.fixture
def broken(new_cluster):
    """A server in which no run can be trained, and a way to mend it."""
    cluster = new_cluster({"vdb.background": "on"})
    libraries = cluster.directory.glob("stage/**/vdb_faiss*.so")
    hidden = [library.rename(library.with_suffix(".hidden")) for library in list(libraries)]
    with cluster.connect() as db:
        yield db, lambda: [library.rename(library.with_suffix(".so")) for library in hidden]


def test_a_failed_attempt_backs_off(broken):
    db, _ = broken
    pipeline(db, STOPPED)
    create(db, clustered(5000, 8), built=0)
    eventually(db, "SELECT state = 'Retry' FROM vdb_tasks")
    delays = []
    for attempts in (1, 2, 3):
        assert db.execute(TASK).fetchone() == ("Retry", "BuildIndex", attempts, None)
        delays.append(value(db, "SELECT retry_at - updated FROM vdb_tasks ORDER BY task LIMIT 1"))
        with pytest.raises(psycopg.errors.UndefinedFile, match="could not merge runs"):
            db.execute("SELECT vdb_wait('items')")
    assert delays[2] == 4 * delays[1] == 16 * delays[0]


def test_a_build_that_always_fails_stops_at_the_cap_and_can_be_retried(broken):
    db, mend = broken
    pipeline(db, QUICK)
    create(db, clustered(2000, 8), built=0)
    db.execute("CREATE TABLE small (v vector(1)); CREATE INDEX ON small USING vdb (v)")
    eventually(db, "SELECT state = 'Failed' FROM vdb_tasks")
    db.execute("INSERT INTO small VALUES ('[1]')")
    settled(db)  # the other index has been flushed, and the workers have given up and gone
    assert value(db, "SELECT attempts = 5 AND error ~ 'could not load library' FROM vdb_tasks")
    assert_sound(db)

    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    db.execute("SELECT vdb_wait('items')")
    assert len(warnings) == 1 and "has failed" in warnings[0]

    mend()
    db.execute("SELECT vdb_retry('items')")
    eventually(db, "SELECT sum(indexed_rows) = 2000 FROM vdb_indexes")
    assert column(db, "SELECT state FROM vdb_tasks") == ["Done"]


@pytest.mark.parametrize("background", ["on", "off"])
def test_writes_go_on_while_every_build_fails(broken, background):
    db, _ = broken
    db.execute(f"SET vdb.background = {background}")
    create(db, clustered(0, 8))
    for seed in range(150):
        append(db, clustered(1100, 8, seed))
        db.execute("SELECT vdb_flush('items')")

        # A writer with a timeout could never get past a larger one.
        assert set(column(db, "SELECT runs FROM vdb_tasks WHERE kind = 'join'")) <= {2}
    assert value(db, "SELECT runs <= 48 AND flat_rows = 165000 FROM vdb_indexes")
    assert_sound(db)


def test_small_runs_are_merged_by_size(db):
    create(db, clustered(20_000, 8))
    first = value(db, "SELECT run FROM vdb_runs")
    for seed in range(40):
        append(db, clustered(50, 8, seed))
        db.execute("SELECT vdb_flush('items')")
    runs = column(db, "SELECT run FROM vdb_runs")
    assert runs[0] == first and len(runs) <= 5


def test_lists_follow_data_that_drifts(db):
    pipeline(db, 1)
    vectors = clustered(40_000, 24, spread=1.5)
    vectors = vectors[vectors[:, 0].argsort()]
    create(db, vectors, built=0)
    db.execute("SELECT vdb_wait('items')")
    assert value(db, "SELECT max(rows) >= 35000 AND count(*) <= 3 FROM vdb_runs")
    assert recall(db, vectors, clustered(150, 24, 1, spread=1.5)) >= 0.94


def test_compacting_waits_for_a_running_task(db, connect):
    gate, _ = begin_task(db, Point.BUILT)
    append(db, clustered(100, 8, 1))
    with running(connect(), "SELECT vdb_compact('items')"):
        eventually(db, "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted")
        assert len(column(db, search_sql(clustered(1, 8)[0]))) == 10
        gate.open()
    assert db.execute("SELECT state, rows FROM vdb_runs").fetchall() == [("indexed", 3100)]


def test_waiting_ends_though_inserts_go_on(db, connect):
    create(db, clustered(2000, 8), built=0)
    with held_at(Point.BUILT, db, connect(), "SELECT vdb_wait('items')"):
        append(db, clustered(2000, 8, 1))
        db.execute("SELECT vdb_flush('items')")
    assert value(db, "SELECT (indexed_rows, flat_rows) = (2000, 2000) FROM vdb_indexes")
