"""The kinds of FAISS index, their options, and the inputs that crash or hang FAISS itself."""

import re
import shutil
from pathlib import Path

import numpy as np
import psycopg
import pytest
from support import (
    append,
    assert_sound,
    clustered,
    column,
    recall,
    search_sql,
    searches,
    value,
    without_index,
)

from bench import table

FACTORIES = [
    "Flat",
    "SQ8",
    "PQ8x6",
    "RaBitQ",
    "IVF64,Flat",
    "IVF64,SQ4",
    "IVF64,SQ8",
    "IVF64,SQbf16",
    "IVF64,PQ12",
    "IVF64,RaBitQ",
    "IVF64_HNSW8,SQfp16",
    "HNSW12",
    "HNSW12,SQ6",
    "HNSW12,PQ16x6",
]
HNSW = "vdb_hnsw"


def index(db, kind, metric="l2", options=None):
    """`kind` is a factory, or HNSW."""
    method, options = (kind, options) if kind == HNSW else ("vdb_faiss", f"factory = '{kind}'")
    db.execute("DROP INDEX IF EXISTS items_vdb; SET enable_seqscan = off")
    db.execute(
        f"CREATE INDEX items_vdb ON items USING {method} (embedding vector_{metric}_ops)"
        + (f" WITH ({options})" if options else "")
    )


def work(db, query, metric="l2", **clauses):
    return searches(db, search_sql(query, metric, **clauses), "ANALYZE")[0]


def assert_exact(db, query, metric="l2", **clauses):
    statement = search_sql(query, metric, select="$distance", **clauses)
    assert searches(db, statement)
    assert db.execute(statement).fetchall() == without_index(db, statement)


@pytest.mark.parametrize("kind", [HNSW, *FACTORIES])
def test_recall_of_every_kind_and_metric(db, kind):
    lengths = np.random.default_rng(0).lognormal(0, 0.2, (6000, 1)).astype(np.float32)
    vectors, queries = clustered(6000, 30, spread=1) * lengths, clustered(60, 30, 1, spread=1)
    table.load(db, vectors)
    for metric in ("l2", "cosine", "ip", "l1"):
        index(db, kind, metric)
        db.execute("SELECT vdb_check('items')")
        assert recall(db, vectors, queries, metric) >= 0.94, metric
        if metric == "cosine" or kind == HNSW:
            assert work(db, queries[0], metric)["Refines"] < len(vectors) / 4


@pytest.mark.parametrize("built", [0, 2000, 3000], ids=["log", "both", "run"])
@pytest.mark.parametrize("scale", [1e-42, 1, 3e37])
def test_l1_distances_come_in_the_operators_order(db, built, scale):
    vectors = (clustered(3000, 70).astype(np.float64) * scale).astype(np.float32)
    vectors[::100, 1:] = 0
    vectors[7] = 0
    table.load(db, vectors[:built].reshape(-1, 70))
    index(db, HNSW, "l1")
    append(db, vectors[built:], built)
    db.execute("INSERT INTO items VALUES (-1, NULL); SET vdb.recall = 1; SELECT vdb_check('items')")
    for query in (vectors[1], vectors[7], np.ones(70)):
        assert_exact(db, query, "l1", k=4000)
        assert_exact(db, query, "l1", k=5)


@pytest.mark.parametrize(
    "spelling",
    ["IVF_FLAT", "ivf_sq8", "IVF_PQ", "HNSW_SQ", "HNSW_PQ", "IVF_RABITQ", " ivf 1k , pq4np,RFlat "],
)
def test_milvus_names_and_loose_spellings(db, spelling):
    table.load(db, clustered(1500, 16))
    index(db, spelling)
    assert value(db, "SELECT shards FROM vdb_runs") == 1
    assert_sound(db)


@pytest.mark.parametrize(
    ("factory", "code", "cause"),
    [
        *[(f"HNSW{links}", "22023", "links must be") for links in (0, 1, 101)],
        *[(f"IVF{lists},Flat", "22023", "lists must be") for lists in (0, 10**8, "9" * 400, "17M")],
        *[(text, "22023", "parts must be") for text in ("PQ0", "IVF4,PQ0", "HNSW8,PQ300")],
        *[(f"PQ4x{bits}", "22023", "bits must be") for bits in (0, 9, 64)],
        *[(text, "0A000", "a copy") for text in ("NSG0", "NSG32", "IVF8,PQ4x4fs", "OPQ4,PQ4")],
        *[(text, "22023", "does not know") for text in ("IVF-1", "Flat,Flat", "SQ9", "IVF4(Flat)")],
        ("SQ8_direct", "22023", "does not know"),
        ("HNSW8,RaBitQ", "0A000", "no graph"),
        ("", "22023", "empty"),
    ],
    ids=lambda argument: argument[:20],
)
def test_bad_factories_are_refused(db, factory, code, cause):
    table.load(db, clustered(10, 8))
    index(db, "Flat")
    for attempt in (
        lambda: db.execute(f"ALTER INDEX items_vdb SET (factory = '{factory}')"),
        lambda: index(db, factory),
    ):
        with pytest.raises(psycopg.Error) as caught:
            attempt()
        assert caught.value.sqlstate == code and cause in caught.value.diag.message_detail


@pytest.mark.parametrize("options", ["m = 1", "m = 101", "ef_construction = 0", "factory = 'Flat'"])
def test_bad_graph_options_are_refused(db, options):
    table.load(db, clustered(10, 8))
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        index(db, HNSW, options=options)


def test_options_reach_the_next_run(db):
    table.load(db, clustered(8000, 40))
    index(db, HNSW, options="m = 2, ef_construction = 4")
    db.execute("SELECT vdb_load('items')")
    small = value(db, "SELECT cached_bytes FROM vdb_indexes")
    assert_sound(db)
    db.execute("ALTER INDEX items_vdb SET (m = 48)")
    append(db, clustered(1, 40))
    db.execute("SELECT vdb_compact('items'), vdb_load('items')")
    assert value(db, "SELECT cached_bytes FROM vdb_indexes") - small > 8000 * 2 * 46 * 4 * 0.9


def test_counts_are_fitted_to_the_run(db, cluster):
    offset = cluster.log.stat().st_size
    table.load(db, clustered(200, 5))
    index(db, "IVF16M,PQ700")
    assert value(db, "SELECT state FROM vdb_runs") == "flat"
    append(db, clustered(3800, 5, 1))
    db.execute("SELECT vdb_compact('items')")
    assert 50 < value(db, "SELECT lists FROM vdb_runs") <= 4000 / 39
    assert_sound(db)
    assert "WARNING clustering" not in cluster.read_log(offset)


@pytest.mark.parametrize("kind", [HNSW, "IVF32,Flat", "IVF32,PQ4x4", "HNSW8,PQ4x4", "IVF8,RaBitQ"])
def test_magnitudes_and_duplicates_that_faiss_cannot_take(db, kind):
    ordinary = clustered(1300, 9).astype(np.float64)
    mixed = ordinary * np.resize([1, 1, 1, 1e30, 1, 1e-30, 1e19], (1300, 1))
    for vectors in (ordinary * 1e19, ordinary * 3e37, ordinary * 1e-40, mixed, ordinary * 0 + 1):
        table.load(db, vectors.astype(np.float32))
        for metric in ("l2", "ip"):
            index(db, kind, metric)
            db.execute("SET vdb.recall = 0.9999; SELECT vdb_check('items')")
            for query in (vectors[3], np.full(9, 1e8), np.full(9, 3e38), np.full(9, 1e-44)):
                assert_exact(db, query.astype(np.float32), metric, k=3)
            db.execute("RESET vdb.recall")
            assert len(column(db, search_sql(np.full(9, 1e8), metric))) == 10
        db.execute("DROP TABLE items")


@pytest.mark.parametrize(
    ("kind", "setting", "shown"),
    [(HNSW, "vdb.ef_search", "ef_search"), ("IVF100,SQ8", "vdb.probes", "Lists")],
)
def test_overrides(db, kind, setting, shown):
    vectors = clustered(8000, 16, clusters=3)
    table.load(db, vectors)
    index(db, kind)
    for chosen in (3, 40):
        db.execute(f"SET {setting} = {chosen}")
        assert work(db, vectors[0], k=1)[shown] == chosen
    db.execute(f"SET {setting} = 2000000000")
    assert_exact(db, vectors[0], k=2)


def test_rows_that_come_sorted_by_cluster(db):
    vectors = clustered(20_000, 24, clusters=200, spread=0.4)
    vectors = vectors[np.argsort(vectors[:, :3].sum(axis=1))]
    table.load(db, vectors)
    index(db, HNSW)
    queries = clustered(100, 24, 1, clusters=200, spread=0.4)
    assert recall(db, vectors, queries) >= 0.94 and work(db, queries[0])["Refines"] < 100


@pytest.mark.parametrize("stretch", [1.5, 2.5])
def test_far_queries_are_not_cut_down_to_bytes(db, stretch):
    vectors = clustered(10_000, 64, spread=1)
    table.load(db, vectors)
    index(db, HNSW)
    assert recall(db, vectors, stretch * clustered(60, 64, 1, spread=1)) >= 0.94


def test_parts_of_two_dimensions_with_few_bits(db):
    vectors = clustered(3000, 16)
    table.load(db, vectors)
    index(db, "PQ8x2")
    assert recall(db, vectors, clustered(30, 16, 1)) >= 0.9


def test_tight_clusters_are_not_rounded_to_bytes(db):
    vectors = clustered(8000, 40, clusters=8, spread=0.003)
    table.load(db, vectors)
    index(db, HNSW)
    queries = clustered(50, 40, 1, clusters=8, spread=0.003)
    assert recall(db, vectors, queries) >= 0.94 and work(db, queries[0])["Refines"] < 100


@pytest.mark.parametrize("kind", [HNSW, "IVF100,SQ8", "SQ8"])
@pytest.mark.parametrize("gone", ["dead", "filtered"])
def test_searching_past_the_rows_nearest_to_the_query(db, kind, gone):
    vectors = clustered(20_000, 16, clusters=100, spread=1)
    table.load(db, vectors)
    index(db, kind)
    queries = clustered(25, 16, 1, clusters=100, spread=1)
    hidden = np.unique([np.argsort(((vectors - q) ** 2).sum(axis=1))[:120] for q in queries])
    db.execute("DELETE FROM items WHERE id = ANY(%s)", [hidden.tolist()])
    if gone == "dead":
        db.execute("VACUUM items")
    vectors[hidden] = 1e6
    assert recall(db, vectors, queries) >= 0.94
    done = work(db, queries[0])
    assert done["FAISS Searches"] > 1 and done["Refines"] < 5000


@pytest.mark.parametrize("kind", [HNSW, "IVF50,Flat"])
def test_little_memory_makes_several_shards(db, kind):
    vectors, notices = clustered(14_000, 700, spread=0.3), []
    table.load(db, vectors)
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("SET maintenance_work_mem = '1MB'")
    index(db, kind, options="ef_construction = 24")
    shards = value(db, "SELECT shards FROM vdb_runs")
    assert shards > 1 and f"building {shards} FAISS indexes" in notices[-1]
    db.execute("SELECT vdb_check('items')")
    assert recall(db, vectors, clustered(150, 700, 1, spread=0.3)) >= 0.94

    # Merging it with new rows would only make more shards.
    [built] = column(db, "SELECT run FROM vdb_runs")
    append(db, clustered(2000, 700, 2))
    db.execute("SELECT vdb_wait('items')")
    assert built in column(db, "SELECT run FROM vdb_runs")


@pytest.mark.parametrize("available", [0, 1])
def test_workers_build_shards(db, available):
    vectors = clustered(200_000, 3)
    table.load(db, vectors)
    db.execute(f"SET max_parallel_workers = {available}; SET maintenance_work_mem = '256MB'")
    db.execute("SET max_parallel_maintenance_workers = 1")
    index(db, HNSW, options="m = 4, ef_construction = 8")
    assert value(db, "SELECT shards FROM vdb_runs") == 2
    db.execute("SELECT vdb_check('items')")
    assert recall(db, vectors, clustered(40, 3, 1)) >= 0.94


@pytest.mark.parametrize("kind", [HNSW, "IVF64,PQ1024"])
def test_an_error_inside_faiss_leaves_a_working_session(db, kind):
    """Each build would be in one call of FAISS for many times the timeout."""
    table.load(db, clustered(5000, 1024))
    db.execute("SET maintenance_work_mem = '1GB'; SET statement_timeout = '400ms'")
    with pytest.raises(psycopg.errors.QueryCanceled):
        index(db, kind, options="m = 100, ef_construction = 1000")
    db.execute("RESET statement_timeout")
    index(db, "IVF8,SQ8")
    assert_sound(db)


def cap_address_space(cluster, db, spare):
    pid = db.info.backend_pid
    used = 1024 * int(re.search(r"VmSize:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    cluster.limit(db, "as", used + spare)


@pytest.mark.memory
def test_a_capped_address_space_gives_errors(cluster, db, connect):
    vectors = clustered(12_000, 500)
    table.load(db, vectors)
    db.execute(
        "CREATE TABLE few AS SELECT * FROM items LIMIT 1100; SET maintenance_work_mem = '1GB'"
    )
    db.execute("CREATE INDEX ON few USING vdb_hnsw (embedding)")
    index(db, "IVF16,Flat")
    db.execute("SELECT vdb_load('items')")

    # The first lets neither mapping of the file succeed, and the second only vdb's own.
    for spare in (8 << 20, 36 << 20):
        other = connect()
        other.execute("SELECT vdb_load('few'); SET max_parallel_maintenance_workers = 0")
        cap_address_space(cluster, other, spare)
        for statement in (
            search_sql(vectors[0]),
            "CREATE INDEX ON few USING vdb_faiss (embedding)",
            "CREATE INDEX ON few USING vdb (embedding)",
        ):
            with pytest.raises(psycopg.errors.OutOfMemory):
                other.execute(statement)
        cap_address_space(cluster, other, 1 << 40)
        assert column(other, search_sql(vectors[0], k=1)) == [0]


def test_faiss_starts_no_threads(db):
    table.load(db, clustered(5000, 64))
    index(db, "IVF32,PQ8x4")
    assert work(db, np.ones(64))["FAISS Searches"] > 0
    assert len(list(Path(f"/proc/{db.info.backend_pid}/task").iterdir())) == 1


def test_the_build_for_any_cpu_reads_what_the_fastest_wrote(new_cluster):
    cluster, vectors = new_cluster(), clustered(4000, 48)
    with cluster.connect() as db:
        table.load(db, vectors)
        index(db, HNSW)
        expected = [column(db, search_sql(query)) for query in vectors[:20]]
    generic, *others = sorted(cluster.directory.glob("stage/**/vdb_faiss*.so"))
    for library in others:
        library.unlink()
        shutil.copy(generic, library)
    with cluster.connect() as db:
        assert [column(db, search_sql(query)) for query in vectors[:20]] == expected
