"""Every way of copying a database gives sound indexes, which go on working."""

import importlib.util
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zoo
from conftest import SETTINGS
from support import Point, add_rows, column, eventually, held_at, searches, value

from tools.cluster import AS_OWNER, ROOT, pg_major, pg_path, run, wait_until

MERGE_POINTS = [Point.RUN_WRITTEN, Point.PREPARED, Point.BUILT, Point.PUBLISHED]
NEWEST = 18


def assert_goes_on(server, expected, database="postgres"):
    with server.connect(database) as db:
        assert zoo.contents(db) == expected
        zoo.assert_sound(db)
        zoo.churn(db)
        db.execute(zoo.COMPACT)
        zoo.assert_sound(db)
        assert value(db, "SELECT max(runs) FROM vdb_indexes WHERE table_name::text = 'items'") == 1


@pytest.mark.parametrize("point", MERGE_POINTS, ids=lambda point: point.name)
def test_a_base_backup_and_a_promotion_in_the_middle_of_a_merge(new_cluster, point):
    primary = new_cluster()
    with primary.connect() as db, primary.connect() as merger:
        zoo.create(db)
        zoo.churn(db)
        with held_at(point, db, merger, zoo.COMPACT):
            standby = primary.standby()
            standby.catch_up()
            with standby.connect() as replica:
                zoo.assert_sound(replica)
            standby.promote()
        assert_goes_on(standby, zoo.contents(db))


def test_base_backups_while_pages_are_written_and_reused(new_cluster):
    primary, done = new_cluster({"shared_buffers": "1MB"}), threading.Event()

    def write(db):
        while not done.is_set():
            zoo.churn(db, 600)
            db.execute(zoo.COMPACT)

    with primary.connect() as db, ThreadPoolExecutor(1) as pool:
        zoo.create(db)
        writer = pool.submit(write, db)
        try:
            copies = [primary.standby() for _ in range(2)]
            copies[0].promote()
        finally:
            done.set()
        writer.result()
        copies[1].catch_up()
        copies[1].promote()
        assert_goes_on(copies[1], zoo.contents(db))
    with copies[0].connect() as db:
        assert_goes_on(copies[0], zoo.contents(db))


def test_recovery_to_points_in_time(new_cluster):
    primary = new_cluster({"archive_mode": "on", "archive_command": "cp %p ../archived-%f"})
    with primary.connect() as db, primary.connect() as merger:
        zoo.create(db)
        backups, expected = {}, {}
        for point in MERGE_POINTS[1:]:
            backups[point] = primary.standby({"archive_mode": "off"})
            backups[point].stop()
        for point in backups:
            zoo.churn(db)
            expected[point] = zoo.contents(db)
            with held_at(point, db, merger, zoo.COMPACT):
                db.execute("SELECT pg_create_restore_point(%s)", [point.name])
        db.execute("TRUNCATE items")
        last = value(db, "SELECT pg_walfile_name(pg_switch_wal())")
        eventually(db, f"SELECT last_archived_wal >= '{last}' FROM pg_stat_archiver")

    for point, backup in backups.items():
        (backup.data / "standby.signal").rename(backup.data / "recovery.signal")
        backup.settings.update(
            restore_command=f"cp {primary.directory}/archived-%f %p",
            recovery_target_name=point.name,
            recovery_target_action="promote",
        )
        backup.start()
        with backup.connect() as db:
            eventually(db, "SELECT NOT pg_is_in_recovery()")
        assert_goes_on(backup, expected[point])


@pytest.mark.parametrize("binary", [False, True])
def test_a_subscriber_keeps_its_own_indexes(new_cluster, binary):
    source, copy = new_cluster({"wal_level": "logical"}), new_cluster({"vdb.background": "on"})
    with source.connect() as db, copy.connect() as replica:
        zoo.create(db)
        zoo.create_table(replica)
        zoo.create_indexes(replica)
        db.execute("ALTER TABLE items REPLICA IDENTITY FULL; CREATE PUBLICATION p FOR ALL TABLES")
        replica.execute(f"""CREATE SUBSCRIPTION s CONNECTION '{source.conninfo()}' PUBLICATION p
                            WITH (binary = {binary})""")
        for change in (zoo.COMPACT, "TRUNCATE items", "SELECT"):
            db.execute(change)
            zoo.churn(db, 3000)
            wait_until(lambda: zoo.contents(replica) == zoo.contents(db), "the rows", 240)
            zoo.assert_sound(replica)


def create_everything(db):
    """Beside the zoo, a collection with every class of every method, and an unlogged table."""
    zoo.create(db)
    zoo.churn(db)
    db.execute("""
        CREATE TABLE kept (id bigserial PRIMARY KEY, embedding vector(3)) PARTITION BY RANGE (id);
        SELECT vdb_create_collection('kept', 5000);
        CREATE UNLOGGED TABLE unlogged (embedding vector(3))""")
    for method in ("vdb", "vdb_hnsw", "vdb_faiss"):
        db.execute(f"""
            CREATE INDEX ON unlogged USING {method} (embedding);
            CREATE INDEX ON kept USING {method} (embedding);
            CREATE INDEX ON kept USING {method} ((embedding::halfvec(3)) halfvec_l2_ops);
            CREATE INDEX ON kept USING {method} ((embedding::sparsevec(3)) sparsevec_ip_ops);
            CREATE INDEX ON kept USING {method}
                ((binary_quantize(embedding)::bit(3)) bit_jaccard_ops) WHERE id > 5""")
    add_rows(db, 1200, "unlogged")
    add_rows(db, 1200, "kept")
    db.execute("SELECT vdb_seal('kept')")
    add_rows(db, 100, "kept")
    db.execute("SELECT vdb_wait('kept')")
    return zoo.contents(db)


def assert_everything_goes_on(server, expected, database="postgres"):
    with server.connect(database) as db:
        db.execute("SELECT vdb_check('kept'), vdb_check('unlogged'), vdb_seal('kept')")
        add_rows(db, 10, "kept")
        segments = "SELECT rows FROM vdb_segments WHERE table_name = 'kept'::regclass ORDER BY 1"
        assert column(db, segments) == [10, 100, 1200]
        assert column(db, "SELECT segment_rows FROM vdb_collections") == [5000]
        db.execute("SET enable_seqscan = off; SET vdb.recall = 1")
        own = value(db, "SELECT embedding FROM kept WHERE id = 7")
        nearest = f"SELECT id FROM kept ORDER BY embedding <-> '{own}' LIMIT 1"
        assert searches(db, nearest) and value(db, nearest) == 7
    assert_goes_on(server, expected, database)


def test_a_parallel_dump_and_restore(new_cluster, tmp_path):
    server, tools = new_cluster({"vdb.background": "on"}), pg_path("bindir")
    with server.connect() as db:
        expected = create_everything(db)
    run(tools / "pg_dump", "-Fd", "-j2", "--no-sync", "-f", tmp_path / "dump", server.conninfo())
    server.create_database("restored", ())
    run(tools / "pg_restore", "-j2", "-d", server.conninfo("restored"), tmp_path / "dump")
    assert_everything_goes_on(server, expected, "restored")


def whole_bindir(server, original):
    """pg_upgrade wants the tools beside the server's program, which is a copy."""
    needed = "initdb pg_controldata pg_ctl pg_dump pg_dumpall pg_resetwal pg_restore pg_upgrade"
    for tool in [*needed.split(), "psql", "vacuumdb"]:
        shutil.copy(original / tool, server.postgres.parent)
    return server.postgres.parent


@pytest.mark.skipif(pg_major() >= NEWEST, reason="there is no later version")
def test_pg_upgrade(new_cluster, monkeypatch):
    old = new_cluster({"shared_preload_libraries": "vdb"})
    with old.connect() as db:
        if value(db, "SELECT bool_or(attoptions::text ~ 'pg_attver') FROM pg_attribute"):
            pytest.skip(f"this server gives every column an option that {NEWEST} refuses; set PG")
        expected = create_everything(db)
    old.stop()
    old_tools = whole_bindir(old, pg_path("bindir"))

    monkeypatch.delenv("MAKEFLAGS", raising=False)  # which may hold this version's PG_CONFIG

    # The other version's tree has its own copy of the module, for its own installation.
    built = run(ROOT / "tools/with-postgres", str(NEWEST), "-s", "all", "show-pg-config")
    monkeypatch.setenv("PG_CONFIG", built.splitlines()[-1])
    path = ROOT / f"build/pg{NEWEST}/tools/cluster.py"
    spec = importlib.util.spec_from_file_location("newest", path)
    newest = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(newest)

    with newest.Cluster({**SETTINGS, "shared_preload_libraries": "vdb"}) as new:
        new.stop()
        original = newest.pg_path("bindir")
        run(*AS_OWNER, original / "pg_checksums", "--disable", "--no-sync", new.data)
        tools = whole_bindir(new, original)
        options = ("-b", old_tools, "-B", tools, "-d", old.data, "-D", new.data, "-U", "postgres")
        try:
            run(*AS_OWNER, tools / "pg_upgrade", "--no-sync", *options, cwd=new.directory)
        finally:
            for log in new.data.glob("pg_upgrade_output.d/*/log/pg_upgrade_dump_*.log"):
                print(log.read_text()[-1500:])
        new.start()
        assert new.psql("SHOW server_version").startswith(str(NEWEST))
        assert_everything_goes_on(new, expected)
