"""Measures the operations of every type, and searches of halfvec, bit and sparsevec."""

import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from bench import cases, table
from bench.cases import QUERIES, Case
from bench.datasets import Dataset
from bench.methods import HNSW, VDB, Method
from bench.results import SetResult
from tools.cluster import Cluster, Connection

OPERANDS = 10_000
SOME = "(TABLE operands LIMIT 300)"
ROUNDS = 9
MAX_ROWS = 300_000
MAX_TERMS = 1000  # that pgvector's HNSW takes
K1, B = 1.2, 0.75  # BM25's usual constants

# Of each vector's elements, those that its sparse form keeps: about a sixth.
SPARSE = """(SELECT array_agg(CASE WHEN hashfloat8(x + n) % 6 = 0 THEN x ELSE 0 END ORDER BY n)
             FROM unnest(embedding::real[]) WITH ORDINALITY t(x, n))::sparsevec"""
CONVERSIONS = {
    "vector": "embedding",
    "halfvec": "l2_normalize(embedding)::halfvec",
    "sparsevec": SPARSE,
    "bit": "binary_quantize(embedding)",
}


def operations(kind: str) -> dict[str, str]:
    """Aggregates and their sources. The bit type's input and output are PostgreSQL's."""
    metrics = ("hamming", "jaccard") if kind == "bit" else ("l2", "cosine", "ip", "l1")
    found = {m: f"count(x.a {table.OPERATORS[m]} y.a) FROM {SOME} x, {SOME} y" for m in metrics}
    if kind != "bit":
        found["parse"] = f"count(t::{kind}) FROM texts"
        found["print"] = "count(a::text) FROM operands"
        found["send"] = f"count({kind}_send(a)) FROM operands"
        found["receive"] = ""
    if kind in ("vector", "halfvec"):
        found |= {name: f"{name}(a) FROM operands" for name in ("sum", "avg")}
    return found


def load_operands(db: Connection, kind: str) -> bytes:
    """In tables that TOAST nothing that fits a page. Returns the vectors in binary."""
    db.execute(f"""
        DROP TABLE IF EXISTS operands, texts; SET max_parallel_workers_per_gather = 0;
        CREATE UNLOGGED TABLE operands WITH (toast_tuple_target = 8160) AS
            SELECT {CONVERSIONS[kind]} AS a FROM items WHERE id < {OPERANDS};
        CREATE UNLOGGED TABLE texts WITH (toast_tuple_target = 8160) AS
            SELECT a::text AS t FROM operands""")
    with db.cursor().copy("COPY operands TO STDOUT (FORMAT binary)") as stream:
        return b"".join(map(bytes, stream))


def time_operation(db: Connection, aggregate: str, binary: bytes) -> float:
    start = time.perf_counter()
    if aggregate:
        db.execute(f"SELECT {aggregate}")
    else:
        with db.cursor().copy("COPY operands FROM STDIN (FORMAT binary) WHERE false") as stream:
            stream.write(binary)
    return time.perf_counter() - start


def measure_operations(cluster: Cluster, result: SetResult) -> None:
    """Each is timed with the scan that feeds it, in the best of several rounds."""
    with ExitStack() as stack:
        both = [stack.enter_context(cluster.connect(m.extension)) for m in (VDB, HNSW)]
        for kind in CONVERSIONS:
            binary, _ = (load_operands(db, kind) for db in both)
            result.operations[kind] = {}
            for name, sql in operations(kind).items():
                rounds = [[time_operation(db, sql, binary) for db in both] for _ in range(ROUNDS)]
                ours, theirs = np.min(rounds, axis=0)
                result.operations[kind][name] = theirs / ours
        for db in both:
            db.execute("DROP TABLE operands, texts")


def bm25() -> tuple[list[str], dict[str, list[str]], int]:
    """The corpus's passages and queries as sparse vectors whose product is BM25, and the terms."""
    from bench import corpus

    def words(text: str) -> Counter[str]:
        return Counter(re.findall(r"[a-z]+", text.lower()))

    random, passages, phrases = np.random.default_rng(1), corpus.passages(), corpus.phrases()
    chosen = random.permutation(len(passages))[: MAX_ROWS + QUERIES]
    rows = [words(passages[i]) for i in np.sort(chosen[QUERIES:])]
    rows = [row for row in rows if len(row) <= MAX_TERMS]
    counts = Counter(word for row in rows for word in row)
    positions = {word: position for position, word in enumerate(counts, 1)}
    mean = sum(row.total() for row in rows) / len(rows)

    def text(weights: Iterator[tuple[str, float]]) -> str:
        pairs = (f"{positions[word]}:{weight:.5g}" for word, weight in weights if word in positions)
        return f"{{{','.join(pairs)}}}/{len(positions)}"

    def document(row: Counter[str]) -> str:
        length = K1 * (1 - B + B * row.total() / mean)
        return text((word, n * (K1 + 1) / (n + length)) for word, n in row.items())

    def query(phrase: str) -> str:
        return text((w, np.log((len(rows) + 1) / (counts[w] + 0.5))) for w in words(phrase))

    known = [phrase for phrase in phrases if all(counts[word] > 10 for word in words(phrase))]
    queries = {
        "passages": [query(passages[i]) for i in chosen[:QUERIES]],
        "phrases": [query(known[i]) for i in random.permutation(len(known))[:QUERIES]],
    }
    return list(map(document, rows)), queries, len(positions)


def measure_sparse(cluster: Cluster, result: SetResult) -> None:
    rows, queries, terms = bm25()
    for method in (VDB, HNSW):
        with cluster.connect(method.extension) as db:
            db.execute(f"CREATE TABLE cases (id bigserial, embedding sparsevec({terms}))")
            with db.cursor().copy("COPY cases (embedding) FROM STDIN") as stream:
                stream.write("\n".join(rows))
    result.comparisons += cases.measure(cluster, Case("sparsevec, ip", "ip", "sparsevec", queries))


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    if VDB not in methods or HNSW not in methods:
        return
    print(f"{data.name}: timing the types", file=sys.stderr)
    measure_operations(cluster, result)
    dim = data.rows.shape[1]
    texts = list(map(table.to_text, next(iter(data.queries.values()))[:QUERIES]))
    for kind, metric in (("halfvec", data.metric), ("bit", "hamming"), ("bit", "jaccard")):
        value = "embedding" if kind == "halfvec" else "binary_quantize(embedding)"
        cases.derive(cluster, f"{value}::{kind}({dim})", MAX_ROWS)
        queries = {"": cases.derive_queries(cluster, f"{value}::{kind}({dim})", texts)}
        result.comparisons += cases.measure(
            cluster, Case(f"{kind}, {metric}", metric, kind, queries)
        )
    if data.name == "text":
        measure_sparse(cluster, result)
