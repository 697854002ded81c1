"""Measures what writes do to an index, and to the searches that run beside them."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

import numpy as np

from bench import table, truth
from bench.client import Answers, Client, search_records
from bench.datasets import Dataset
from bench.ingest import BATCH, ROWS, Ids, Workload, workload
from bench.methods import VDB, Method
from bench.results import Aged, Ageing, SetResult
from tools.cluster import Cluster, wait_until

STEADY_RATE = 5000  # rows a second
STEADY_ROWS = 100_000
CHURN_PASSES = 5
ROUNDS = 5


def searcher(work: Workload, stack: ExitStack) -> Callable[[], Answers]:
    client = stack.enter_context(Client(work.cluster.conninfo(work.method.extension)))
    records = search_records("binary", work.data.metric, work.data.queries["held-out"])
    return lambda: client.run("binary", table.search_sql(work.data.metric), records)


def paced(rate: int, batches: Sequence[bytes], write: Callable[[int, bytes], object]) -> None:
    start = time.perf_counter()
    for i, batch in enumerate(batches):
        time.sleep(max(start + i * BATCH / rate - time.perf_counter(), 0))
        write(i, batch)


def against_fresh(work: Workload) -> Aged:
    """Compares the index with a new one on the same table, in alternating rounds."""
    size = int(work.execute("SELECT pg_relation_size('vdb')"))
    runs = int(work.execute("SELECT runs FROM vdb_indexes"))
    work.execute(work.method.create_index(work.data).replace("INDEX vdb", "INDEX fresh"))
    times: dict[str, list[float]] = {"vdb": [], "fresh": []}
    recalls = {}
    with ExitStack() as stack, work.connect() as db:
        search = searcher(work, stack)
        for _ in range(ROUNDS + 1):
            for name, rounds in times.items():
                table.show_only(db, name)
                answers = search()
                rounds.append(answers.ms)
                if name not in recalls:
                    recalls[name] = truth.recall(work.data, "held-out", answers.ids)
        fresh_size = table.size(db, "fresh")
        table.show_only(db, "vdb")
    work.execute("DROP INDEX fresh")
    latency = median(times["vdb"][1:]) / median(times["fresh"][1:])
    return Aged(runs, recalls["vdb"], recalls["fresh"], latency, size / fresh_size)


def by_cluster(data: Dataset) -> Ids:
    """The rows in the order of their nearest among 50 of them."""
    centres = data.rows[np.random.default_rng(0).choice(len(data.rows), 50, replace=False)]
    parts = (data.rows[start : start + BATCH] for start in range(0, len(data.rows), BATCH))
    nearest = [truth.distances("l2", part, centres).argmin(axis=1) for part in parts]
    return np.argsort(np.concatenate(nearest), kind="stable")


def search_under_load(work: Workload, ids: Ids) -> tuple[float, float]:
    """The median query while the last rows arrive, and the mean of those before and after."""
    work.reset(ids[:-STEADY_ROWS])
    batches = work.batches(ids[-STEADY_ROWS:])
    with ExitStack() as stack, work.connect() as db, ThreadPoolExecutor(1) as pool:
        search = searcher(work, stack)

        def idle() -> float:
            return median([search().median_ms for _ in range(ROUNDS + 1)][1:])

        before = idle()
        writer = pool.submit(paced, STEADY_RATE, batches, lambda _, batch: table.copy(db, [batch]))
        loaded = []
        while not writer.done():
            loaded.append(search().median_ms)
        writer.result()
        work.settle()
        return median(loaded), (before + idle()) / 2


def churn(work: Workload, ids: Ids) -> Aged:
    """Deletes and reinserts every row, in a new random order each time, under autovacuum."""
    work.reset(ids)
    work.execute("ALTER SYSTEM SET autovacuum = on; ALTER SYSTEM SET autovacuum_naptime = 1")
    work.execute("SELECT pg_reload_conf()")
    with work.connect() as db:
        for seed in range(CHURN_PASSES):
            order = np.random.default_rng(seed).permutation(ids)

            def swap(i: int, batch: bytes, order: Ids = order) -> None:
                with db.transaction():
                    gone = order[i * BATCH : (i + 1) * BATCH].tolist()
                    db.execute("DELETE FROM items WHERE id = ANY(%s)", [gone])
                    table.copy(db, [batch])

            paced(STEADY_RATE, work.batches(order), swap)
        vacuuming = "SELECT FROM pg_stat_progress_vacuum"
        wait_until(lambda: db.execute(vacuuming).rowcount == 0, "autovacuum", 600)
    work.execute("ALTER SYSTEM RESET ALL; SELECT pg_reload_conf()")
    work.settle()
    return against_fresh(work)


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    """Replaces the tables that the earlier stages used."""
    if not (work := workload(cluster, data, methods)):
        return
    print(f"{data.name}: ageing an index", file=sys.stderr)
    shuffled, aged = np.random.default_rng(0).permutation(ROWS), {}
    for label, ids in {
        "fed shuffled": shuffled,
        "fed sorted by cluster": by_cluster(work.data),
    }.items():
        work.reset(ids[:0])
        work.timed_copy(ids)
        aged[label] = against_fresh(work)
    result.ageing = Ageing(aged, *search_under_load(work, shuffled))
    fewer = Workload(cluster, replace(data, rows=data.rows[:STEADY_ROWS]), VDB)
    label = f"{STEADY_ROWS:,} rows, each replaced {CHURN_PASSES} times"
    aged[label] = churn(fewer, np.arange(STEADY_ROWS))
