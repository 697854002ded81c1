"""Crashes, standbys and damage."""

import contextlib
import os
import signal

import numpy as np
import psycopg
import pytest
from support import (
    Gate,
    Point,
    append,
    assert_sound,
    clustered,
    column,
    create,
    running,
    search_sql,
    value,
)

from tools.cluster import wait_until

pytestmark = pytest.mark.usefixtures("method")

COMPACT = "SELECT vdb_compact('items')"
CHECKED = {"wal_consistency_checking": "generic"}


def churn(db, seed, dim=8, rows=5000):
    append(db, clustered(rows, dim, seed))
    db.execute("INSERT INTO items SELECT max(id) + 1, NULL FROM items")
    db.execute(f"DELETE FROM items WHERE id % 4 = {seed % 4}")
    db.execute("VACUUM items")


def owned_bytes(db):
    """What is neither retired nor part of a run, apart from the metapage and one map page."""
    in_runs = value(db, "SELECT sum(bytes) FROM vdb_runs")
    return value(db, "SELECT bytes - retired_bytes FROM vdb_indexes") - in_runs - 2 * 8192


def test_a_crash_at_each_point_of_a_flush_and_a_merge(new_cluster):
    cluster = new_cluster()
    with cluster.connect() as db:
        create(db, clustered(3000, 8))
    points = [Point.RUN_WRITTEN, Point.PLANNED, Point.PREPARED, Point.BUILT, Point.PUBLISHED]
    for seed, point in enumerate(points):
        with (
            contextlib.closing(cluster.connect()) as db,
            contextlib.closing(cluster.connect()) as b,
        ):
            churn(db, seed)
            rows, gate = value(db, "SELECT count(*) FROM items"), Gate(db, point)
            with pytest.raises(psycopg.OperationalError), running(b, COMPACT):
                gate.arrival()
                db.execute("SELECT pg_logical_emit_message(true, '', '')")  # flushes the WAL
                cluster.crash()
        with cluster.connect() as db:
            assert_sound(db)
            assert value(db, "SELECT rows FROM vdb_indexes") == rows
            db.execute(COMPACT)
            db.execute("VACUUM items")
            assert owned_bytes(db) <= 0, "the sweep left pages behind"
            assert_sound(db)


@pytest.mark.parametrize("settings", [{}, {"wal_level": "minimal", "max_wal_senders": 0}])
def test_a_crash_in_the_middle_of_writes(new_cluster, settings):
    cluster = new_cluster({**settings, "vdb.background": "on", "shared_buffers": "2MB"})
    with cluster.connect() as db:
        create(db, clustered(3000, 8))
    endless = """DO $$ BEGIN FOR i IN 1..100000 LOOP
        INSERT INTO items SELECT m + j, ARRAY(SELECT random() + j FROM generate_series(1, 8))
        FROM generate_series(1, 500) j, (SELECT max(id) AS m FROM items) s;
        COMMIT; END LOOP; END $$"""
    for _ in range(3):
        with (
            contextlib.closing(cluster.connect()) as db,
            contextlib.closing(cluster.connect()) as b,
        ):
            goal = value(db, "SELECT max(id) FROM items") + 9000
            with pytest.raises(psycopg.OperationalError), running(b, endless):
                wait_until(lambda: value(db, "SELECT max(id) FROM items") > goal, "rows")  # noqa: B023
                cluster.crash()
        with cluster.connect() as db:
            assert_sound(db)


@pytest.mark.parametrize(("dim", "rows"), [(8, 5000), (8200, 300)])
def test_a_standby_replays_the_same_pages(new_cluster, dim, rows):
    primary = new_cluster(CHECKED)
    standby = primary.standby()
    with primary.connect() as db, standby.connect() as replica:
        create(db, clustered(rows, dim))
        for seed in range(3):
            churn(db, seed, dim, rows)
            db.execute(COMPACT if seed == 1 else "SELECT vdb_flush('items')")
            standby.catch_up()
            assert_sound(replica)
            query = search_sql(clustered(1, dim, 9)[0])
            assert column(replica, query) == column(db, query)
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            replica.execute(COMPACT)
        assert value(replica, "SELECT rows FROM vdb_indexes") == value(
            db, "SELECT count(*) FROM items"
        )
        standby.promote()
        churn(replica, 3, dim, rows)
        replica.execute(COMPACT)
        assert_sound(replica)


@pytest.mark.parametrize(("feedback", "delay"), [(True, 0), (False, -1), (False, 0)])
def test_pages_reused_under_a_search_on_a_standby(new_cluster, feedback, delay):
    primary = new_cluster()
    settings = {"hot_standby_feedback": feedback, "max_standby_streaming_delay": delay}
    standby = primary.standby({**settings, "wal_receiver_status_interval": 1})
    with primary.connect() as db, contextlib.closing(standby.connect()) as replica:
        create(db, clustered(3000, 8))
        db.execute("INSERT INTO items VALUES (-1, NULL)")
        standby.catch_up()
        replica.execute("SET enable_seqscan = off; BEGIN")
        replica.execute(f"DECLARE c NO SCROLL CURSOR FOR {search_sql(np.ones(8), k='ALL')}")
        first = column(replica, "FETCH 1 c")
        if feedback:
            xmin = value(
                replica, "SELECT backend_xmin FROM pg_stat_activity WHERE pid = pg_backend_pid()"
            )
            known = "SELECT FROM pg_stat_replication WHERE backend_xmin = %s::xid"
            wait_until(lambda: db.execute(known, [xmin]).rowcount, "feedback")
        for seed in range(4):
            append(db, clustered(1500, 8, seed))
            db.execute(COMPACT)
        if delay < 0:
            waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'RecoveryConflictSnapshot'"
            with standby.connect() as observer:
                wait_until(lambda: observer.execute(waiting).rowcount, "replay to wait")
        else:
            standby.catch_up()
        if feedback or delay < 0:
            assert sorted(first + column(replica, "FETCH ALL c")) == list(range(-1, 3000))
        else:
            with pytest.raises(psycopg.OperationalError):
                replica.execute("FETCH ALL c")
            assert "conflict with recovery" in standby.read_log()
    standby.catch_up()
    with standby.connect() as replica:
        assert_sound(replica)


def test_a_backend_killed_in_a_merge(new_cluster):
    cluster = new_cluster()
    with contextlib.closing(cluster.connect()) as db, contextlib.closing(cluster.connect()) as b:
        create(db, clustered(6000, 8), built=3000)
        gate = Gate(db, Point.TRAINED)
        with pytest.raises(psycopg.OperationalError), running(b, COMPACT):
            os.kill(gate.arrival(), signal.SIGKILL)
    wait_until(lambda: "ready to accept" in cluster.read_log().partition("signal 9")[2], "recovery")
    with cluster.connect() as db:
        assert db.execute("SELECT state, attempts FROM vdb_tasks").fetchall() == [("Retry", 1)]
        db.execute("SELECT vdb_wait('items')")
        assert_sound(db)


FIRST_ROW = 2 * 8192 + 24  # past the metapage, a map page and a page header
DAMAGE = {
    "zeroed page": (3 * 8192, bytes(8192)),
    "row id": (FIRST_ROW + 4, b"\x63\x00"),
    "dead flag": (FIRST_ROW + 6, b"\x01"),
    "length": (FIRST_ROW + 14, b"\x70"),
    "vector": (FIRST_ROW + 24, b"\x7f" * 16),
    "run count": (24 + 204, b"\xff"),
}


def test_damage_is_found_and_reindex_repairs_it(new_cluster):
    cluster = new_cluster({"ignore_checksum_failure": "on"})  # or PostgreSQL 18 would notice first
    with cluster.connect() as db:
        create(db, clustered(1400, 8))
    for name, (offset, garbage) in {**DAMAGE, "codes": (18 * 8192 + 400, b"\xee" * 3000)}.items():
        with cluster.connect() as db:
            path = cluster.data / value(db, "SELECT pg_relation_filepath('items_vdb')")
        cluster.stop()
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(garbage)
        cluster.start()
        with cluster.connect() as db:
            with pytest.raises(psycopg.errors.IndexCorrupted):
                db.execute("SELECT vdb_check('items')")
                pytest.fail(f"the damaged {name} went unnoticed")
            db.execute("REINDEX INDEX items_vdb")
            assert_sound(db)
