"""Measures writing to indexed tables.

pgvector's HNSW takes many minutes over what vdb takes in seconds, so it is timed on a few thousand
rows, added when it holds half of the set. That stands for its mean rate over the whole.
"""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bench import table
from bench.client import Client, search_records
from bench.datasets import Dataset
from bench.methods import HNSW, VDB, Method
from bench.results import Ingest, Rates, SetResult
from tools.cluster import Cluster, Connection

ROWS = 300_000
BATCH = 1000
WRITERS = 4
SINGLE_ROWS = 3000
HNSW_BATCHES = 8

Ids = NDArray[np.int64]


class Workload:
    """The table items in one method's database, fed with rows of a data set."""

    def __init__(self, cluster: Cluster, data: Dataset, method: Method) -> None:
        self.cluster, self.data, self.method = cluster, data, method

    def connect(self) -> Connection:
        return self.cluster.connect(self.method.extension)

    def execute(self, script: str) -> str:
        return self.cluster.psql(script, self.method.extension)

    def reset(self, ids: Ids) -> None:
        """Start again from an index built over these rows."""
        with self.connect() as db:
            db.execute("DROP TABLE IF EXISTS items")
            table.create(db, self.data.rows.shape[1])
            for batch in self.batches(ids):
                table.copy(db, [batch])
            db.execute("SET maintenance_work_mem = '2GB'")
            db.execute(self.method.create_index(self.data))
            db.execute("RESET maintenance_work_mem; ANALYZE items")
            db.execute("CHECKPOINT")

    def batches(self, ids: Ids) -> list[bytes]:
        parts = (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))
        return [table.to_tuples(part, self.data.rows[part]) for part in parts]

    def settle(self) -> None:
        if self.method.ours:
            with self.connect() as db:
                db.execute("SELECT vdb_wait('items')")

    def copy(self, batches: Sequence[bytes]) -> None:
        with self.connect() as db:
            for batch in batches:
                table.copy(db, [batch])

    def timed(self, rows: int, write: Callable[[], object]) -> tuple[float, float]:
        """Rows a second and WAL bytes a row, counted until the index has settled."""
        position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
        wal, start = int(self.execute(position)), time.perf_counter()
        write()
        self.settle()
        return rows / (time.perf_counter() - start), (int(self.execute(position)) - wal) / rows

    def timed_copy(self, ids: Ids, writers: int = 1) -> tuple[float, float]:
        batches = self.batches(ids)
        shares = [batches[i::writers] for i in range(writers)]
        with ThreadPoolExecutor(writers) as pool:
            return self.timed(len(ids), lambda: list(pool.map(self.copy, shares)))

    def timed_singly(self, ids: Ids) -> float:
        """One transaction a row. The new rows' ids are negative."""
        records = search_records("binary", self.data.metric, self.data.rows[ids])
        self.execute("CREATE SEQUENCE single INCREMENT -1 OWNED BY items.id")
        insert = "INSERT INTO items VALUES (nextval('single'), $1)"
        with Client(self.cluster.conninfo(self.method.extension)) as client:
            return self.timed(len(ids), lambda: client.run("binary", insert, records))[0]


def hnsw_rates(work: Workload, ids: Ids) -> Rates:
    half, count = len(ids) // 2, HNSW_BATCHES * BATCH
    work.reset(ids[:half])
    single = work.timed_singly(ids[-SINGLE_ROWS:])  # also pays for most full-page images
    copy, wal = work.timed_copy(ids[half : half + count])
    return Rates(
        copy, work.timed_copy(ids[half + count : half + 2 * count], WRITERS)[0], single, wal
    )


def workload(cluster: Cluster, data: Dataset, methods: Sequence[Method]) -> Workload | None:
    """vdb's, unless it is left out or the set is too small."""
    if VDB not in methods or len(data.rows) < ROWS:
        return None
    return Workload(cluster, replace(data, rows=data.rows[:ROWS]), VDB)


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    """Replaces the tables that the earlier stages used."""
    if not (work := workload(cluster, data, methods)):
        return
    print(f"{data.name}: ingesting", file=sys.stderr)
    shuffled = np.random.default_rng(0).permutation(ROWS)
    theirs = hnsw_rates(Workload(cluster, work.data, HNSW), shuffled) if HNSW in methods else None

    work.reset(shuffled[:0])
    work.execute("DROP INDEX vdb")
    batches = work.batches(shuffled)
    start = time.perf_counter()
    work.copy(batches)
    unindexed = ROWS / (time.perf_counter() - start)

    work.reset(shuffled[:0])
    copy, wal = work.timed_copy(shuffled)
    single = work.timed_singly(shuffled[:SINGLE_ROWS])
    work.reset(shuffled[:0])
    ours = Rates(copy, work.timed_copy(shuffled, WRITERS)[0], single, wal)
    result.ingest = Ingest({VDB.name: ours} | ({HNSW.name: theirs} if theirs else {}), unindexed)
