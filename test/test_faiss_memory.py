"""An allocation that fails anywhere in FAISS raises SQLSTATE 53200, and the backend survives."""

import numpy as np
import psycopg
import pytest
from support import clustered, column, search_sql, searches, value

from bench import table
from tools.cluster import ROOT, Cluster, pg_path, run

pytestmark = pytest.mark.memory

VECTORS = clustered(1200, 8)
QUERY = search_sql(VECTORS[5], k=3)
METHODS = [
    "vdb (embedding)",
    "vdb_hnsw (embedding)",
    *(
        f"vdb_faiss (embedding) WITH (factory = '{factory}')"
        for factory in ("SQ8", "IVF8,PQ2x4", "IVF8,RaBitQ", "IVF8_HNSW4,Flat", "HNSW4,PQ2x4")
    ),
]
MAX_COUNT = 2**31 - 1


@pytest.fixture(scope="module")
def cluster():
    """A server whose operator new is that of failing_new.c."""
    with Cluster({"fsync": "off", "vdb.background": "off", "jit": "off"}) as server:
        server.create_database("with_vdb")
        path = server.directory / "failing_new.so"
        include = ("-isystem", pg_path("includedir-server"), "-isystem", pg_path("includedir"))
        options = ("-std=gnu23", "-D_GNU_SOURCE", "-shared", "-fPIC", "-fexceptions", "-Wl,-z,lazy")
        run("gcc", *options, *include, "-o", path, ROOT / "test/failing_new.c", "-lstdc++")
        path.chmod(0o755)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(path))
            server.restart({"session_preload_libraries": path})
        yield server


def fail_allocations(db, first, last):
    db.execute(f"""SET failing_new.allocation_count = 0; SET failing_new.first_failure = {first};
                   SET failing_new.last_failure = {last}""")


def count_failures(db, statement, sample_count):
    """Run `statement` with one allocation failing, or with all from that one on."""
    for _ in range(2):  # the first execution also initialises FAISS
        fail_allocations(db, 0, 0)
        db.execute(statement)
    total = int(value(db, "SHOW failing_new.allocation_count"))
    if total == 0:
        return 0
    positions = np.concatenate(
        [np.geomspace(1, total, sample_count), np.linspace(1, total, sample_count)]
    )
    failure_count = 0
    for index, first in enumerate(np.unique(positions.astype(int))):
        fail_allocations(db, first, MAX_COUNT if index % 2 else first)
        try:
            db.execute(statement)
        except psycopg.errors.OutOfMemory:
            failure_count += 1
    fail_allocations(db, 0, 0)
    return failure_count


@pytest.mark.parametrize("definition", METHODS)
def test_failed_allocation_raises_out_of_memory(db, definition):
    db.execute("SET max_parallel_maintenance_workers = 0")
    table.load(db, VECTORS)
    db.execute(f"CREATE INDEX items_vdb ON items USING {definition}; SET enable_seqscan = off")
    expected = column(db, QUERY)

    assert count_failures(db, "REINDEX INDEX items_vdb", 8) > 0
    if not definition.startswith("vdb "):
        assert count_failures(db, QUERY, 20) > 0
        assert count_failures(db, f"SELECT vdb_release('items'); {QUERY}", 20) > 0
        assert "FAISS Searches" in searches(db, QUERY, "ANALYZE")[0]
    assert column(db, QUERY) == expected
    db.execute("SELECT vdb_check('items')")
