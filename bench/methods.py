"""The indexes under comparison."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from bench.datasets import Dataset


@dataclass(frozen=True)
class Method:
    name: str  # of its index
    label: str
    using: str
    extension: str  # also its database, as both extensions define `vector`
    plan: str  # what EXPLAIN shows when the index is used
    setting: str
    sweep: Callable[[int], list[str]]  # the setting's values for so many rows, cheapest first
    options: Callable[[int], str] = lambda rows: ""
    max_dim: int = 2000
    max_queries: int | None = None

    @property
    def ours(self) -> bool:
        return self.extension == "vdb"

    def create_index(self, data: Dataset) -> str:
        column = f"embedding vector_{data.metric}_ops"
        options = self.options(len(data.rows))
        return f"CREATE INDEX {self.name} ON items USING {self.using} ({column}) {options}"


def ivfflat_lists(rows: int) -> int:
    """As pgvector's README recommends."""
    return max(1, rows // 1000) if rows <= 1_000_000 else math.isqrt(rows)


def steps(first: int, last: int) -> list[str]:
    """Two values for each doubling."""
    values = {round(first * 2 ** (i / 2)) for i in range(40)}
    return [str(value) for value in sorted(values) if value < last] + [str(last)]


VDB_DEFAULT = "DEFAULT"
VDB_SWEEP = ["0.5", "0.7", "0.8", "0.9", "0.93", VDB_DEFAULT, "0.97", "0.98", "0.99", "0.999"]

VDB = Method(
    name="vdb",
    using="vdb",
    label="vdb",
    extension="vdb",
    plan="Custom Scan (VdbSearch)",
    setting="vdb.recall",
    sweep=lambda rows: VDB_SWEEP,
    max_dim=16_000,
)
VDB_HNSW = replace(
    VDB, name="vdb_hnsw", using="vdb_hnsw", label="vdb_hnsw", sweep=lambda rows: VDB_SWEEP[:-1]
)


def faiss(factory: str) -> Method:
    return replace(
        VDB_HNSW,
        name=factory.lower(),
        using="vdb_faiss",
        label=factory,
        options=lambda rows: f"WITH (factory = '{factory}')",
        max_queries=250,
    )


HNSW = Method(
    name="hnsw",
    using="hnsw",
    label="pgvector HNSW",
    extension="vector",
    plan="Index Scan using hnsw",
    setting="hnsw.ef_search",
    sweep=lambda rows: steps(10, 1000),
)
IVFFLAT = Method(
    name="ivfflat",
    using="ivfflat",
    label="pgvector IVFFlat",
    extension="vector",
    plan="Index Scan using ivfflat",
    setting="ivfflat.probes",
    sweep=lambda rows: steps(1, ivfflat_lists(rows)),
    options=lambda rows: f"WITH (lists = {ivfflat_lists(rows)})",
    max_queries=250,  # each can take a tenth of a second
)
USUAL = (VDB, VDB_HNSW, HNSW, IVFFLAT)
FACTORIES = ("IVF_FLAT", "IVF_SQ8", "IVF_PQ", "IVF_RABITQ", "HNSW_SQ", "HNSW_PQ")
METHODS = {method.name: method for method in (*USUAL, *map(faiss, FACTORIES))}
