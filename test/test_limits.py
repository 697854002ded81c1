"""Each limit that the docs state: its last value is accepted, and the next refused."""

import psycopg
import pytest

COLUMNS = ", ".join(f"c{i} int" for i in range(9))
TABLE = f"""CREATE TABLE t (v vector(2), w vector(2), loose vector, bits varbit, number numeric,
                            {COLUMNS})"""
FILTERS = "CREATE INDEX ON t USING vdb (v, c0, c1, c2, c3, c4, c5, c6, c7{})"
TERMS = """SELECT ('{{' || string_agg(i || ':1', ',') || '}}/20000')::sparsevec
           FROM generate_series(1, {}) i"""
DENSE = ("vector", "halfvec")

# A statement, what it accepts and refuses, the SQLSTATE, and part of the message.
LIMITS = [
    *[(f"SELECT NULL::{type}({{}})", 16000, 16001, "22023", "exceed 16000") for type in DENSE],
    *[(f"SELECT NULL::{type}({{}})", 1, 0, "22023", "at least 1") for type in DENSE],
    *[
        (statement.replace("TYPE", type), 16000, 16001, "54000", "more than 16000")
        for type in DENSE
        for statement in (
            "SELECT array_fill(1, ARRAY[{}])::TYPE",
            "SELECT ('[1' || repeat(',1', {} - 1) || ']')::TYPE",
            "SELECT array_fill(1, ARRAY[{} - 1])::TYPE || '[1]'::TYPE",
            "SELECT '{{}}/{}'::sparsevec::TYPE",
        )
    ],
    ("SELECT ('[1' || repeat(',1', {}) || ']')::vector", 1, 10**7, "54000", "more than 16000"),
    ("SELECT '[{}]'::vector", "3.4e38", "3.5e38", "22003", "out of range"),
    ("SELECT '[{}]'::halfvec", 65504, 65520, "22003", "out of range"),
    ("SELECT NULL::sparsevec({})", 10**9, 10**9 + 1, "22023", "exceed 1000000000"),
    ("SELECT '{{}}/{}'::sparsevec", 10**9, 10**9 + 1, "54000", "more than 1000000000"),
    (TERMS, 16000, 16001, "54000", "more than 16000 non-zero"),
    ("CREATE INDEX ON t USING vdb ((bits::bit({})) bit_hamming_ops)", 64000, 64001, "54000", "640"),
    ("CREATE INDEX ON t USING vdb ({})", "v", "loose", "22023", "does not have dimensions"),
    ("CREATE INDEX ON t USING vdb (v, {})", "c0", "w", "42804", "filter column cannot be"),
    ("CREATE INDEX ON t USING vdb (v, {})", "c0", "number", "42704", "no default operator class"),
    (FILTERS, "", ", c8", "54011", "more than 8 filter columns"),
    ("CREATE INDEX ON t USING vdb (v) {}", "", "WITH (m = 16)", "22023", "unrecognized"),
    *[
        (f"CREATE INDEX ON t USING vdb_hnsw (v) WITH ({option} = {{}})", last, next, "22023", "bou")
        for option, last, next in (
            ("m", 2, 1),
            ("m", 100, 101),
            ("ef_construction", 4, 3),
            ("ef_construction", 1000, 1001),
        )
    ],
    *[
        ("CREATE INDEX ON t USING vdb_faiss (v) WITH (factory = '{}')", "PQ2", no, "0A000", "unsup")
        for no in ("PQ2x4fs", "NSG", "OPQ2,PQ2", "PCA2,Flat")
    ],
    ("SET vdb.recall = {}", 1, 1.01, "22023", "valid range"),
    ("SET vdb.recall = {}", 0, -0.01, "22023", "valid range"),
    ("SET vdb.probes = {}", 0, -1, "22023", "valid range"),
    ("SET vdb.ef_search = {}", 0, -1, "22023", "valid range"),
    ("SET vdb.cache_size = {}", 0, -1, "22023", "valid range"),
    ("SET vdb.node_timeout = {}", 1, 0, "22023", "valid range"),
    ("SET vdb.required_data_ratio = {}", 1, 1.01, "22023", "valid range"),
]


def test_limits(db):
    db.execute(f"{TABLE}; SELECT '[1]'::vector")
    for statement, accepted, refused, code, message in LIMITS:
        with db.transaction(force_rollback=True):
            db.execute(statement.format(accepted))
        with pytest.raises(psycopg.Error, match=message) as caught:
            db.execute(statement.format(refused))
        assert caught.value.sqlstate == code, statement
