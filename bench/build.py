"""Loads a data set and measures the building of each index on it."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bench import memory, server, table
from bench.datasets import Dataset
from bench.methods import Method
from bench.results import Build, SetResult
from tools.cluster import Cluster

MEMORY_LIMIT = 256 * server.MB


def timed(cluster: Cluster, data: Dataset, method: Method) -> Build:
    notices: list[str] = []
    with cluster.connect(method.extension) as db:
        db.execute(f"SET maintenance_work_mem = '{server.build_memory(data)}'")
        db.execute(
            "SELECT pg_prewarm(relation) FROM pg_class, unnest(ARRAY[oid, reltoastrelid]) relation"
            " WHERE relname = 'items'"
        )
        db.execute("CHECKPOINT")
        db.add_notice_handler(lambda notice: notices.append(notice.message_primary or ""))
        start = time.perf_counter()
        db.execute(method.create_index(data))
        return Build(time.perf_counter() - start, table.size(db, method.name), notices)


def bounded(cluster: Cluster, data: Dataset, method: Method) -> int:
    """A build of its own, since sampling its memory takes CPU time from it."""
    with cluster.connect(method.extension) as db, cluster.connect() as observer:
        db.execute(f"SET maintenance_work_mem = '{MEMORY_LIMIT}B'")
        peak = memory.peak_bytes(db, observer, method.create_index(data))
        db.execute(f"DROP INDEX {method.name}")
    return peak


@contextmanager
def load_for_builds(cluster: Cluster, data: Dataset, database: str) -> Iterator[None]:
    """Create the table, whose indexes are built in parallel for the duration of the block."""
    print(f"{data.name}: loading for {database}", file=sys.stderr)
    with cluster.connect(database) as db:
        table.load(db, data.rows)
        # With its vectors in TOAST, the table looks too small to be given any workers.
        db.execute(f"ALTER TABLE items SET (parallel_workers = {server.WORKERS})")
        yield
        db.execute("ALTER TABLE items RESET (parallel_workers)")
        db.execute("CHECKPOINT")


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    """Leaves the table, with an index for each method, in the methods' databases."""
    for database in server.databases(methods):
        with load_for_builds(cluster, data, database):
            for method in (method for method in methods if method.extension == database):
                print(f"{data.name}: building {method.label}", file=sys.stderr)
                if method.ours and data.rows.nbytes > MEMORY_LIMIT:
                    result.bounded_peaks[method.name] = bounded(cluster, data, method)
                result.builds[method.name] = timed(cluster, data, method)
