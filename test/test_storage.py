"""Merges, VACUUM and page reuse: no row is lost, doubled or brought back."""

import threading
from contextlib import contextmanager

import numpy as np
import psycopg
import pytest
from support import (
    STOPPED,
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
    value,
)

pytestmark = pytest.mark.usefixtures("method")

COMPACT = "SELECT vdb_compact('items')"
SIZE = "SELECT pg_relation_size('items_vdb')"


def counts(db):
    return db.execute("SELECT rows, dead_rows FROM vdb_indexes").fetchone()


@pytest.fixture
def holed(db):
    """A run and a log, with so many dead rows that a merge must move the others."""
    create(db, clustered(6000, 8), built=5000)
    db.execute("INSERT INTO items SELECT i, NULL FROM generate_series(6000, 6299) i")
    db.execute("DELETE FROM items WHERE id % 3 = 0")
    db.execute("VACUUM items")
    return db


def delete_and_reuse_slots(db, remainder):
    """If a merge brought these rows back, their ids would now lead to other vectors."""
    db.execute(f"DELETE FROM items WHERE id % 6 = {remainder}")
    db.execute("VACUUM (INDEX_CLEANUP on) items")
    append(db, clustered(1500, 8, remainder))


@contextmanager
def merging(db, point):
    """A worker's merge stays at a point. Unlike a user's, it has no snapshot to hinder VACUUM."""
    pipeline(db, STOPPED)
    gate = Gate(db, point)
    db.execute("SELECT vdb_flush('items'); SET vdb.background = off")
    gate.arrival()
    yield gate
    gate.open()
    eventually(db, "SELECT state = 'Done' FROM vdb_tasks ORDER BY task")


@pytest.mark.parametrize("point", [Point.PREPARED, Point.TRAINED, Point.BUILT, Point.PUBLISHED])
def test_vacuum_and_slot_reuse_during_a_merge(holed, point):
    Gate(holed, Point.PUBLISHED)  # so that no second merge tidies up
    with merging(holed, point):
        delete_and_reuse_slots(holed, 1)
        assert_sound(holed)
    assert_sound(holed)
    assert counts(holed) == (value(holed, "SELECT count(*) FROM items"), 1050)


def test_a_second_vacuum_during_the_carry_over(holed):
    carried = Gate(holed, Point.CARRIED_OVER)
    with merging(holed, Point.BUILT) as built:
        delete_and_reuse_slots(holed, 1)
        built.open()
        carried.arrival()
        delete_and_reuse_slots(holed, 2)
        carried.open()
    assert_sound(holed)


def test_a_merge_publishes_during_a_vacuum(holed, connect):
    built, vacuumed = Gate(holed, Point.BUILT), Gate(holed, Point.VACUUMED)
    holed.execute("DELETE FROM items WHERE id % 6 = 1")
    with running(connect(), COMPACT) as merge:
        built.arrival()
        with running(connect(), "VACUUM items"):
            vacuumed.arrival()
            built.open()
            merge.result()  # which shows that a VACUUM in progress cannot starve it
            vacuumed.open()
    assert counts(holed) == (value(holed, "SELECT count(*) FROM items"), 1050)
    append(holed, clustered(3000, 8, 5))
    assert_sound(holed)


def test_marks_of_a_cancelled_vacuum_reach_a_merge(holed, connect):
    other = connect()
    with merging(holed, Point.BUILT):
        holed.execute("DELETE FROM items WHERE id % 6 = 1")
        with pytest.raises(psycopg.errors.QueryCanceled):
            vacuumed = Gate(holed, Point.VACUUMED)
            with running(other, "VACUUM items"):
                vacuumed.arrival()
                other.cancel()
        vacuumed.open()
        holed.execute("VACUUM items")  # finds the rows marked already
    append(holed, clustered(3000, 8, 5))
    assert_sound(holed)


def test_compacting_leaves_one_clean_run(holed):
    assert counts(holed) == (4200, 2100)
    holed.execute(COMPACT)
    assert holed.execute("SELECT state, rows, dead_rows FROM vdb_runs").fetchall() == [
        ("indexed", 4200, 0)
    ]
    holed.execute("DELETE FROM items")
    holed.execute("VACUUM items")
    holed.execute(COMPACT)
    assert value(holed, "SELECT runs FROM vdb_indexes") == 0
    assert_sound(holed)


def rewrite(db, times):
    for _ in range(times):
        db.execute("UPDATE items SET embedding = embedding + embedding - embedding, id = -1 - id")
        db.execute("VACUUM items")
        db.execute(COMPACT)


def test_pages_are_reused(db):
    create(db, clustered(5000, 64))
    rewrite(db, 3)
    size = value(db, SIZE)
    rewrite(db, 6)
    assert value(db, SIZE) == size
    assert_sound(db)


def test_an_open_search_keeps_its_pages(db, connect):
    vectors = clustered(5000, 64)
    create(db, vectors)
    reader = connect()
    query = search_sql(vectors[0], k=200).replace("FROM items", "FROM items, generate_series(1, 1)")
    reader.execute("SET enable_seqscan = off; BEGIN")
    reader.execute(f"DECLARE c NO SCROLL CURSOR FOR {search_sql(vectors[0], k='ALL')}")
    reader.execute(f"DECLARE d NO SCROLL CURSOR FOR {query}")
    reader.execute("INSERT INTO items VALUES (-9000000, NULL)")
    ids = column(reader, "FETCH 3 c")
    rewrite(db, 3)
    assert value(db, "SELECT retired_bytes FROM vdb_indexes") > 0
    assert sorted(ids + column(reader, "FETCH ALL c")) == list(range(5000))
    assert len(set(column(reader, "FETCH ALL d"))) == 200


def test_null_rows_take_no_room_for_a_vector(db):
    create(db, np.zeros((0, 1000), np.float32))
    db.execute("INSERT INTO items SELECT i, NULL FROM generate_series(1, 60000) i")
    assert value(db, SIZE) < 60000 * 50
    assert_sound(db)


def test_rolled_back_rows_stay_gone(db):
    vectors = clustered(9000, 8)
    create(db, vectors[:100])
    with db.transaction():
        with db.transaction(force_rollback=True):
            append(db, vectors)
        append(db, vectors[:50])
    db.execute("VACUUM items")
    append(db, vectors[::-1])
    assert_sound(db)


@pytest.mark.parametrize("background", ["on", "off"])
def test_concurrent_writers_vacuums_merges_and_searches(db, connect, background):
    create(db, clustered(2000, 8))
    done, errors = threading.Event(), []

    def guarded(work, *arguments):
        def run():
            try:
                with connect() as own:
                    own.execute(f"SET vdb.background = {background}; SET enable_seqscan = off")
                    work(own, *arguments)
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=run)
        thread.start()
        return thread

    def write(own, number):
        for step in range(25):
            first = 10**6 * number + 700 * step
            append(own, clustered(700, 8, first), first)
            own.execute("DELETE FROM items WHERE id BETWEEN %s AND %s", [first - 500, first - 1])

    def repeat(own, statement):
        while not done.is_set():
            own.execute(statement)

    def search(own):
        while not done.is_set():
            with own.transaction():
                own.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                assert_sound(own)
                assert len(set(column(own, search_sql(np.ones(8), k=40)))) == 40

    writers = [guarded(write, number) for number in (1, 2, 3)]
    others = [guarded(repeat, "VACUUM items"), guarded(repeat, COMPACT), guarded(search)]
    for thread in writers:
        thread.join()
    done.set()
    for thread in others:
        thread.join()
    assert not errors
    assert_sound(db)
    assert value(db, "SELECT count(*) FROM items") == 2000 + 3 * (25 * 700 - 24 * 500)
