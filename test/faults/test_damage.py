"""Damaged files give an error or the right answer. vdb_check finds it, and REINDEX mends it."""

import os
import random
import struct
from collections import defaultdict

import psycopg
import pytest
import zoo
from support import value

from tools.cluster import AS_OWNER, pg_path, run

SEED = int(os.environ.get("SEED", "0"))
PAGE, SPECIAL = 8192, 8176
KINDS = ("meta", "map", "rows", "bare", "codes")
DAMAGED = (psycopg.errors.IndexCorrupted, psycopg.errors.DataCorrupted)
HEADER, PAGES_OF_A_KIND = 24, 6


@pytest.fixture
def server(new_cluster):
    """PostgreSQL's own checksums would find the damage first."""
    server = new_cluster()
    if server.psql("SHOW data_checksums").strip() == "on":
        server.stop()
        run(*AS_OWNER, pg_path("bindir") / "pg_checksums", "--disable", "--no-sync", server.data)
        server.start()
    return server


def queries(name):
    return [zoo.search(name, *each) for each in ((10,), (10, "tenant = 3"), (10**6,))]


def used_bytes(whole, start):
    return struct.unpack_from("H", whole, start + 12)[0]


def written_pages(whole):
    """Their offsets by kind. Those that only fill up an extent are a kind of their own."""
    pages = defaultdict(list)
    for start in range(0, len(whole), PAGE):
        if any(whole[start : start + PAGE]):
            kind = KINDS[whole[start + SPECIAL + 12]]
            pages[kind if used_bytes(whole, start) > HEADER else "empty"].append(start)
    assert set(pages) == {*KINDS, "empty"}
    return pages


def damaged_copies(whole, draw):
    """Yields what was done, the file, and whether that must be noticed."""
    for kind, starts in written_pages(whole).items():
        for start in draw.sample(starts, min(len(starts), PAGES_OF_A_KIND)):
            used, needed = used_bytes(whole, start), kind != "empty"
            parts = [range(12, HEADER), range(HEADER, used + 1), range(SPECIAL, PAGE), range(PAGE)]
            for part in parts:
                offset, spoilt = draw.choice(part), bytearray(whole)
                spoilt[start + offset] ^= draw.randrange(1, 256)
                matters = 12 <= offset < used or offset >= SPECIAL
                yield f"byte {offset} of {kind} block {start // PAGE}", spoilt, matters
            before, after = whole[:start], whole[start + PAGE :]
            yield f"zeroed {kind} block {start // PAGE}", before + bytes(PAGE) + after, needed
        other = whole[start - PAGE : start] if start else whole[PAGE : 2 * PAGE]
        yield f"another page in {kind} block {start // PAGE}", before + other + after, True
        yield f"cut before {kind} block {start // PAGE}", before, needed
        yield f"cut inside {kind} block {start // PAGE}", whole[: start + 100], needed


def outcome(db, statement):
    try:
        return db.execute(statement).fetchall()
    except DAMAGED:
        return None


@pytest.mark.parametrize("name", zoo.INDEXES)
def test_index_pages(server, name):
    """Each damage goes into a copy of the table, so that one restart serves many."""
    with server.connect() as db:
        zoo.create(db, [name])
        db.execute("SET enable_seqscan = off; CHECKPOINT")
        answers = {query: outcome(db, query) for query in queries(name)}
        whole = (server.data / value(db, f"SELECT pg_relation_filepath('{name}')")).read_bytes()
    assert all(answers.values())
    cases = list(damaged_copies(whole, random.Random(SEED)))

    paths = []
    with server.connect() as db:
        for number in range(len(cases)):
            db.execute(f"""CREATE SCHEMA s{number}; SET search_path = s{number}, public;
                           CREATE TABLE items (LIKE public.items INCLUDING DEFAULTS)""")
            zoo.create_indexes(db, [name])
            files = "SELECT pg_relation_filepath('items'), pg_relation_filepath(%s)"
            paths.append([server.data / path for path in db.execute(files, [name]).fetchone()])
        heap = server.data / value(db, "SELECT pg_relation_filepath('public.items')")
    server.stop()
    for (table, index), (_, spoilt, _) in zip(paths, cases, strict=True):
        table.write_bytes(heap.read_bytes())
        index.write_bytes(spoilt)
    server.start()

    unnoticed, spared = [], 0
    with server.connect() as db:
        db.execute("SET enable_seqscan = off; SET jit = off")
        for number, (what, _, matters) in enumerate(cases):
            print(what)
            db.execute(f"SET search_path = s{number}, public")
            for query, answer in answers.items():
                assert outcome(db, query) in (answer, None), what
            if outcome(db, "SELECT vdb_check('items')") is not None:
                unnoticed += [what] * matters
                spared += 1
            outcome(db, f"SELECT * FROM vdb_index_report('{name}'), vdb_run_report('{name}')")
            if number % 7 == 0:
                for write in (zoo.insertion(3), "SELECT vdb_load('items')", zoo.COMPACT):
                    outcome(db, write + " RETURNING 1" * write.startswith("INSERT"))
                db.execute(f"REINDEX INDEX {name}")
                zoo.assert_sound(db, [name])
            db.execute("DROP TABLE items")
    assert unnoticed == []
    assert spared > 0, "copies that are not damaged where it matters must pass"


@pytest.mark.parametrize("name", ["graph", "factory"])
def test_cache_files(server, name):
    """The next search detects a write, even if the modification time is restored."""
    draw = random.Random(SEED)
    with server.connect() as db:
        zoo.create(db, [name])
        answer = outcome(db, zoo.search(name))
        [file] = server.data.glob("base/pgsql_tmp/pgsql_tmp_vdb.*")
        whole = file.read_bytes()
        for round in range(60):
            before, offset = file.stat(), draw.randrange(draw.choice([200, len(whole)]))
            with file.open("r+b") as opened:
                opened.seek(offset)
                opened.write(bytes([whole[offset] ^ draw.randrange(1, 256)]))
            if round % 2:
                os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
            assert db.execute(zoo.search(name)).fetchall() == answer
            assert file.read_bytes() == whole
