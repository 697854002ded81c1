"""Indexes on halfvec, bit and sparsevec, against exact scans."""

import numpy as np
import psycopg
import pytest
from support import clustered, column, searches, using, value, without_index

from bench.table import OPERATORS, to_text

DIM, TERMS = 40, 3000
CLASSES = [f"{kind}_{m}" for kind in ("halfvec", "sparsevec") for m in ("l2", "cosine", "ip", "l1")]
CLASSES += ["bit_hamming", "bit_jaccard"]


def sparse_text(indices, weights, dim=TERMS):
    pairs = (f"{i + 1}:{x:.4g}" for i, x in zip(indices, weights, strict=True))
    return f"{{{','.join(pairs)}}}/{dim}"


def draw(kind, rows, seed=0):
    """The type, and the text of some values of it. The first is zero."""
    random = np.random.default_rng(seed)
    if kind == "sparsevec":
        terms = [np.unique(random.zipf(1.2, min(i, 30)) % TERMS) for i in range(rows)]
        return f"sparsevec({TERMS})", [sparse_text(t, random.normal(1, 1, len(t))) for t in terms]
    vectors = clustered(rows, DIM if kind == "halfvec" else 3 * DIM + 3, seed)
    vectors[0] = 0
    if kind == "halfvec":
        return f"halfvec({DIM})", list(map(to_text, vectors))
    bits = vectors > random.uniform(0, 0.7, (rows, 1))
    return f"bit({3 * DIM + 3})", ["".join("01"[bit] for bit in row) for row in bits.tolist()]


def add(db, texts):
    with db.cursor().copy("COPY items (embedding) FROM STDIN") as stream:
        for text in texts:
            stream.write_row([text])


def create(db, name, declared, built, logged):
    db.execute(f"""CREATE TABLE items (id serial, tenant int DEFAULT floor(random() * 20),
                                       embedding {declared});
                   SELECT setseed(0); SET enable_seqscan = off; SET jit = off""")
    add(db, built)
    db.execute(using(f"CREATE INDEX items_vdb ON items USING vdb (embedding {name}_ops, tenant)"))
    add(db, logged)
    db.execute("ANALYZE items")


def search(name, query, k=10, where="true"):
    distance = f"embedding {OPERATORS[name.split('_')[1]]} '{query}'"
    return f"SELECT ({distance})::text FROM items WHERE {where} ORDER BY {distance} LIMIT {k}"


def assert_exact(db, sql):
    assert searches(db, sql)
    assert db.execute(sql).fetchall() == without_index(db, sql)


def assert_recall(db, name, queries, where="true"):
    hits = 0
    for query in queries:
        sql = search(name, query, where=where)
        found, true = np.array(column(db, sql), float), np.array(without_index(db, sql), float)
        assert len(found) == len(true) == 10
        assert (np.diff(found) >= 0).all()
        hits += (found <= true.max()).sum()
    assert hits >= 9.4 * len(queries)


def check_class(db, name):
    declared, texts = draw(name.split("_")[0], 4000)
    queries = draw(name.split("_")[0], 41, 1)[1]
    create(db, name, declared, [*texts[:3500], None], [texts[0], *texts[3500:], None])
    assert value(db, "SELECT indexed_rows > 3400 AND log_rows = 502 FROM vdb_indexes")
    for where in ("true", "tenant = 3", "id % 10 = 0"):
        assert searches(db, search(name, queries[1], where=where))
        assert_recall(db, name, queries[1:] if where == "true" else queries[-20:], where)

    db.execute("DELETE FROM items WHERE id % 3 = 2")
    db.execute("VACUUM items")
    for step in ("vdb_flush", "vdb_compact"):
        db.execute(f"SELECT {step}('items'), vdb_check('items')")
        for query in (queries[0], queries[-1]):
            assert_exact(db, search(name, query, 10**6))
    assert value(db, "SELECT vdb_measure_recall('items_vdb', %s::text[])", [queries[1:]]) > 0.93
    db.execute("SET vdb.recall = 1")
    for query in queries[:5]:
        assert_exact(db, search(name, query))


@pytest.mark.parametrize("name", CLASSES)
def test_every_class(db, name):
    check_class(db, name)


@pytest.mark.parametrize("name", ["halfvec_cosine", "bit_hamming", "sparsevec_ip"])
def test_every_method(db, method, name):
    check_class(db, name)


@pytest.mark.parametrize("name", ["sparsevec_ip", "sparsevec_cosine"])
def test_the_inverted_index_misses_nothing(db, name):
    """Over several windows, with weights of every sign and size, and queries that match little."""
    db.execute("SET maintenance_work_mem = '1MB'")
    random, dim = np.random.default_rng(0), 10**9

    def text(terms, scale):
        indices = np.unique(random.zipf(1.1, terms) * 7919 % dim)
        return sparse_text(indices, scale * random.lognormal(0, 1, len(indices)) - scale / 2, dim)

    scales = 10.0 ** random.choice([0, 0, 0, 0, -30, 1], 25_000)
    create(db, name, f"sparsevec({dim})", [text(24, scale) for scale in scales], [])
    assert value(db, "SELECT lists FROM vdb_runs") > 100_000
    for terms, scale, k in [(1, 1, 10), (2, 1e30, 10), (5, 1e-30, 100), (30, 1, 1), (300, -1, 30)]:
        for where in ("true", "id > 24000"):
            assert_exact(db, search(name, text(terms, scale), k, where))

    absent = search(name, f"{{2:1}}/{dim}")
    assert_exact(db, absent)
    assert searches(db, absent, "ANALYZE")[0]["Refines"] < 1000


def test_sparse_rows_of_every_size_survive_a_crash_and_a_merge(new_cluster):
    cluster, random = new_cluster(), np.random.default_rng(0)
    sizes = [
        16_000,
        0,
        1,
        1014,
        1015,
        1016,
        2034,
        3,
        880,
        887,
        1015,
        500,
        1530,
        *random.integers(0, 3000, 60),
        *[2] * 1100,
    ]
    texts = [sparse_text(range(size), random.uniform(1, 2, size), 20_000) for size in sizes]
    with cluster.connect() as db:
        create(db, "sparsevec_ip", "sparsevec(20000)", texts[:40], texts)
    cluster.crash()
    with cluster.connect() as db:
        db.execute("SET enable_seqscan = off; DELETE FROM items WHERE id % 20 = 5")
        for step in ("VACUUM items", "SELECT vdb_compact('items')"):
            db.execute(step)
            db.execute("SELECT vdb_check('items')")
            for k in (5, 10**6):
                assert_exact(db, search("sparsevec_ip", texts[0], k))


@pytest.mark.parametrize("bits", [1, 16_000, 16_001, 64_000])
def test_bit_strings_of_any_length(db, bits):
    rows = np.random.default_rng(0).integers(48, 50, (1100, bits), np.uint8)
    texts = [row.tobytes().decode() for row in rows]
    create(db, "bit_hamming", f"bit({bits})", texts[10:], texts[:10])
    db.execute("SELECT vdb_wait('items'), vdb_check('items')")
    assert value(db, search("bit_hamming", texts[50], 1)) == "0"
    assert_exact(db, search("bit_hamming", texts[0], 10**6))
    with pytest.raises(psycopg.errors.DataException, match=f"different bit lengths {bits} and 2"):
        db.execute(search("bit_hamming", "01"))


@pytest.mark.parametrize(
    ("declared", "message"),
    [("bit(64001)", "more than 64000 dimensions"), ("varbit", "does not have dimensions")],
)
def test_bit_columns_that_cannot_be_indexed(db, declared, message):
    with pytest.raises(psycopg.Error, match=message):
        create(db, "bit_hamming", declared, [], [])


def test_quantised_expressions_are_indexed(db):
    db.execute(f"CREATE TABLE items (embedding vector({DIM})); SET enable_seqscan = off")
    add(db, map(to_text, clustered(2000, DIM)))
    query = f"'{to_text(clustered(1, DIM, 1)[0])}'"
    bits, halves = f"binary_quantize(embedding)::bit({DIM})", f"embedding::halfvec({DIM})"
    db.execute(f"""CREATE INDEX ON items USING vdb (({bits}) bit_hamming_ops);
                   CREATE INDEX ON items USING vdb (({halves}) halfvec_ip_ops);
                   SET vdb.recall = 1""")
    for order in (
        f"{bits} <~> binary_quantize({query}::vector)",
        f"hamming_distance(binary_quantize({query}::vector), {bits})",
        f"-inner_product({halves}, {query})",
    ):
        assert_exact(db, f"SELECT {order} FROM items ORDER BY 1 LIMIT 10")


def test_a_cast_that_cuts_bits_does_not_stand_for_its_column(db):
    db.execute("""CREATE TABLE items AS SELECT i::bit(16) AS b FROM generate_series(1, 50) i;
                  CREATE INDEX ON items USING vdb ((b::bit(8)) bit_hamming_ops);
                  SET enable_seqscan = off""")
    assert not searches(db, "SELECT b FROM items ORDER BY b <~> 1::bit(16) LIMIT 1")


def test_types_are_known_by_more_than_their_names(db):
    for name in ("halfvec_l2", "sparsevec_ip"):
        declared, texts = draw(name.split("_")[0], 100)
        create(db, name, declared, texts, [])
        db.execute(f"ALTER TYPE {name.split('_')[0]} RENAME TO renamed_{name}")
        assert_exact(db, search(name, texts[5]))
        assert value(db, "SELECT vdb_measure_recall('items_vdb')") == 1
        db.execute("DROP TABLE items")


def test_a_set_of_queries_is_not_one_query(db):
    declared, texts = draw("halfvec", 100)
    create(db, "halfvec_l2", declared, texts, [])
    sql = f"""SELECT embedding <-> unnest(ARRAY['{texts[1]}', '{texts[2]}']::halfvec[])
              FROM items ORDER BY 1 LIMIT 5"""
    assert db.execute(sql).fetchall() == without_index(db, sql)


def test_the_least_difference_is_no_tie(db):
    rows = ["{1:1.75}/2"] * 100
    create(db, "sparsevec_ip", "sparsevec(2)", rows, ["{1:1.75,2:2.220446e-16}/2"])
    for k in (1, "ALL"):
        assert_exact(db, search("sparsevec_ip", "{1:1,2:1}/2", k))
