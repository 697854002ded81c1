"""Measures searches with a WHERE clause.

Each column stands three times: with no index, with a B-tree, and as a filter column of vdb's index.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench import server, table, truth
from bench.client import Client, Mode, search_records
from bench.datasets import Dataset, K, chunks
from bench.methods import HNSW, VDB, Method
from bench.results import Filtered, Point, SetResult, ms_at
from bench.segments import MAX_ROWS
from tools.cluster import Cluster

SELECTIVITIES = (0.5, 0.1, 0.01, 0.001, 0.0001)
TENANTS = 1000
QUERIES, TIMED, SORTED = 100, 20, 2
ROUNDS = 3
SUFFIXES = {"no index": "", "B-tree": "_b", "filter column": "_f"}
ITERATIVE = "SET enable_sort = off; SET hnsw.iterative_scan = relaxed_order; SET hnsw.ef_search = "
EF_SEARCH = (40, 160, 640)
SORTING = "SET enable_indexscan = off; SET enable_seqscan = on"

Tags = dict[str, NDArray[np.int64]]


@dataclass(frozen=True)
class Cell:
    label: str
    column: str
    operator: str
    values: list[int]  # one for all queries, or one for each

    def value(self, query: int) -> int:
        return self.values[query % len(self.values)]

    def source(self, suffix: str, query: int) -> str:
        return f"tagged WHERE {self.column}{suffix} {self.operator} {self.value(query)}"

    def passing(self, tags: Tags, query: int) -> NDArray[np.bool_]:
        compare = np.less if self.operator == "<" else np.equal
        return np.asarray(compare(tags[self.column], self.value(query)))


def make_tags(data: Dataset) -> Tags:
    """`correlated` ranks the rows by distance from one, and so excludes most neighbourhoods."""
    random, count = np.random.default_rng(0), len(data.rows)
    gaps = [truth.distances(data.metric, data.rows[:1], part)[0] for _, part in chunks(data.rows)]
    sizes = 1 / np.arange(1, TENANTS + 1)
    return {
        "unrelated": random.permutation(count),
        "correlated": np.concatenate(gaps).argsort().argsort(),
        "tenant": random.choice(TENANTS, count, p=sizes / sizes.sum()),
    }


def cells(tags: Tags) -> Iterator[Cell]:
    for column in ("unrelated", "correlated"):
        for share in SELECTIVITIES:
            yield Cell(f"{column}, {share * 100:g}%", column, "<", [int(share * len(tags[column]))])
    yield Cell(f"{TENANTS:,} tenants", "tenant", "=", tags["tenant"][:QUERIES].tolist())


def load(cluster: Cluster, data: Dataset, method: Method, tags: Tags) -> None:
    columns = [f"{name} AS {name}{suffix}" for name in tags for suffix in SUFFIXES.values()]
    arrays = ", ".join(["%s::int[]"] * len(tags))
    index = method.create_index(data).replace(f"{method.name} ON items", "ON tagged")
    if method.ours:
        index = index.replace("_ops", "_ops" + "".join(f", {name}_f" for name in tags))
    with cluster.connect(method.extension) as db:
        db.execute(
            f"CREATE TABLE tagged AS SELECT id, embedding, {', '.join(columns)} FROM items"
            f" JOIN unnest({arrays}) WITH ORDINALITY t({', '.join(tags)}, n) ON id = n - 1",
            [values.tolist() for values in tags.values()],
        )
        db.execute(f"""SET maintenance_work_mem = '{server.build_memory(data)}';
                       ALTER TABLE tagged SET (parallel_workers = {server.WORKERS}); {index};
                       ALTER TABLE tagged RESET (parallel_workers);
                       {";".join(f"CREATE INDEX ON tagged ({name}_b)" for name in tags)}""")
        db.execute("VACUUM ANALYZE tagged")
        db.execute("CHECKPOINT")


class Trials:
    """The ways to answer one cell's queries. Those whose filter varies are sent as literal SQL."""

    def __init__(self, data: Dataset, cell: Cell, nearest: list[set[int]]) -> None:
        self.data, self.cell, self.nearest = data, cell, nearest
        self.mode: Mode = "binary" if len(cell.values) == 1 else "literal"
        self.each: list[tuple[Point, Client, str, list[bytes]]] = []

    def add(self, client: Client, settings: str, suffix: str, count: int = QUERIES) -> Point:
        data, source = self.data, self.cell.source
        sql = table.search_sql(data.metric).replace("items", source(suffix, 0))
        records = search_records(self.mode, data.metric, next(iter(data.queries.values()))[:count])
        if self.mode == "literal":
            records = [
                r.replace(b"items", source(suffix, i).encode()) for i, r in enumerate(records)
            ]
        client.execute(f"RESET ALL; DISCARD PLANS; {settings}")
        answers = list(zip(client.run(self.mode, sql, records).ids, self.nearest, strict=False))
        recall = sum(len(true & set(ids)) for ids, true in answers) / sum(
            min(len(true), K) for _, true in answers
        )
        self.each.append((Point("", self.mode, settings, recall, []), client, sql, records[:TIMED]))
        return self.each[-1][0]

    def run(self) -> None:
        for _ in range(ROUNDS):
            for point, client, sql, records in self.each:
                client.execute(f"RESET ALL; DISCARD PLANS; {point.value}")
                point.rounds.append(client.run(self.mode, sql, records).ms)


def true_neighbours(gaps: NDArray[np.float64], passing: NDArray[np.bool_]) -> set[int]:
    ids = np.flatnonzero(passing)
    kth = np.sort(gaps[ids])[:K].max(initial=-np.inf)
    return set(ids[gaps[ids] <= kth + truth.TIE * abs(kth)].tolist())


def measure_cell(trials: Trials, vdb: Client, rival: Client | None) -> Filtered:
    ours = {name: trials.add(vdb, "SET enable_seqscan = on", s) for name, s in SUFFIXES.items()}
    curve: list[Point] = []
    for width in EF_SEARCH if rival else ():
        assert rival
        curve.append(trials.add(rival, f"{ITERATIVE}{width}", ""))
        stalled = len(curve) > 1 and curve[-1].recall <= curve[-2].recall
        if stalled or curve[-1].recall >= max(point.recall for point in ours.values()):
            break
    count = SORTED if trials.mode == "binary" else TIMED
    sorts = [trials.add(rival, SORTING, suffix, count) for suffix in ("", "_b")] if rival else []
    trials.run()

    best = max(curve, key=lambda point: point.recall, default=None)
    return Filtered(
        ours,
        {name: ms_at(curve, p.recall) or best.ms for name, p in ours.items()} if best else {},
        best.recall if best else None,
        [point.ms for point in sorts],
    )


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    if VDB not in methods or len(data.rows) > MAX_ROWS:
        return
    print(f"{data.name}: searching with filters", file=sys.stderr)
    tags, queries = make_tags(data), next(iter(data.queries.values()))[:QUERIES]
    gaps = np.hstack([truth.distances(data.metric, queries, part) for _, part in chunks(data.rows)])
    with ExitStack() as stack:
        clients = {}
        for method in {VDB, HNSW} & set(methods):
            load(cluster, data, method, tags)
            stack.callback(cluster.psql, "DROP TABLE tagged", method.extension)
            clients[method] = stack.enter_context(Client(cluster.conninfo(method.extension)))
        for cell in cells(tags):
            nearest = [true_neighbours(each, cell.passing(tags, i)) for i, each in enumerate(gaps)]
            trials = Trials(data, cell, nearest)
            result.filters[cell.label] = measure_cell(trials, clients[VDB], clients.get(HNSW))
