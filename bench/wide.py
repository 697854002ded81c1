"""Compares vdb with pgvector's HNSW, varying one thing at a time from an ordinary search."""

import argparse
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median

from bench import cases, datasets, plot, report, server, table, ways
from bench.cases import QUERIES, Case
from bench.client import Client
from bench.datasets import Vectors
from bench.methods import HNSW, METHODS, VDB, VDB_HNSW
from bench.results import Comparison
from bench.search import Trial
from tools.cluster import Cluster

SOME_ROWS = 30_000
CHUNK = 50_000

Compare = Callable[..., list[Comparison]]


def load(cluster: Cluster, parts: Iterator[Vectors], queries: Vectors, kind: str) -> Compare:
    """Fills the table `cases`, and returns what compares on it, given the rest of a Case."""
    rows, dim = 0, queries.shape[1]
    with ExitStack() as stack:
        both = [stack.enter_context(cluster.connect(method.extension)) for method in (VDB, HNSW)]
        for db in both:
            db.execute(f"CREATE UNLOGGED TABLE items (id bigint, embedding vector({dim}))")
        for part in parts:
            for db in both:
                table.copy_rows(db, part, rows)
            rows += len(part)
        cases.derive(cluster, f"embedding::{kind}({dim})", rows)
        for db in both:
            db.execute("DROP TABLE items")
    texts = {"": list(map(table.to_text, queries[:QUERIES]))}
    return lambda name, metric, *others, **rest: cases.measure(
        cluster, Case(f"{name}, {rows:,} x {dim}", metric, kind, texts, **rest), *others
    )


def text(cluster: Cluster, rows: int, kind: str = "vector") -> Compare:
    """Rows from all over the set."""
    data = datasets.load("text")
    part = data.rows[:: len(data.rows) // rows]
    return load(cluster, iter([part]), data.queries["held-out"], kind)


def generated(cluster: Cluster, rows: int, dim: int, kind: str = "vector") -> Compare:
    draw = datasets.generator(dim)
    parts = (draw(min(CHUNK, rows - first)) for first in range(0, rows, CHUNK))
    return load(cluster, parts, draw(QUERIES), kind)


def queries(cluster: Cluster) -> Iterator[Comparison]:
    wide = {"ks": (1, 10, 100, 1000), "recalls": (0.9, 0.95, 0.99), "ways": ways.ALL}
    yield from text(cluster, 300_000)("text", "cosine", **wide)


def indexes(cluster: Cluster) -> Iterator[Comparison]:
    yield from text(cluster, SOME_ROWS)("vector, cosine", "cosine", VDB_HNSW, METHODS["ivf_sq8"])
    for metric in ("l2", "ip", "l1"):
        yield from text(cluster, SOME_ROWS)(f"vector, {metric}", metric, VDB_HNSW)
    for metric in ("cosine", "l2", "ip", "l1"):
        yield from text(cluster, SOME_ROWS, "halfvec")(f"halfvec, {metric}", metric)


def small(cluster: Cluster) -> Iterator[Comparison]:
    both = (ways.PLAIN, ways.LITERAL)
    for rows in (1000, 3000, 10_000):
        yield from text(cluster, rows)("text", "cosine", ks=(1, 10, 100), ways=both)


def dimensions(cluster: Cluster) -> Iterator[Comparison]:
    yield from generated(cluster, 100_000, 64)("generated", "l2")
    yield from generated(cluster, SOME_ROWS, 960)("generated", "l2")
    yield from generated(cluster, SOME_ROWS, 1536)(
        "generated", "cosine", ks=(10, 100), ways=ways.ALL
    )
    yield from generated(cluster, SOME_ROWS, 3072, "halfvec")("generated halfvec", "cosine")


def large(cluster: Cluster) -> Iterator[Comparison]:
    conditions = (ways.PLAIN, ways.STOCK, ways.COLD)
    yield from generated(cluster, 5_000_000, 64)("generated", "cosine", ways=conditions)


def cost_of_loading(cluster: Cluster) -> float:
    """How many times as long a look-up by key takes, planning included, once vdb is loaded."""
    cluster.psql("CREATE TABLE plain (id int PRIMARY KEY, n int)", VDB.extension)
    cluster.psql("INSERT INTO plain SELECT n, n FROM generate_series(0, 999) n", VDB.extension)
    sql = "SELECT n FROM plain WHERE id >= {} ORDER BY id LIMIT 1"
    records = [sql.format(i).encode() for i in range(1000)]
    rounds: tuple[list[float], list[float]] = [], []
    for seed in range(20):
        with ExitStack() as stack:
            both = [stack.enter_context(Client(cluster.conninfo(VDB.extension))) for _ in rounds]
            both[0].execute("LOAD 'vdb'")
            runs = (partial(client.run, "literal", sql) for client in both)
            trials = [
                Trial(run, records, 0.01, each) for run, each in zip(runs, rounds, strict=True)
            ]
            for trial in random.Random(seed).sample(trials * 3, 6):
                trial.time()
    return median(rounds[0]) / median(rounds[1])


PARTS = {part.__name__: part for part in (queries, indexes, small, dimensions, large)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.wide", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    names = parser.parse_args().parts
    with server.start([VDB, HNSW]) as cluster:
        machine, found = server.describe(cluster), []
        print(
            f"{machine}.\nA query without vectors takes {cost_of_loading(cluster):.3f}x as long.\n"
        )
        for name in names:
            part = list(PARTS[name](cluster))
            print(report.comparison_table(part), end="", flush=True)
            found += part
            plot.draw_ratios(machine, found, report.OUTPUT / "wide.png")


if __name__ == "__main__":
    main()
