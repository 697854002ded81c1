"""Builds vdb's index and pgvector's HNSW on any table, and compares searches of several kinds.

The true neighbours are those of an exact search by vdb, with all rows that tie with the last.
"""

import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from bench import server, table
from bench.client import Client
from bench.datasets import K
from bench.methods import HNSW, VDB, Method
from bench.results import TARGETS, Comparison, Point, bracket, ms_at
from bench.search import ROUNDS, Trial
from bench.truth import TIE
from bench.ways import PLAIN, Way
from tools.cluster import Cluster

QUERIES = 200
ROUND_MS = 100

Curves = dict[Method, list[Point]]


@dataclass(frozen=True)
class Case:
    """The table `cases`, and how to search it."""

    label: str
    metric: str
    kind: str  # the type
    queries: dict[str, list[str]]  # as text, by a name that may be empty
    ks: Sequence[int] = (K,)
    recalls: Sequence[float] = TARGETS[:1]
    ways: Sequence[Way] = (PLAIN,)  # all but the first only for the usual k and recall
    ours: Method = VDB

    def sql(self, select: str, k: int, limit: str = "ONLY") -> str:
        distance = f"embedding {table.OPERATORS[self.metric]} $1"
        select = select.replace("distance", distance)
        return f"SELECT {select} FROM cases ORDER BY {distance} FETCH FIRST {k} ROWS {limit}"


def build(cluster: Cluster, case: Case, method: Method) -> tuple[float, int]:
    with cluster.connect(method.extension) as db:
        db.execute("VACUUM ANALYZE cases")
        db.execute(f"""SET maintenance_work_mem = '{server.MEMORY // 5 // server.MB}MB';
                       ALTER TABLE cases SET (parallel_workers = {server.WORKERS})""")
        db.execute("SELECT pg_prewarm('cases')")
        db.execute("CHECKPOINT")
        start = time.perf_counter()
        db.execute(f"""CREATE INDEX cases_index ON cases USING {method.using}
                       (embedding {case.kind}_{case.metric}_ops) {method.options(0)}""")
        seconds = time.perf_counter() - start
        db.execute("ALTER TABLE cases RESET (parallel_workers)")
        db.execute("CHECKPOINT")
        return seconds, table.size(db, "cases_index")


def true_neighbours(cluster: Cluster, case: Case, queries: list[str]) -> dict[int, list[set[int]]]:
    nearest: dict[int, list[set[int]]] = {k: [] for k in case.ks}
    with cluster.connect(VDB.extension) as db:
        for query in queries:
            sql = case.sql("id, distance", max(case.ks), "WITH TIES")
            rows = db.execute(sql.replace("$1", f"'{query}'")).fetchall()
            for k, sets in nearest.items():
                kth = rows[:k][-1][1]
                sets.append({row for row, distance in rows if distance <= kth + TIE * abs(kth)})
    return nearest


def sweep(
    cluster: Cluster,
    case: Case,
    method: Method,
    queries: list[str],
    k: int,
    nearest: list[set[int]],
) -> list[Point]:
    curve: list[Point] = []
    sql, records = case.sql("id", k), list(map(str.encode, queries))
    with Client(cluster.conninfo(method.extension)) as client:
        for value in method.sweep(0):
            if not method.ours and int(value) < k:
                continue
            answers = client.run_under(method.setting, value, "text", sql, records)
            hits = sum(len(true & set(ids)) for ids, true in zip(answers.ids, nearest, strict=True))
            recall = hits / sum(min(len(true), k) for true in nearest)
            curve.append(Point(method.name, "text", value, recall, [answers.ms]))
            if recall >= max(case.recalls):
                break
    return curve


def time_way(
    cluster: Cluster, case: Case, way: Way, k: int, queries: list[str], curves: Curves
) -> Curves:
    """The same points, timed in shuffled rounds."""
    sql, trials = case.sql(way.select, k), []
    literal = way.mode == "literal"
    records = [(sql.replace("$1", f"'{q}'") if literal else q).encode() for q in queries]
    timed: Curves = {method: [] for method in curves}
    way.prepare(cluster)
    with ExitStack() as stack:
        for method, curve in curves.items():
            ask = way.asker(cluster, method, stack)
            for point in curve:
                timed[method].append(replace(point, rounds=[]))
                run, rounds = partial(ask, point.value, sql), timed[method][-1].rounds
                trials.append(Trial(run, records, point.ms, rounds, ROUND_MS))
            ask(curve[-1].value, sql, records)  # a new backend has yet to map its pages
        for seed in range(ROUNDS):
            for trial in random.Random(seed).sample(trials, len(trials)):
                trial.time()
    return timed


def compare(
    cluster: Cluster, case: Case, queries: list[str], k: int, nearest: list[set[int]]
) -> Iterator[tuple[Way, float, list[float]]]:
    """For each way of asking, the recalls that both reach and their milliseconds there."""
    curves = {m: sweep(cluster, case, m, queries, k, nearest) for m in (case.ours, HNSW)}
    reached = min(max(point.recall for point in curve) for curve in curves.values())
    for way in case.ways if k == K else case.ways[:1]:
        wanted = case.recalls if way == case.ways[0] else TARGETS[:1]
        recalls = sorted({min(recall, reached) for recall in wanted})
        near = {
            method: [p for p in curve if any(p in bracket(curve, recall) for recall in recalls)]
            for method, curve in curves.items()
        }
        timed = time_way(cluster, case, way, k, queries, near)
        for recall in recalls:
            yield way, recall, [ms_at(curve, recall) or 0 for curve in timed.values()]
    PLAIN.prepare(cluster)


def measure(cluster: Cluster, case: Case, *others: Method) -> list[Comparison]:
    """The table must be in both databases, and is dropped. `others` stand in for case.ours."""
    print(f"comparing {case.label}", file=sys.stderr)
    their_seconds, their_size = build(cluster, case, HNSW)
    found = []
    for ours in (case.ours, *others):
        seconds, size = build(cluster, case, ours)
        ratios = their_seconds / seconds, size / their_size
        for name, queries in case.queries.items():
            nearest = true_neighbours(cluster, case, queries)
            for k in case.ks:
                each = compare(cluster, replace(case, ours=ours), queries, k, nearest[k])
                for way, recall, (ms, theirs) in each:
                    labels = [case.label, ours.label * (ours != VDB), name, way.label]
                    label = ", ".join(filter(None, labels))
                    found.append(Comparison(label, k, recall, ms, theirs, *ratios))
        cluster.psql("DROP INDEX cases_index", ours.extension)
    for method in (VDB, HNSW):
        cluster.psql("DROP TABLE cases", method.extension)
    return found


def derive(cluster: Cluster, expression: str, rows: int) -> None:
    """Makes the table from the first rows of items, with a column of text beside the vectors."""
    for method in (VDB, HNSW):
        cluster.psql(
            f"""CREATE TABLE cases AS SELECT id, md5(id::text) AS title, {expression} AS embedding
                FROM items WHERE id < {rows}""",
            method.extension,
        )


def derive_queries(cluster: Cluster, expression: str, texts: list[str]) -> list[str]:
    with cluster.connect(VDB.extension) as db:
        sql = f"SELECT ({expression})::text FROM unnest(%s::text[]::vector[]) embedding"
        return [text for (text,) in db.execute(sql, [texts])]
