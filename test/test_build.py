"""CREATE INDEX, in all the ways in which PostgreSQL calls it."""

import time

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
    held_at,
    recall,
    running,
    search_sql,
    searches,
    using,
    value,
)

from bench import table
from tools.cluster import pg_path, run

pytestmark = pytest.mark.usefixtures("method")


def create_index():
    return using("CREATE INDEX items_vdb ON items USING vdb (embedding)")


def test_toasted_vectors_are_built_in_parallel_on_stock_settings(db, method):
    vectors, notices = clustered(6000, 600), []
    table.load(db, vectors)
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute(f"SET client_min_messages = debug1; {create_index()}; RESET client_min_messages")
    # So few rows make one FAISS index, and only their scan is parallel.
    assert notices.count("vdb launched 1 parallel workers") == (4 if method == "vdb" else 1)
    db.execute("SELECT vdb_check('items')")
    assert recall(db, vectors, clustered(50, 600, 1)) >= 0.94


@pytest.mark.parametrize("concurrently", ["", "CONCURRENTLY"])
@pytest.mark.parametrize("available", [0, 1, 3])
def test_fewer_workers_start_than_were_planned(db, available, concurrently):
    table.load(db, clustered(8000, 16))
    db.execute("INSERT INTO items VALUES (-1, NULL); ALTER TABLE items SET (parallel_workers = 3)")
    db.execute(f"SET max_parallel_maintenance_workers = 3; SET max_parallel_workers = {available}")
    db.execute(create_index().replace("INDEX", f"INDEX {concurrently}"))
    assert_sound(db)


def test_the_least_memory_is_enough(db):
    vectors = clustered(70_000, 24)
    db.execute("SET maintenance_work_mem = '1MB'")
    create(db, vectors)
    db.execute("SELECT vdb_check('items')")
    assert recall(db, vectors, clustered(60, 24, 1)) >= 0.94


def test_progress_and_cancelling(db, connect):
    table.load(db, clustered(5000, 8))
    builder, gate = connect(), Gate(db, Point.TRAINED)
    with pytest.raises(psycopg.errors.QueryCanceled), running(builder, create_index()):
        gate.arrival()
        progress = "SELECT phase, tuples_total FROM pg_stat_progress_create_index"
        assert db.execute(progress).fetchall() == [("building index: training", 5000)]
        builder.cancel()
    gate.open()
    builder.execute(create_index())
    assert_sound(db)


def test_a_build_cancelled_at_any_moment_leaves_a_working_session(db):
    table.load(db, clustered(30_000, 100))
    start = time.monotonic()
    db.execute(f"{create_index()}; DROP INDEX items_vdb")
    milliseconds, cancelled = 1000 * (time.monotonic() - start), 0
    for tenth in range(1, 10):
        db.execute(f"SET statement_timeout = {1 + int(milliseconds * tenth / 20)}")
        try:
            with db.transaction(force_rollback=True):
                db.execute(create_index())
        except psycopg.errors.QueryCanceled:
            cancelled += 1
    db.execute(f"RESET statement_timeout; {create_index()}")
    assert cancelled > 0
    assert_sound(db)


@pytest.mark.parametrize("command", ["create", "reindex"])
def test_writes_during_a_concurrent_build(db, connect, command):
    table.load(db, clustered(4000, 8))
    db.execute("INSERT INTO items VALUES (-1, NULL)")
    statement = create_index().replace("INDEX", "INDEX CONCURRENTLY")
    if command == "reindex":
        db.execute(create_index())
        statement = "REINDEX INDEX CONCURRENTLY items_vdb"
    with held_at(Point.TRAINED, db, connect(), statement):
        append(db, clustered(900, 8, 1))
        db.execute("INSERT INTO items VALUES (-2, NULL); DELETE FROM items WHERE id % 10 = 0")
        db.execute("UPDATE items SET embedding = embedding + embedding WHERE id % 10 = 1")
    assert_sound(db)


def test_rows_updated_in_place_before_the_build(db):
    table.load(db, clustered(100, 8))
    db.execute("UPDATE items SET embedding = embedding + embedding WHERE id > 90")
    db.execute(create_index())
    assert_sound(db)


@pytest.mark.parametrize(
    "statement",
    [
        "REINDEX TABLE items",
        "VACUUM FULL items",
        "CLUSTER items USING items_pkey",
        "TRUNCATE items",
        "BEGIN; TRUNCATE items; ROLLBACK",
        "ALTER TABLE items SET UNLOGGED",
        "ALTER TABLE items ALTER embedding TYPE vector(8)",
        "ALTER TABLE items ALTER embedding TYPE vector(8) USING l2_normalize(embedding)",
    ],
)
def test_rewriting_the_table(db, statement):
    create(db, clustered(3000, 8), built=2000)
    db.execute(statement)
    append(db, clustered(5000, 8, 1))
    db.execute("DELETE FROM items WHERE id % 2 = 0")
    db.execute("VACUUM items")
    assert_sound(db)


@pytest.mark.parametrize("kind", ["TEMP", "UNLOGGED"])
def test_tables_without_wal(db, kind):
    db.execute("SET temp_buffers = 100; SET vdb.background = on")
    db.execute(f"CREATE {kind} TABLE items (id bigint PRIMARY KEY, embedding vector(8))")
    append(db, clustered(2000, 8))
    db.execute(create_index())
    append(db, clustered(20_000, 8, 1))
    db.execute("DELETE FROM items WHERE id % 2 = 0")
    db.execute("VACUUM items")
    db.execute("SELECT vdb_compact('items')")
    assert_sound(db)


def test_a_dump_restores(db, cluster, database):
    vectors = clustered(2000, 8)
    create(db, vectors)
    dump = run(pg_path("bindir") / "pg_dump", cluster.conninfo(database))
    cluster.create_database("restored", ())
    cluster.psql(dump, "restored")
    with cluster.connect("restored") as restored:
        assert_sound(restored)
        assert column(restored, search_sql(vectors[7], k=1)) == [7]
    cluster.drop_database("restored")


def test_the_extension_can_live_in_any_schema(db):
    db.execute('CREATE SCHEMA "odd name"; ALTER EXTENSION vdb SET SCHEMA "odd name"')
    db.execute("""CREATE TABLE t AS SELECT i, ARRAY[i]::"odd name".vector(1) AS v
                  FROM generate_series(1, 2000) i; CREATE INDEX ON t USING vdb (v)""")
    query = """SELECT i FROM t ORDER BY v OPERATOR("odd name".<->) '[7]' LIMIT 1"""
    assert searches(db, query) and column(db, query) == [7]
    assert value(db, 'SELECT rows FROM "odd name".vdb_indexes') == 2000
