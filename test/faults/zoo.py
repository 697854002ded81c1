"""One table with an index of every method, type and engine, and a check of them all."""

from support import searches, value, without_index

DENSE = f"[{','.join(['0.5'] * 16)}]"
SPARSE = "{1:1,12:2,25:1,33:3}/80"

# Each has its own distance, so that a query's order chooses the index.
INDEXES = {
    "lists": ("vdb (embedding vector_l2_ops, tenant)", f"embedding <-> '{DENSE}'"),
    "graph": ("vdb_hnsw (embedding vector_l1_ops)", f"embedding <+> '{DENSE}'"),
    "factory": ("vdb_faiss (embedding vector_cosine_ops, tenant)", f"embedding <=> '{DENSE}'"),
    "halves": ("vdb (half halfvec_ip_ops)", f"half <#> '{DENSE}'"),
    "bits": ("vdb (bits bit_hamming_ops)", f"bits <~> '{'0110' * 4}'"),
    "terms": ("vdb (sparse sparsevec_ip_ops, tenant)", f"sparse <#> '{SPARSE}'"),
}

COMPACT = "SELECT vdb_compact('items')"
CONTENTS = "SELECT count(*), sum(hashtext(items::text)) FROM items"


def create_table(db, options=""):
    db.execute(f"""CREATE TABLE items (id bigserial PRIMARY KEY, tenant int, embedding vector(16),
                                       half halfvec(16), bits bit(16), sparse sparsevec(80))
                   {options}; SELECT setseed(0)""")


def create_indexes(db, names=INDEXES):
    for name in names:
        db.execute(f"CREATE INDEX {name} ON items USING {INDEXES[name][0]}")


def insertion(rows):
    """One row in fifty is null."""
    return f"""INSERT INTO items (tenant, embedding, half, bits, sparse)
        SELECT i % 20, v, v::halfvec, binary_quantize(v), CASE WHEN v IS NOT NULL THEN
            format('{{%s:%s,%s:1}}/80', 1 + i % 37, random(), 40 + i % 41)::sparsevec END
        FROM (SELECT i, (SELECT array_agg(random() - 0.5) FROM generate_series(1, 16)
                         WHERE i % 50 > 0)::vector AS v
              FROM generate_series(1, {rows}) i OFFSET 0) s"""


def create(db, names=INDEXES, rows=2500):
    """Each index has an indexed run, a flat one and a log."""
    create_table(db)
    db.execute(insertion(rows))
    create_indexes(db, names)
    db.execute(f"{insertion(200)}; SELECT vdb_flush('items'); {insertion(100)}; ANALYZE items")


def churn(db, rows=1000):
    db.execute(insertion(rows))
    db.execute("UPDATE items SET embedding = embedding + embedding WHERE random() < 0.1")
    db.execute("DELETE FROM items WHERE random() < 0.2")
    db.execute("VACUUM items")


def contents(db):
    return db.execute(CONTENTS).fetchone()


def search(name, k=10, where="true"):
    distance = INDEXES[name][1]
    return f"SELECT ({distance})::text FROM items WHERE {where} ORDER BY {distance} LIMIT {k}"


def assert_sound(db, names=INDEXES):
    db.execute("SELECT vdb_check('items'); SET enable_seqscan = off; SET jit = off")
    rows = value(db, "SELECT count(*) FROM items")
    for name in names:
        everything = search(name, 10**7)
        assert searches(db, everything)
        assert db.execute(everything).fetchall() == without_index(db, everything), name
        assert db.execute(search(name)).rowcount == min(rows, 10)
