"""vdb.recall against NumPy, and order against the operator, on seeded data of many kinds."""

import numpy as np
import pytest
from support import (
    append,
    assert_sound,
    clustered,
    create,
    recall,
    search_sql,
    searches,
    without_index,
)

pytestmark = pytest.mark.usefixtures("method")

METRICS = ("l2", "cosine", "ip")


def scattered(rows, dim, seed):
    """No clusters at all, which is the worst case for lists."""
    return np.random.default_rng(seed).standard_normal((rows, dim), np.float32)


def uneven(rows, dim, seed):
    lengths = np.random.default_rng(seed).lognormal(0, 0.7, (rows, 1)).astype(np.float32)
    return clustered(rows, dim, seed, spread=1.5) * lengths


def offset(rows, dim, seed):
    return clustered(rows, dim, seed) + np.float32(50)


def unit(rows, dim, seed):
    vectors = clustered(rows, dim, seed, spread=1.5)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("make", "dim"), [(clustered, 3), (scattered, 40), (uneven, 70), (offset, 64), (unit, 130)]
)
def test_recall_is_what_was_asked(db, make, dim, metric):
    vectors, queries = make(20_000, dim, 1), make(150, dim, 2)
    create(db, vectors, metric)
    assert recall(db, vectors, queries, metric) >= 0.94
    db.execute("SET vdb.recall = 0.99")
    assert recall(db, vectors, queries, metric) >= 0.98
    db.execute("SET vdb.recall = 1")
    for query in queries[:5]:
        statement = search_sql(query, metric, select="$distance")
        assert db.execute(statement).fetchall() == without_index(db, statement)


@pytest.mark.parametrize(("k", "count"), [(1, 600), (100, 40), (1000, 10)])
def test_recall_holds_for_other_k(db, k, count):
    vectors = unit(30_000, 48, 1)
    create(db, vectors)
    assert recall(db, vectors, unit(count, 48, 2), k=k) >= 0.94


def test_recall_holds_for_queries_unlike_the_rows(db):
    vectors = clustered(30_000, 32, spread=1)
    create(db, vectors)
    assert recall(db, vectors, scattered(200, 32, 2)) >= 0.94


@pytest.mark.parametrize("metric", METRICS)
def test_recall_holds_across_runs_and_the_log(db, metric):
    vectors = unit(30_000, 64, 1)
    create(db, vectors, metric, built=0)
    [search] = searches(db, search_sql(vectors[0], metric), "ANALYZE")
    assert search["Runs"] > 2
    assert recall(db, vectors, unit(150, 64, 2), metric) >= 0.94


def test_settings_trade_work_for_recall(db, method):
    vectors = scattered(20_000, 32, 1)
    create(db, vectors)

    def work(setting):
        db.execute(f"SET {setting}")
        return searches(db, search_sql(scattered(1, 32, 2)[0]), "ANALYZE")[0]

    low, high, exact = (work(f"vdb.recall = {value}") for value in (0.5, 0.99, 1))
    setting, shown = ("ef_search", "ef_search") if method == "vdb_hnsw" else ("probes", "Lists")
    assert 0 < low[shown] < high[shown]
    assert 0 < low["Refines"] < high["Refines"] < exact["Refines"] == len(vectors)
    db.execute("RESET vdb.recall")
    assert [work(f"vdb.{setting} = {count}")[shown] for count in (1, 7, 60)] == [1, 7, 60]


def assert_nearest_are_exact(db, queries, metric, k=5):
    for query in queries:
        statement = search_sql(query, metric, k, select="$distance")
        assert searches(db, statement)
        assert db.execute(statement).fetchall() == without_index(db, statement)


@pytest.mark.parametrize("built", [0, None], ids=["log", "run"])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e19, 3e37])
def test_extreme_magnitudes(db, scale, metric, built):
    vectors = (clustered(1500, 9).astype(np.float64) * scale).astype(np.float32)
    create(db, vectors, metric, built)
    db.execute("SET vdb.recall = 0.999; SELECT vdb_check('items')")
    assert_nearest_are_exact(db, [*vectors[:3], np.ones(9)], metric)


@pytest.mark.parametrize("metric", METRICS)
def test_a_few_huge_and_tiny_rows_among_ordinary_ones(db, metric):
    vectors = clustered(6000, 16)
    vectors[::500] *= np.float32(1e30)
    vectors[1::500] *= np.float32(1e-30)
    create(db, vectors, metric, built=5000)
    db.execute("SET vdb.recall = 0.999; SELECT vdb_check('items')")
    assert_nearest_are_exact(db, vectors[:6], metric)


@pytest.mark.parametrize("metric", METRICS)
def test_rows_that_differ_only_in_their_last_bits_come_in_order(db, metric):
    random = np.random.default_rng(3)
    vectors = (1 + 1e-6 * random.standard_normal((3000, 20))).astype(np.float32)
    create(db, vectors, metric)
    for query in (vectors[0], clustered(1, 20)[0]):
        statement = search_sql(query, metric, 50, select="$distance")
        distances = db.execute(statement).fetchall()
        assert len(distances) == 50 and distances == sorted(distances)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("fill", [0, 1], ids=["zeros", "ones"])
def test_all_rows_alike(db, metric, fill):
    create(db, np.full((3000, 4), fill, np.float32), metric)
    append(db, np.float32([[1, 2, 3, 9]]))
    db.execute("SELECT vdb_check('items')")
    for query in ([1, 2, 3, 9], [0, 0, 0, 0]):
        statement = search_sql(np.float32(query), metric, 3, select="($distance)::text")
        assert db.execute(statement).fetchall() == without_index(db, statement)


@pytest.mark.parametrize("dim", [1, 2, 31, 33, 1536, 3904, 4064, 4065, 8200, 16000])
def test_every_size_of_row(db, dim):
    """Some rows span pages at 1,536 dimensions, and all above 4,064. Codes stop at 3,904."""
    vectors = clustered(1250, dim, clusters=150, spread=0.2)
    db.execute("SET maintenance_work_mem = '1MB'")
    create(db, vectors, built=1100)
    db.execute("SELECT vdb_check('items')")
    queries = vectors[1095:1105] + np.float32(0.01)
    assert recall(db, vectors, queries, k=3) >= 0.94
    db.execute("DELETE FROM items WHERE id < 400 AND id % 2 = 0")
    db.execute("VACUUM items")
    db.execute("SELECT vdb_compact('items'), vdb_check('items')")
    assert_nearest_are_exact(db, queries[:2], "l2", k=1)


@pytest.mark.parametrize(("copies", "noise", "k"), [(2, 0, 1), (15, 0, 10), (15, 0.1, 10)])
def test_copies_of_rows_do_not_fool_the_tuning(db, copies, noise, k):
    basis = scattered(16, 64, 0)
    rows = np.repeat(scattered(60_000 // copies, 16, 1), copies, 0)
    vectors = (rows + np.float32(noise) * scattered(len(rows), 16, 3)) @ basis
    create(db, vectors)
    assert recall(db, vectors, scattered(250, 16, 2) @ basis, k=k) >= 0.94


@pytest.mark.parametrize(("building", "searching"), [(-1, 1), (1, 0), (0, -1)])
def test_an_index_built_with_one_cpus_kernels_is_searched_with_anothers(db, building, searching):
    vectors = clustered(3000, 70)
    db.execute(f"SET vdb.cpu_mask = {building}")
    create(db, vectors, built=2500)
    db.execute(f"SET vdb.cpu_mask = {searching}")
    assert_sound(db)
    assert recall(db, vectors, clustered(40, 70, 1)) >= 0.95
