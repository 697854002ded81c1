"""Times the strongest libraries in this process, on one thread, as a ceiling for vdb's engine.

All queries go to a library in one call, so that Python adds nothing to them.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from bench import server, truth
from bench.datasets import Dataset, K, Vectors
from bench.methods import Method, steps
from bench.results import TARGETS, Library, Point, SetResult
from tools.cluster import Cluster

ROUNDS = 3
MAX_MS = 2

# Takes the queries and how widely to search.
Search = Callable[[Vectors, int], NDArray[np.int64]]

# The search, and what saves the index to a path.
Built = tuple[Search, Callable[[str], object]]


def builders(rows: Vectors, metric: str) -> Iterator[tuple[str, Callable[[], Built]]]:
    import rabitqlib

    import faiss

    dim, lists = rows.shape[1], 4 * math.isqrt(len(rows))

    def faiss_index(factory: str, setting: str) -> Built:
        faiss.omp_set_num_threads(server.CPUS)
        distance = faiss.METRIC_INNER_PRODUCT if metric == "ip" else faiss.METRIC_L2
        index = faiss.index_factory(dim, factory, distance)
        index.train(rows[:: max(len(rows) // (40 * lists), 1)])
        index.add(rows)
        faiss.omp_set_num_threads(1)

        def search(queries: Vectors, width: int) -> NDArray[np.int64]:
            faiss.ParameterSpace().set_index_parameter(index, setting, width)
            return np.asarray(index.search(queries, K)[1])

        return search, lambda path: faiss.write_index(index, path)

    def rabitq_index(kind: str, *arguments: int) -> Built:
        index = getattr(rabitqlib, kind)(dim, *arguments, metric=metric)
        index.add(rows)
        return lambda queries, width: index.search(queries, K, width, num_threads=1)[0], index.save

    yield "FAISS HNSW16,SQ8", lambda: faiss_index("HNSW16,SQ8", "efSearch")
    yield "rabitqlib IVF", lambda: rabitq_index("IvfIndex", lists)
    yield "rabitqlib HNSW", lambda: rabitq_index("HnswIndex")
    yield "rabitqlib SymphonyQG", lambda: rabitq_index("SymqgIndex")


def sweep(name: str, search: Search, data: Dataset, kind: str, queries: Vectors) -> list[Point]:
    curve: list[Point] = []
    for value in steps(K, 2000):
        rounds = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            ids = search(queries, int(value))
            rounds.append(1000 * (time.perf_counter() - start) / len(queries))
        curve.append(Point(name, "binary", value, truth.recall(data, kind, ids.tolist()), rounds))
        if curve[-1].recall >= TARGETS[-1] or curve[-1].ms > MAX_MS:
            break
    return curve


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    def points(vectors: Vectors) -> Vectors:
        """Unit vectors are in the same order under L2 as under cosine."""
        norms = np.linalg.norm(vectors, axis=1, keepdims=True) if data.metric == "cosine" else 1
        return np.ascontiguousarray(vectors / norms, np.float32)

    for name, build in builders(points(data.rows), "ip" if data.metric == "ip" else "l2"):
        print(f"{data.name}: timing {name}", file=sys.stderr)
        start = time.perf_counter()
        search, save = build()
        seconds, path = time.perf_counter() - start, cluster.directory / "library"
        save(str(path))
        library = result.libraries[name] = Library(seconds, path.stat().st_size)
        path.unlink()
        for kind, queries in data.queries.items():
            library.curves[kind] = sweep(name, search, data, kind, points(queries))
        del search, save
