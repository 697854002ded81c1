"""The rows that every client stores, and the right answers."""

import numpy as np
from support import clustered, true_distances

COUNT, DIM, K = 2000, 32, 5

# Every type holds these exactly.
VECTORS = clustered(COUNT, DIM).astype(np.float16).astype(np.float32)
QUERY = clustered(1, DIM, seed=1)[0].astype(np.float16).astype(np.float32)


def distances(metric):
    if metric == "hamming":
        return ((VECTORS > 0) != (QUERY > 0)).sum(axis=1)
    if metric == "cosine":
        return 1 + true_distances(VECTORS, QUERY, metric) / np.linalg.norm(QUERY)
    return true_distances(VECTORS, QUERY, metric)


def assert_nearest(found, metric, among=None):
    """`found` pairs ids with distances. They are K of the nearest 2K, truly measured, in order."""
    ids, measured = [int(id) for id, _ in found], [distance for _, distance in found]
    truth = distances(metric)
    among = range(COUNT) if among is None else among
    assert len(set(ids)) == K
    assert set(ids) <= set(among)
    np.testing.assert_allclose(measured, truth[ids], atol=1e-4)
    assert measured == sorted(measured)
    best = np.sort(truth[among])
    assert (truth[ids] <= best[K - 1]).sum() >= K - 1
    assert truth[ids].max() <= best[2 * K - 1]


def as_list(vector):
    """pgvector-python returns arrays, lists or objects of its own, by type and version."""
    return np.float32(vector.to_list() if hasattr(vector, "to_list") else vector).tolist()
