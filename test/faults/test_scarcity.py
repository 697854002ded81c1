"""Too little disk, memory or workers, and too many partitions or connections."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
import zoo
from support import (
    append,
    assert_sound,
    clustered,
    column,
    create,
    eventually,
    search_sql,
    searches,
    using,
    vacuum,
    value,
    without_index,
)

MB = 2**20
SIZE = "SELECT pg_relation_size('items_vdb')"


def test_a_file_that_cannot_grow(new_cluster, method):
    """The limit is above a WAL segment's size, and the table's partly compressed rows."""
    server = new_cluster()
    fill = """INSERT INTO items SELECT i, array_fill(i % 97, ARRAY[999]) || i
              FROM generate_series(%s::int, %s::int) i""".replace("% 97", "%% 97")
    with server.connect() as db, server.connect() as short:
        db.execute("""CREATE TABLE items (id int, embedding vector(1000));
                      ALTER TABLE items ALTER embedding SET STORAGE main""")
        db.execute(fill, [1, 9000])
        server.limit(short, "fsize", 17 * MB)
        definition = using("CREATE INDEX items_vdb ON items USING vdb (embedding)")
        with pytest.raises(psycopg.Error, match="File too large"):
            short.execute(definition)
        db.execute(definition)

        # The second limit cuts a write short in the middle of a page.
        for spare, statement in enumerate([zoo.COMPACT, fill % (9001, 12000), zoo.COMPACT]):
            db.execute(fill, [-10, -1])
            server.limit(short, "fsize", value(db, SIZE) + 70_000 * spare)
            with pytest.raises(psycopg.Error, match=r"File too large|could not extend"):
                short.execute(statement)
            assert short.execute(search_sql(clustered(1, 1000)[0])).rowcount == 10
            db.execute("SELECT vdb_check('items')")
    server.crash()
    with server.connect() as db:
        db.execute(fill, [9001, 9500])
        db.execute(f"SELECT vdb_retry('items'); {zoo.COMPACT}; SELECT vdb_check('items')")
        assert value(db, "SELECT count(*) FROM items") == 9530


def test_no_room_for_temporary_files(new_cluster):
    with new_cluster({"maintenance_work_mem": "1MB"}).connect() as db:
        zoo.create(db, ["lists"], 60_000)
        db.execute("SET temp_file_limit = 0")
        for statement in (zoo.COMPACT, "REINDEX INDEX lists", "SELECT vdb_check('items')"):
            with pytest.raises(psycopg.errors.ConfigurationLimitExceeded):
                db.execute(statement)
        db.execute(f"RESET temp_file_limit; {zoo.COMPACT}")
        zoo.assert_sound(db, ["lists"])


def cap_address_space(server, db, spare):
    status = Path(f"/proc/{db.info.backend_pid}/status").read_text()
    server.limit(db, "as", 1024 * int(re.search(r"VmSize:\s*(\d+)", status)[1]) + int(spare * MB))


def test_no_room_for_the_stack_to_grow(new_cluster):
    server = new_cluster()
    with server.connect() as db:
        db.execute("SELECT '[1]'::vector::sparsevec::text, 'sparsevec'::regtype")
        cap_address_space(server, db, 0)
        assert value(db, "SELECT '{1:1}/5'::sparsevec::text") == "{1:1}/5"


@pytest.mark.parametrize("name", zoo.INDEXES)
def test_a_capped_address_space(new_cluster, name):
    server, failures = new_cluster({"max_parallel_workers": 0, "jit": "off"}), 0
    work = [zoo.search(name), zoo.search(name, 10**6), zoo.insertion(50), zoo.COMPACT]
    work += [f"REINDEX INDEX {name}", "SELECT vdb_check('items')"]
    with server.connect() as db:
        zoo.create(db, [name], 6000)
        for spare in (0, 0.25, 0.5, 1, 2, 4, 16, 32, 48, 64, 96, 128, 160, 192, 256, 384):
            with server.connect() as short:
                short.execute("SELECT '[1]'::vector; SET enable_seqscan = off")
                cap_address_space(server, short, spare)
                for statement in work:
                    try:
                        short.execute(statement)
                    except (psycopg.errors.OutOfMemory, psycopg.errors.UndefinedFile) as error:
                        assert error.sqlstate == "53200" or "could not load library" in str(error)
                        failures += 1
                server.limit(short, "as", 2**46)
                assert short.execute(work[0]).rowcount == 10
        assert 0 < failures < 16 * len(work)
        zoo.assert_sound(db, [name])


def test_the_least_of_every_memory(new_cluster):
    least = {"shared_buffers": "128kB", "maintenance_work_mem": "1MB", "work_mem": "64kB"}
    server = new_cluster()
    server.restart(least)
    with server.connect() as db:
        zoo.create(db, rows=6000)
        zoo.churn(db, 5000)
        zoo.assert_sound(db)
        db.execute(f"{zoo.COMPACT}; SELECT vdb_load('items')")
        zoo.assert_sound(db)
        db.execute("DROP TABLE items")
        create(db, clustered(1500, 16_000), built=1100)
        db.execute(zoo.COMPACT)
        assert_sound(db)


def test_a_server_with_no_worker_slots(new_cluster):
    settings = {"max_worker_processes": 0, "vdb.background": "on"}
    with new_cluster({**settings, "shared_preload_libraries": "vdb"}).connect() as db:
        db.execute("SET min_parallel_table_scan_size = 0; SET maintenance_work_mem = '256MB'")
        zoo.create(db)
        for _ in range(4):
            db.execute(zoo.insertion(4500))
        assert value(db, "SELECT bool_and(indexed_rows > 12000 AND runs < 8) FROM vdb_indexes")
        zoo.assert_sound(db)


def test_an_old_snapshot_holds_space_only_while_it_lasts(new_cluster):
    server = new_cluster()
    with server.connect() as db, server.connect() as old:

        def grow(times):
            before = value(db, SIZE)
            for _ in range(times):
                append(db, clustered(1, 64))
                db.execute(zoo.COMPACT)
            return value(db, SIZE) - before

        create(db, clustered(8000, 64))
        grow(4)
        old.execute("SET enable_seqscan = off; BEGIN ISOLATION LEVEL REPEATABLE READ")
        everything = search_sql(clustered(1, 64)[0], k=10**6)
        seen, run = column(old, everything), value(db, "SELECT sum(bytes) FROM vdb_runs")
        held = grow(20)
        print(f"a run of {run} bytes, and {held} more after 20 merges")
        assert 0 < held <= 20 * run and column(old, everything) == seen
        assert value(db, "SELECT retired_bytes FROM vdb_indexes") >= held
        old.execute("COMMIT")
        assert grow(20) == 0
        vacuum(db)
        assert_sound(db)
        db.execute("REINDEX INDEX items_vdb")
        assert value(db, SIZE) <= run + 2 * 8192


def test_a_thousand_partitions(new_cluster):
    server = new_cluster({"max_locks_per_transaction": 128, "vdb.background": "on", "jit": "off"})
    with server.connect() as db:
        db.execute("CREATE TABLE items (id bigint, embedding vector(8)) PARTITION BY RANGE (id)")
        for i in range(1000):
            bounds = f"FROM ({20 * i}) TO ({20 * i + 20})"
            db.execute(f"CREATE TABLE items_{i} PARTITION OF items FOR VALUES {bounds}")
        db.execute("CREATE INDEX ON items USING vdb (embedding); SET enable_seqscan = off")
        append(db, clustered(20_000, 8), 0)
        eventually(db, "SELECT sum(rows) = 20000 AND count(*) = 1000 FROM vdb_indexes")
        db.execute("SELECT vdb_wait('items'), vdb_check('items'); SET vdb.recall = 1")
        for k, where in ((10, "true"), (10, "id BETWEEN 300 AND 900"), (30_000, "true")):
            query = search_sql(clustered(1, 8, 1)[0], k=k, select="$distance", where=where)
            assert len(searches(db, query)) == 1
            assert db.execute(query).fetchall() == without_index(db, query)
        assert value(db, "SELECT count(*) FROM vdb_segments") == 1000
        db.execute("DROP TABLE items")


def test_a_hundred_connections(new_cluster):
    server = new_cluster({"max_connections": 110, "vdb.background": "on", "jit": "off"})
    together = threading.Barrier(100, timeout=240)

    def client(_):
        with server.connect() as own:
            own.execute("SET enable_seqscan = off; SET statement_timeout = '10min'")
            together.wait()
            for name in zoo.INDEXES:
                own.execute(zoo.insertion(15))
                distances = [float(each) for each in column(own, zoo.search(name))]
                assert len(distances) == 10 and distances == sorted(distances)

    with server.connect() as db, ThreadPoolExecutor(100) as pool:
        zoo.create(db)
        list(pool.map(client, range(100)))
        assert value(db, "SELECT count(*) FROM items") == 2800 + 100 * 15 * len(zoo.INDEXES)
        zoo.assert_sound(db)
