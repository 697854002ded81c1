"""Measures vdb.recall for every combination of rows, queries, metric, method and k."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from bench import table, truth
from bench.datasets import Parts, Vectors
from tools.cluster import Connection

METRICS = ("l2", "cosine", "ip", "l1", "hamming", "jaccard")
BIT_METRICS = ("hamming", "jaccard")
METHODS = ("vdb", "vdb_hnsw", "vdb_faiss")

# The least mean recall that a cell must have, for each value of vdb.recall.
MIN_RECALLS = {0.95: 0.94, 0.99: 0.98}

# For each k, enough queries for a standard error of about 0.01 at the default recall.
QUERY_COUNTS = {1: 200, 10: 100, 100: 30}


@dataclass(frozen=True)
class Cell:
    rows: str
    row_count: int
    metric: str
    method: str
    queries: str
    k: int
    setting: float  # vdb.recall
    recall: float
    worst_tenth: float  # the mean recall of the worst tenth of the queries
    ms: float  # for a query, without a round trip

    @property
    def passed(self) -> bool:
        return self.recall >= MIN_RECALLS[self.setting]


def convert_for_metric(vectors: Vectors, metric: str, center: Vectors) -> Vectors:
    """Bit metrics search the signs of the vectors' offsets from `center`."""
    return (vectors > center).astype(np.float32) if metric in BIT_METRICS else vectors


def format_value(expression: str, metric: str, dim: int) -> str:
    return f"binary_quantize({expression})::bit({dim})" if metric in BIT_METRICS else expression


def load_table(db: Connection, name: str, vectors: Vectors) -> None:
    db.execute(f"DROP TABLE IF EXISTS {name}")
    db.execute(f"CREATE UNLOGGED TABLE {name} (id bigint, embedding vector({vectors.shape[1]}))")
    table.copy_rows(db, vectors, name=name)
    db.execute(f"ANALYZE {name}")


def measure_metric(
    db: Connection,
    name: str,
    rows: Vectors,
    queries: Parts,
    metric: str,
    methods: Sequence[str],
    query_counts: Mapping[int, int],
) -> Iterator[Cell]:
    """The cells of one metric. `rows` and `queries` have been converted for it."""
    dim, max_count = rows.shape[1], max(query_counts.values())
    all_queries = np.concatenate([each[:max_count] for each in queries.values()])
    nearest = truth.find_nearest_distances(metric, all_queries, rows, max(query_counts))
    load_table(db, "items", rows)
    load_table(db, "queries", all_queries)
    value, query = (format_value(f"{t}.embedding", metric, dim) for t in ("items", "queries"))
    operator_class = f"{'bit' if metric in BIT_METRICS else 'vector'}_{metric}_ops"

    for method in methods:
        print(f"{name}, {len(rows):,} rows: {metric}, {method}", file=sys.stderr)
        db.execute(f"CREATE INDEX items_index ON items USING {method} (({value}) {operator_class})")
        for (number, kind), k, setting in product(enumerate(queries), query_counts, MIN_RECALLS):
            first = number * max_count
            statement = f"""
                SELECT id, ARRAY(SELECT id FROM items
                                 ORDER BY {value} {table.OPERATORS[metric]} {query} LIMIT {k})
                FROM queries WHERE id >= {first} AND id < {first + query_counts[k]}"""
            db.execute(f"SET vdb.recall = {setting}")
            if not any("VdbSearch" in line for (line,) in db.execute(f"EXPLAIN {statement}")):
                raise RuntimeError(f"the plan does not use the index: {statement}")
            start = time.perf_counter()
            answers = db.execute(statement).fetchall()
            ms = 1000 * (time.perf_counter() - start) / len(answers)
            recalls = np.sort([
                truth.count_hits(metric, all_queries[i], rows, ids, nearest[i, k - 1]) / k
                for i, ids in answers
            ])  # fmt: skip
            means = float(recalls.mean()), float(recalls[: len(recalls) // 10].mean())
            yield Cell(name, len(rows), metric, method, kind, k, setting, *means, ms)
        db.execute("DROP INDEX items_index")


def measure_cells(
    db: Connection,
    name: str,
    rows: Vectors,
    queries: Parts,
    metrics: Sequence[str],
    methods: Sequence[str],
    query_counts: Mapping[int, int] = QUERY_COUNTS,
) -> Iterator[Cell]:
    """Replaces the tables `items` and `queries`. `query_counts` maps each k to a query count."""
    center = rows.mean(axis=0)
    db.execute("SET enable_seqscan = off; SET jit = off")
    for metric in metrics:
        # Scaling a query changes the order only under these metrics.
        kinds = [kind for kind in queries if kind != "short" or metric in ("l2", "l1")]
        converted = {kind: convert_for_metric(queries[kind], metric, center) for kind in kinds}

        # Bit strings get the same engine under every method, and L1 gets vdb_hnsw's under vdb.
        distinct_methods = methods[:1] if metric in BIT_METRICS else methods
        if metric == "l1" and "vdb" in methods:
            distinct_methods = [method for method in methods if method != "vdb_hnsw"]
        converted_rows = convert_for_metric(rows, metric, center)
        yield from measure_metric(
            db, name, converted_rows, converted, metric, distinct_methods, query_counts
        )
