"""The cache of mapped files: whatever becomes of it, searches give the same answers."""

import mmap
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psycopg
import pytest
from support import (
    QUICK,
    Point,
    append,
    clustered,
    column,
    create,
    held_at,
    search_sql,
    searches,
    value,
)

from bench import table

VECTORS = clustered(6000, 100)
QUERY = search_sql(VECTORS[5], k=3, select="$distance")
CREATE = "CREATE INDEX items_vdb ON items USING vdb_faiss (embedding) WITH (factory = 'IVF8,Flat')"


def files(cluster):
    return sorted(cluster.data.glob("base/pgsql_tmp/pgsql_tmp_vdb.*"))


def get_stamp(file):
    return file.with_name(file.name.replace("_vdb.", "_vdb_stamp."))


def set_last_use(file, seconds_ago):
    stamp = get_stamp(file)
    os.utime(stamp, ns=(time.time_ns() - seconds_ago * 10**9, stamp.stat().st_mtime_ns))


def uses_faiss(db, query=QUERY):
    return "FAISS Searches" in searches(db, query, "ANALYZE")[0]


@pytest.fixture
def cluster(new_cluster):
    """The cache is the whole server's."""
    return new_cluster()


@pytest.fixture
def db(cluster):
    with cluster.connect() as db:
        table.load(db, VECTORS)
        db.execute(CREATE)
        yield db


def test_first_use_fills_it_on_a_standby_too(cluster, db):
    assert files(cluster) == []
    answer = column(db, QUERY)
    [file] = files(cluster)
    assert value(db, "SELECT cached_bytes FROM vdb_indexes") == file.stat().st_size > VECTORS.nbytes

    standby = cluster.standby()
    assert files(standby) == []
    with standby.connect() as replica:
        assert column(replica, QUERY) == answer and len(files(standby)) == 1
        replica.execute("SELECT vdb_release('items')")
        assert files(standby) == []
        replica.execute("SELECT vdb_load('items')")
        assert len(files(standby)) == 1
    cluster.crash()
    assert files(cluster) == []


def overwrite(file):
    with file.open("r+b") as opened:
        opened.seek(100)
        opened.write(b"\xff" * (file.stat().st_size - 100))


def overwrite_keeping_mtime(file):
    before = file.stat()
    overwrite(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(file):
    os.truncate(file, 5000)


def replace_with_directory(file):
    file.unlink()
    (file / "child").mkdir(parents=True)


def replace_with_fifo(file):
    file.unlink()
    os.mkfifo(file)


def replace_with_symlink_loop(file):
    file.unlink()
    file.symlink_to(file.name)


CORRUPTIONS = [
    Path.unlink,
    overwrite,
    overwrite_keeping_mtime,
    truncate,
    lambda file: file.chmod(0),
    replace_with_directory,
    replace_with_fifo,
    replace_with_symlink_loop,
]
FACTORIES = ["IVF8,Flat", "HNSW8,Flat"]


def rebuild_with_factory(cluster, db, factory):
    """Return the result of QUERY, the cache file and its contents."""
    db.execute(f"""SELECT vdb_release('items'); ALTER INDEX items_vdb SET (factory = '{factory}');
                   REINDEX INDEX items_vdb""")
    expected = column(db, QUERY)
    [file] = files(cluster)
    return expected, file, file.read_bytes()


@pytest.mark.parametrize("factory", FACTORIES)
def test_changed_file_is_rewritten(cluster, db, factory):
    expected, file, contents = rebuild_with_factory(cluster, db, factory)
    for corrupt in CORRUPTIONS:
        with cluster.connect() as fresh:
            for connection in (db, fresh):
                corrupt(file)
                assert column(connection, QUERY) == expected
                assert files(cluster) == [file] and file.stat().st_mode & 0o400
                assert file.read_bytes() == contents and uses_faiss(connection)


def test_intact_file_is_verified_once_and_not_rewritten(cluster, db):
    def get_identity(path):
        return path.stat().st_ino, path.stat().st_ctime_ns

    db.execute(QUERY)
    [file] = files(cluster)
    for change in (Path.touch, lambda file: replace_with_directory(get_stamp(file))):
        change(file)
        identity = get_identity(file)
        with cluster.connect() as fresh:
            assert uses_faiss(fresh) and get_identity(file) == identity

    # Each verification creates the stamp again.
    os.link(get_stamp(file), old_stamp := cluster.directory / "stamp")
    with cluster.connect() as fresh:
        assert uses_faiss(fresh) and uses_faiss(db) and get_stamp(file).samefile(old_stamp)


@pytest.mark.parametrize("factory", FACTORIES)
def test_file_changes_during_a_search(cluster, db, factory):
    expected, file, contents = rebuild_with_factory(cluster, db, factory)
    with cluster.connect() as other:
        for corrupt in (truncate, overwrite_keeping_mtime, Path.unlink):
            with held_at(Point.MAPPED, db, other, f"CREATE TABLE result AS {QUERY}"):
                corrupt(file)
            assert column(db, "TABLE result") == expected and file.read_bytes() == contents
            db.execute("DROP TABLE result")


def test_file_changes_while_it_is_written(cluster, db):
    with cluster.connect() as other, held_at(Point.CACHING, db, other, QUERY):
        overwrite(files(cluster)[0])
    assert column(db, QUERY)[0] == 0 and b"\xff" * 100 not in files(cluster)[0].read_bytes()


@pytest.mark.parametrize("factory", FACTORIES)
def test_corruption_that_keeps_the_ctime(cluster, db, factory):
    """A write to a page of a mapping that is already dirty stands for a hardware fault."""
    expected, file, contents = rebuild_with_factory(cluster, db, factory)
    size, noise = len(contents), np.random.default_rng(0).bytes(len(contents))
    address_bytes = 8 * len(VECTORS)
    for start, replacement, use_new_connection in (
        (100, noise[100:], False),
        (100, noise[100:], True),
        (12, noise[:4], True),  # the row count in the header
        (100, b"\xff" * (size - 100), False),
        (size // 20, noise[: size // 2], False),
        (size - address_bytes, bytes(address_bytes), False),
        (size // 2, bytes([contents[size // 2] ^ 1]), False),
    ):
        with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapping:
            mapping[:] = contents
            db.execute(QUERY)
            inode = file.stat().st_ino
            mapping[start : start + len(replacement)] = replacement
            with cluster.connect() as fresh:
                connection = fresh if use_new_connection else db
                for _ in range(64 * (size // 2**18 + 1) * 2):  # two passes of the checksum
                    assert connection.execute(QUERY).rowcount == len(expected)
                    if file.stat().st_ino != inode:
                        break
                assert file.read_bytes() == contents and column(connection, QUERY) == expected


@pytest.mark.parametrize("statement", [QUERY, "SELECT vdb_load('items')"], ids=["search", "load"])
def test_a_file_that_is_released_while_being_written_is_written_again(cluster, db, statement):
    notices = []
    with cluster.connect() as other:
        other.execute("SET vdb.wait_points = on")
        other.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        with held_at(Point.CACHING, db, other, statement):
            assert len(files(cluster)) == 1
            db.execute("SELECT vdb_release('items')")
            assert files(cluster) == []
    assert notices == [] and len(files(cluster)) == 1


@pytest.mark.parametrize("function", ["vdb_load", "vdb_check"])
def test_damage_that_leaves_no_trace_is_found_by_its_sum(cluster, db, function):
    answer = column(db, QUERY)
    [file] = files(cluster)
    overwrite(file)
    os.utime(get_stamp(file), ns=(time.time_ns(), file.stat().st_ctime_ns))
    db.execute(f"SELECT {function}('items')")
    assert all(b"\xff" * 100 not in file.read_bytes() for file in files(cluster))
    assert column(db, QUERY) == answer


def test_damaged_pages_never_reach_faiss(cluster, db):
    path = cluster.data / value(db, "SELECT pg_relation_filepath('items_vdb')")
    cluster.stop()
    with path.open("r+b") as file:
        file.seek(-40 * 8192 + 1000, os.SEEK_END)
        file.write(b"\x55")
    cluster.settings["ignore_checksum_failure"] = "on"  # or PostgreSQL 18 would notice first
    cluster.start()
    with cluster.connect() as again:
        for statement in (QUERY, "SELECT vdb_check('items')"):
            with pytest.raises(psycopg.errors.IndexCorrupted):
                again.execute(statement)
    assert files(cluster) == []


def test_many_backends_load_at_once(cluster, db):
    def search(_):
        with cluster.connect() as own:
            return column(own, QUERY), uses_faiss(own)

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(search, range(12))) == [(column(db, QUERY), True)] * 12
    assert len(files(cluster)) == 1


@pytest.mark.parametrize("cause", ["the cache is full", "File too large"])
def test_without_room_searches_are_exact(cluster, db, cause):
    db.execute("SET vdb.recall = 1")
    answer, warnings = column(db, QUERY), []
    db.execute("RESET vdb.recall")
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    if "cache" in cause:
        db.execute("SET vdb.cache_size = '1MB'")
    else:
        cluster.limit(db, "fsize", 2**20)
    assert column(db, QUERY) == answer and not uses_faiss(db)
    assert warnings == [f'could not cache index "items_vdb": {cause}']
    with pytest.raises(psycopg.errors.InsufficientResources):
        db.execute("SELECT vdb_load('items')")
    assert files(cluster) == []


def test_the_least_recently_used_file_is_evicted(cluster, db):
    for name in ("b", "c"):
        db.execute(f"CREATE TABLE {name} AS TABLE items; {CREATE.replace('items', name)}")
    db.execute("SET vdb.cache_size = '7MB'; SELECT vdb_load('items'), vdb_load('b')")
    first, second = files(cluster)
    assert not uses_faiss(db, QUERY.replace("items", "c")), "files in use stay"

    for file, age in ((first, 200), (second, 100)):
        set_last_use(file, age)
    with cluster.connect() as fresh:
        assert uses_faiss(fresh)
    assert uses_faiss(db, QUERY.replace("items", "c"))
    assert first.exists() and not second.exists() and len(files(cluster)) == 2


@pytest.mark.parametrize(
    "change",
    ["SELECT vdb_compact('items')", "REINDEX TABLE items", f"DROP INDEX items_vdb; {CREATE}"],
    ids=["merge", "reindex", "drop"],
)
def test_files_of_what_is_gone_are_removed(cluster, db, change):
    db.execute(f"SET vdb.clock_rate = {QUICK}; {QUERY}")
    [old] = files(cluster)
    append(db, clustered(10, 100, 1))
    db.execute(change)
    set_last_use(old, 2)
    db.execute(QUERY)
    assert len(files(cluster)) == 1 and not old.exists() and not get_stamp(old).exists()


@pytest.mark.memory
def test_a_connection_holds_no_copy(cluster, db):
    def private_bytes(connection):
        status = Path(f"/proc/{connection.info.backend_pid}/status").read_text()
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1])

    append(db, clustered(60_000, 100, 1))
    db.execute("CREATE TABLE b AS SELECT * FROM items LIMIT 1100; SET maintenance_work_mem = '1GB'")
    db.execute(f"{CREATE.replace('items', 'b')}; SELECT vdb_compact('items'), vdb_load('items')")
    with cluster.connect() as fresh:
        fresh.execute(QUERY.replace("items", "b"))
        before = private_bytes(fresh)
        assert uses_faiss(fresh)
        assert private_bytes(fresh) - before < max(f.stat().st_size for f in files(cluster)) / 10


def test_loading_reads_the_pages_that_searches_need(cluster, method):
    with cluster.connect() as db:
        create(db, VECTORS, built=5000)
    cluster.restart()
    with cluster.connect() as db:
        db.execute("SELECT vdb_load('items'); SELECT pg_stat_force_next_flush()")
        reads = "SELECT idx_blks_read FROM pg_statio_user_indexes WHERE indexrelname = 'items_vdb'"
        loaded = value(db, reads)
        db.execute(f"{QUERY}; SELECT pg_stat_force_next_flush()")
        assert value(db, reads) == loaded > 100
        db.execute("SELECT vdb_release('items')")
        assert files(cluster) == []
