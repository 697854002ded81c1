"""A file system that runs out of room, under the tables and the cache or under the WAL."""

import os
import shutil
from contextlib import suppress

import psycopg
import pytest
import zoo
from support import value

from tools.cluster import run, wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="mounting a file system takes root")

ROWS = "SELECT count(*) FROM items"


@pytest.fixture
def small_disk(new_cluster):
    """Starts a server with one folder on a disk of its own. Returns that, and a way to fill it."""
    mounted = []

    def start(name, settings):
        server = new_cluster(settings)
        with server.connect() as db:
            zoo.create(db)
        server.stop()
        folder, aside = server.data / name, server.directory / "aside"
        folder.rename(aside)
        folder.mkdir()
        run("mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", folder)
        mounted.append(folder)
        run("cp", "--archive", f"{aside}/.", folder)
        server.start()

        def leave(spare):
            with (folder / "ballast").open("wb") as ballast:
                os.posix_fallocate(
                    ballast.fileno(), 0, max(shutil.disk_usage(folder).free - spare, 1)
                )

        return server, leave

    yield start
    for folder in mounted:
        run("umount", "--lazy", folder)


def test_no_room_for_tables_or_the_cache(small_disk):
    server, leave = small_disk("base", {})
    failures = 0
    for spare in (0, 8, 20, 50, 130, 300, 700, 1500):
        with server.connect() as db:
            db.execute("SET enable_seqscan = off")
            for statement in (zoo.insertion(1500), zoo.COMPACT, "REINDEX TABLE items"):
                leave(spare * 1024)
                try:
                    db.execute(statement)
                except psycopg.errors.DiskFull:
                    failures += 1
                for name in zoo.INDEXES:
                    assert db.execute(zoo.search(name)).rowcount == 10
            rows = value(db, ROWS)
        leave(2**40)
        server.crash()
        with server.connect() as db:
            db.execute(f"SELECT vdb_check('items'), vdb_retry('items'); {zoo.COMPACT}")
            assert value(db, ROWS) == rows
    assert failures >= 8
    with server.connect() as db:
        zoo.assert_sound(db)


@pytest.mark.parametrize("statement", [zoo.insertion(500), f"{zoo.insertion(500)}; {zoo.COMPACT}"])
def test_no_room_for_the_wal(small_disk, statement):
    server, leave = small_disk("pg_wal", {"restart_after_crash": "off"})
    leave(0)
    with suppress(psycopg.OperationalError), server.connect() as db:
        for _ in range(1000):
            committed = value(db, ROWS)
            db.execute(statement)
    assert "No space left on device" in server.read_log()
    wait_until(lambda: not (server.data / "postmaster.pid").exists(), "the server to stop")
    leave(2**40)
    server.start()
    with server.connect() as db:
        assert value(db, ROWS) == committed
        db.execute(f"SELECT vdb_retry('items'); {zoo.COMPACT}")
        zoo.assert_sound(db)
