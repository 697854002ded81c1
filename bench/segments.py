"""Measures searches that are split: over partitions, and between two processes."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack

from bench import server, table, truth
from bench.client import Client, Mode, search_records
from bench.datasets import Dataset
from bench.methods import HNSW, VDB, Method
from bench.results import TARGETS, Point, SetResult, Split, ms_at
from tools.cluster import Cluster

PARTITIONS = (8, 64, 512)
MAX_ROWS = 500_000  # of a set that is partitioned, as each count takes another copy of it
QUERIES = 300
SLOW_QUERIES = 4
ROUNDS = 5
STOCK = "RESET ALL"

# Stock, so that the index does not fit.
SMALL_BUFFERS = "128MB"

# It takes milliseconds, and says so.
DEAR_FUNCTION = """
CREATE OR REPLACE FUNCTION dear(bigint) RETURNS boolean PARALLEL SAFE COST 1000000
LANGUAGE plpgsql AS 'BEGIN RETURN md5(repeat($1::text, 200000)) < ''3''; END'"""


def partition(cluster: Cluster, data: Dataset, method: Method, count: int) -> None:
    """A table `parts`, with equal ranges of the ids of items."""
    size = -(-len(data.rows) // count)
    script = [
        f"SET maintenance_work_mem = '{server.build_memory(data)}'",
        "CREATE TABLE parts (LIKE items) PARTITION BY RANGE (id)",
        *(
            f"CREATE TABLE p{i} PARTITION OF parts"
            f" FOR VALUES FROM ({i * size}) TO ({(i + 1) * size})"
            for i in range(count)
        ),
        "INSERT INTO parts TABLE items",
        *(f"ALTER TABLE p{i} SET (parallel_workers = {server.WORKERS})" for i in range(count)),
        method.create_index(data).replace(f"{method.name} ON items", "ON parts"),
        *(f"ALTER TABLE p{i} RESET (parallel_workers)" for i in range(count)),
        "VACUUM ANALYZE parts",
        "CHECKPOINT",
    ]
    cluster.psql(";\n".join(script), method.extension)


class Timer:
    """Times several searches in turns, so that a noisy spell falls on all of them alike."""

    def __init__(self, cluster: Cluster, data: Dataset, stack: ExitStack) -> None:
        self.cluster, self.data, self.stack = cluster, data, stack
        self.kind = next(iter(data.queries))
        self.trials: list[tuple[Point, Client, str, list[bytes]]] = []

    def add(
        self,
        method: Method,
        settings: str = STOCK,
        source: str = "items",
        mode: Mode = "binary",
        queries: int = QUERIES,
        server: Cluster | None = None,
    ) -> Point:
        client = self.stack.enter_context(
            Client((server or self.cluster).conninfo(method.extension))
        )
        client.execute(settings)
        sql = table.search_sql(self.data.metric).replace("items", source)
        records = search_records(mode, self.data.metric, self.data.queries[self.kind][:queries])
        if mode == "literal":
            records = [record.replace(b"items", source.encode()) for record in records]
        recall = truth.recall(self.data, self.kind, client.run(mode, sql, records).ids)
        self.trials.append((Point(method.name, mode, settings, recall, []), client, sql, records))
        return self.trials[-1][0]

    def run(self) -> None:
        for _ in range(ROUNDS):
            for point, client, sql, records in self.trials:
                point.rounds.append(client.run(point.mode, sql, records).ms)


def measure_partitions(cluster: Cluster, data: Dataset, count: int, rival: bool) -> Split:
    methods = [VDB, HNSW] if rival else [VDB]
    for method in methods:
        partition(cluster, data, method, count)
    with ExitStack() as stack:
        timer = Timer(cluster, data, stack)
        one = f"parts WHERE id < {-(-len(data.rows) // count)}"
        points = [timer.add(VDB, source=source) for source in ("items", "parts", one, "p0")]
        literal = timer.add(VDB, source="parts", mode="literal", queries=QUERIES // 10)
        curve: list[Point] = []
        for value in HNSW.sweep(len(data.rows)) if rival else []:
            curve.append(timer.add(HNSW, f"SET {HNSW.setting} = {value}", "parts"))
            if curve[-1].recall >= max(points[1].recall, TARGETS[0]):
                break
        timer.run()
    for method in methods:
        cluster.psql("DROP TABLE parts", method.extension)
    whole, split, pruned, alone = points
    hnsw_ms = ms_at(curve, split.recall) if rival else None
    return Split(whole.ms, split.ms, split.recall, literal.ms, pruned.ms, alone.ms, hnsw_ms)


def measure_parallel(cluster: Cluster, data: Dataset, result: SetResult, rival: bool) -> None:
    buffers = cluster.psql(f"{DEAR_FUNCTION}; SHOW shared_buffers", VDB.extension).strip()
    workers = "SET max_parallel_workers_per_gather = {}".format
    exact = "SET vdb.recall = 1"
    unindexed = "SET enable_indexscan = off; SET enable_seqscan = on"
    cases = {"exact": (exact, "items"), "dear filter": (STOCK, "items WHERE dear(id)")}
    with ExitStack() as stack:
        timer = Timer(cluster, data, stack)

        def both(method: Method, settings: str, source: str) -> list[Point]:
            return [
                timer.add(method, each, source, queries=SLOW_QUERIES if method.ours else 1)
                for each in (f"{settings}; {workers(count)}" for count in (0, server.WORKERS))
            ]

        points = {f"vdb, {name}": both(VDB, *case) for name, case in cases.items()}
        if rival:
            points["pgvector with no index"] = both(HNSW, unindexed, "items")
        timer.run()
    for name, (alone, stock) in points.items():
        result.parallel[f"{name}, in {buffers} of buffers"] = (alone.ms, stock.ms)


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    if VDB not in methods:
        return
    with cluster.connect(VDB.extension) as db:
        table.show_only(db, VDB.name)
    print(f"{data.name}: searching in parallel", file=sys.stderr)
    measure_parallel(cluster, data, result, HNSW in methods)
    for count in PARTITIONS if len(data.rows) <= MAX_ROWS else ():
        print(f"{data.name}: searching {count} partitions", file=sys.stderr)
        rival = HNSW in methods and count == PARTITIONS[0]
        result.splits[count] = measure_partitions(cluster, data, count, rival)
    cluster.restart({"shared_buffers": SMALL_BUFFERS})
    measure_parallel(cluster, data, result, False)
    cluster.restart(server.SETTINGS)
