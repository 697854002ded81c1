"""The table items(id, embedding): its wire formats, loading and queries."""

import struct
from collections.abc import Iterable
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from bench.datasets import K, Vectors, chunks
from tools.cluster import Connection

OPERATORS = {
    "l2": "<->",
    "cosine": "<=>",
    "ip": "<#>",
    "l1": "<+>",
    "hamming": "<~>",
    "jaccard": "<%>",
}
COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + struct.pack(">ii", 0, 0)
COPY_TRAILER = struct.pack(">h", -1)


def to_text(vector: Vectors) -> str:
    """The shortest digits that give back the same floats."""
    return f"[{','.join(map(str, vector))}]"


def to_binary(vectors: Vectors) -> NDArray[np.void]:
    count, dim = vectors.shape
    values = np.zeros(count, [("dim", ">i2"), ("unused", ">i2"), ("x", ">f4", (dim,))])
    values["dim"], values["x"] = dim, vectors
    return values


def to_tuples(ids: NDArray[np.int64], vectors: Vectors) -> bytes:
    """Rows in COPY's binary format."""
    values = to_binary(vectors)
    layout = [("fields", ">i2"), ("id_size", ">i4"), ("id", ">i8"), ("size", ">i4")]
    rows = np.empty(len(ids), [*layout, ("embedding", values.dtype)])
    rows["fields"], rows["id_size"], rows["size"] = 2, 8, values.itemsize
    rows["id"], rows["embedding"] = ids, values
    return rows.tobytes()


def copy(db: Connection, tuples: Iterable[bytes], name: str = "items") -> None:
    with db.cursor().copy(f"COPY {name} FROM STDIN (FORMAT binary)") as stream:
        for data in chain([COPY_HEADER], tuples, [COPY_TRAILER]):
            stream.write(data)


def copy_rows(db: Connection, vectors: Vectors, first_id: int = 0, name: str = "items") -> None:
    """Append rows with consecutive ids in one binary COPY."""
    ids = first_id + np.arange(len(vectors))
    tuples = (to_tuples(ids[start : start + len(part)], part) for start, part in chunks(vectors))
    copy(db, tuples, name)


def create(db: Connection, dim: int) -> None:
    db.execute(f"CREATE TABLE items (id bigint PRIMARY KEY, embedding vector({dim}))")


def load(db: Connection, vectors: Vectors) -> None:
    """Create the table with each row's position as its id."""
    create(db, vectors.shape[1])
    copy_rows(db, vectors)
    db.execute("VACUUM ANALYZE items")


def size(db: Connection, relation: str) -> int:
    [(count,)] = db.execute("SELECT pg_relation_size(%s)", [relation])
    return int(count)


def show_only(db: Connection, index: str) -> None:
    """Hide the table's other vector indexes from the planner."""
    db.execute(
        "UPDATE pg_index SET indisvalid = NOT indisvalid WHERE indrelid = 'items'::regclass"
        " AND NOT indisprimary AND indisvalid <> (indexrelid = %s::regclass)",
        [index],
    )


def search_sql(metric: str, query: str = "$1") -> str:
    return f"SELECT id FROM items ORDER BY embedding {OPERATORS[metric]} {query} LIMIT {K}"


def check_plan(db: Connection, metric: str, query: Vectors, expected: str) -> None:
    """Raise unless both the custom and the generic plan of a search mention `expected`."""
    for mode in ("force_custom_plan", "force_generic_plan"):
        with db.transaction():
            db.execute(f"SET LOCAL plan_cache_mode = {mode}; PREPARE q AS {search_sql(metric)}")
            plan = "\n".join(row[0] for row in db.execute(f"EXPLAIN EXECUTE q('{to_text(query)}')"))
            db.execute("DEALLOCATE q")
        if expected not in plan:
            raise RuntimeError(f'under {mode}, the plan has no "{expected}":\n{plan[:2000]}')
