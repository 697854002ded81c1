"""The tables under test, and the values that they hold."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from support import clustered

from bench.table import OPERATORS, to_text

TENANTS = 12
WRITERS = 3
POOL = 3000

# Only a filter that seems costly makes parallel workers pay on tables as small as these.
COMMON = f"""
    CREATE EXTENSION vdb;
    CREATE TABLE tenants AS SELECT generate_series(0, {TENANTS}) AS tenant;
    CREATE TABLE truncations (name text PRIMARY KEY, count int);
    CREATE FUNCTION costly(bigint) RETURNS boolean LANGUAGE plpgsql PARALLEL SAFE COST 10000
    AS 'BEGIN RETURN $1 % 7 > 0; END'"""


@dataclass
class Table:
    """A row's `tag` names it for the model, and its `draw` is its value's place in the pool."""

    name: str
    method: str
    kind: str
    dim: int
    metric: str
    layout: str = "plain"  # or "hashed", or "collection"
    filter_column: bool = False
    rows: int = 2100  # about which the writers keep it
    truncations: int = field(default=0, init=False)  # those that were acknowledged

    @property
    def type(self):
        return f"{self.kind}({self.dim})"

    @property
    def operator(self):
        return OPERATORS[self.metric]

    @cached_property
    def pool(self):
        """Values as text. The first is NULL, the second zero, and the next few nearly the same."""
        random = np.random.default_rng(self.dim)
        if self.kind == "sparsevec":
            sizes = [0, *(2500 if i % 150 == 0 else 1 + i % 25 for i in range(POOL))]
            return [None, *(self._sparse(random, size) for size in sizes)]
        vectors = clustered(min(POOL, self.rows * 2), self.dim)
        vectors[0] = 0
        vectors[2:20] = vectors[1] * (1 + 1e-5 * random.standard_normal((18, self.dim)))
        if self.kind == "bit":
            return [None, *("".join("01"[bit] for bit in row) for row in (vectors > 0).tolist())]
        return [None, *map(to_text, vectors)]

    def _sparse(self, random, size):
        terms = range(size) if size > 100 else np.unique(random.zipf(1.2, size) % self.dim)
        pairs = (f"{term + 1}:{random.normal(1, 1):.4g}" for term in terms)
        return f"{{{','.join(pairs)}}}/{self.dim}"

    def draw(self, random):
        return random.randrange(20 if random.random() < 0.1 else len(self.pool))

    def index(self, method, filter_column):
        columns = f"embedding {self.kind}_{self.metric}_ops{', tenant' * filter_column}"
        return f"ON {self.name} USING {method} ({columns})"

    def create(self, db):
        name = self.name
        split = {"hashed": "PARTITION BY HASH (id)", "collection": "PARTITION BY RANGE (id)"}
        db.execute(f"""
            INSERT INTO truncations VALUES ('{name}', 0);
            CREATE TABLE {name} (id bigserial PRIMARY KEY, tag bigint, tenant int, draw int,
                                 embedding {self.type}, touches int DEFAULT 0)
            {split.get(self.layout, "")};
            CREATE INDEX ON {name} (tag);
            CREATE INDEX {name}_main {self.index(self.method, self.filter_column)}""")
        if self.layout == "collection":
            db.execute(f"SELECT vdb_create_collection('{name}', segment_rows => 1300)")
        for i in range(2 if self.layout == "hashed" else 0):
            db.execute(f"""CREATE TABLE {name}_{i} PARTITION OF {name}
                           FOR VALUES WITH (MODULUS 2, REMAINDER {i})""")


def all_tables():
    return [
        Table("lists", "vdb", "vector", 12, "l2", filter_column=True),
        Table("graph", "vdb_hnsw", "vector", 8, "cosine"),
        Table("faiss", "vdb_faiss", "vector", 16, "ip", filter_column=True),
        Table("sealed", "vdb", "vector", 9, "cosine", "collection", filter_column=True),
        Table("sparse", "vdb", "sparsevec", 5000, "ip", filter_column=True),
        Table("bits", "vdb", "bit", 67, "hamming"),
        Table("halves", "vdb", "halfvec", 20, "ip"),
        Table("wide", "vdb", "vector", 4200, "l2", rows=90),
        Table("hashed_graph", "vdb_hnsw", "vector", 6, "l1", "hashed", True, rows=2700),
        Table("sealed_faiss", "vdb_faiss", "halfvec", 10, "l2", "collection"),
        Table("sparse_graph", "vdb_hnsw", "sparsevec", 5000, "cosine"),
        Table("bits_graph", "vdb_hnsw", "bit", 128, "jaccard", filter_column=True),
    ]
