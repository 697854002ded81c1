"""The true nearest neighbours, by an exact scan in double precision, and recall against them."""

import numpy as np
from numpy.typing import NDArray

from bench.datasets import Dataset, K, Vectors, chunks

# Servers compute in single precision, so distances as close as this are ties.
TIE = 1e-6


def distances(metric: str, queries: Vectors, rows: Vectors) -> NDArray[np.float64]:
    """From each query to each row, in the order of the metric's operator. Bits are 0 and 1."""
    q, r = queries.astype(np.float64), rows.astype(np.float64)
    if metric == "l1":
        return np.array([np.abs(r - query).sum(axis=1) for query in q])
    result: NDArray[np.float64] = -q @ r.T
    if metric in ("l2", "hamming"):
        result *= 2
        result += (q * q).sum(axis=1)[:, None]
        result += (r * r).sum(axis=1)
        np.maximum(result, 0, out=result)
    elif metric == "jaccard":
        result /= np.maximum(q.sum(axis=1)[:, None] + r.sum(axis=1) + result, 1)
    elif metric == "cosine":
        norms = np.outer(np.linalg.norm(q, axis=1), np.linalg.norm(r, axis=1))
        # A zero vector has no direction and sorts last.
        result = np.divide(result, norms, out=np.full_like(result, np.inf), where=norms > 0)
    return result


def find_nearest_distances(
    metric: str, queries: Vectors, rows: Vectors, k: int
) -> NDArray[np.float64]:
    """The k least distances of each query, in ascending order."""
    nearest = np.full((len(queries), k), np.inf)
    for _, chunk in chunks(rows):
        for kept, found in zip(nearest, distances(metric, queries, chunk), strict=True):
            kept[:] = np.sort(np.append(kept, found[found < kept[-1]]))[:k]
    return nearest


def count_hits(metric: str, query: Vectors, rows: Vectors, ids: list[int], kth: float) -> int:
    """How many of the rows with these ids are within the k-th distance. A tie is a hit."""
    found = distances(metric, query[None], rows[sorted(set(ids))])
    return int((found <= kth + TIE * abs(kth)).sum())


def kth_distances(data: Dataset, kind: str) -> NDArray[np.float64]:
    path = data.folder / "truth" / f"{kind}-{data.metric}-{K}-of-{len(data.rows)}.npy"
    if not path.exists():
        nearest = find_nearest_distances(data.metric, data.queries[kind], data.rows, K)
        path.parent.mkdir(exist_ok=True)
        np.save(partial := path.with_suffix(".partial.npy"), nearest[:, -1])
        partial.rename(path)
    kth: NDArray[np.float64] = np.load(path)
    return kth


def recall(data: Dataset, kind: str, answers: list[list[int]]) -> float:
    """For answers to the first queries of a kind."""
    searches = zip(data.queries[kind], answers, kth_distances(data, kind), strict=False)
    hits = sum(count_hits(data.metric, query, data.rows, ids, kth) for query, ids, kth in searches)
    return hits / (K * len(answers))
