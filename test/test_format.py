"""Indexes that a release stored open in this code. test/formats has their files, by version.

Running this file stores those of the present version.
"""

import re
import zipfile

import pytest
from conftest import SETTINGS
from support import column, searches, value, without_index

from tools.cluster import ROOT, Cluster

FOLDER = ROOT / "test/formats"
HEADERS = "".join(path.read_text() for path in ROOT.glob("src/storage/*.h"))
VERSION = re.search(r"#define VDB_FORMAT_VERSION (\d+)", HEADERS)[1]

# Nothing that makes the tables may change: the stored indexes lead to their rows.
POINT = """ARRAY(SELECT (n * 7919 + j * 104729) % 1009 * (n + j) % 199 - 99
                 FROM generate_series(1, 24) j)::vector"""
INDEXES = {
    "lists": ("vector(24)", "<=>", "vdb (v vector_cosine_ops, tag)"),
    "graph": ("halfvec(24)", "<->", "vdb_hnsw (v halfvec_l2_ops)"),
    "faiss": ("vector(24)", "<#>", "vdb_faiss (v vector_ip_ops) WITH (factory = 'IVF8,SQ8')"),
    "bits": ("bit(24)", "<~>", "vdb (v bit_hamming_ops)"),
    "terms": ("sparsevec(24)", "<#>", "vdb (v sparsevec_ip_ops)"),
}


def insert(db, name, first, last):
    kind = INDEXES[name][0]
    vector = f"binary_quantize({POINT})" if name == "bits" else POINT
    db.execute(f"""INSERT INTO {name}
                   SELECT n, 't' || n % 9, CASE WHEN n <> 7 THEN {vector}::{kind} END
                   FROM generate_series({first}, {last}) n""")


def make(cluster):
    """Each has an indexed run, a flat one, a log and dead rows. Returns the files, once stopped.

    Being unlogged, their pages name no position in the WAL of the server that wrote them.
    """
    paths = {}
    with cluster.connect() as db:
        db.execute("CREATE EXTENSION vdb")
        for name, (kind, _, index) in INDEXES.items():
            db.execute(f"CREATE UNLOGGED TABLE {name} (id int, tag text, v {kind})")
            insert(db, name, 1, 1100)
            db.execute(f"CREATE INDEX {name}_index ON {name} USING {index}")
            insert(db, name, 1101, 1130)
            db.execute(f"SELECT vdb_flush('{name}')")
            insert(db, name, 1131, 1150)
            db.execute(f"DELETE FROM {name} WHERE id % 50 = 0")
            db.execute(f"VACUUM (INDEX_CLEANUP on) {name}")
            paths[name] = cluster.data / value(db, f"SELECT pg_relation_filepath('{name}_index')")
    cluster.stop()
    return paths


def assert_whole(db, name):
    db.execute(f"SELECT vdb_check('{name}')")
    found = 0
    for row in range(1, 1150, 115):
        distance = f"v {INDEXES[name][1]} (SELECT v FROM {name} WHERE id = {row})"
        for where in ("true", "tag = 't3'"):
            query = f"SELECT {distance} FROM {name} WHERE {where} ORDER BY 1 LIMIT "
            assert searches(db, f"{query} 10")
            assert db.execute(f"{query} 2000").fetchall() == without_index(db, f"{query} 2000")
            kth = without_index(db, f"{query} 10")[-1][0]
            found += sum(each <= kth for each in column(db, f"{query} 10"))
    assert found >= 0.9 * 200


@pytest.mark.parametrize("version", range(1, int(VERSION) + 1))
def test_stored_indexes_open(version):
    # The server that wrote the pages kept no checksums of its own in them.
    with Cluster({**SETTINGS, "ignore_checksum_failure": "on", "enable_seqscan": "off"}) as cluster:
        with zipfile.ZipFile(FOLDER / f"{version}.zip") as stored:
            for name, path in make(cluster).items():
                path.write_bytes(stored.read(name))
        cluster.start()
        with cluster.connect() as db:
            db.execute("SET jit = off")
            for name in INDEXES:
                assert_whole(db, name)
                insert(db, name, 1151, 1200)
                db.execute(f"SELECT vdb_compact('{name}')")
                assert_whole(db, name)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with (
        Cluster(SETTINGS) as server,
        zipfile.ZipFile(FOLDER / f"{VERSION}.zip", "x", zipfile.ZIP_LZMA) as archive,
    ):
        for member, file in make(server).items():
            archive.writestr(member, file.read_bytes())
