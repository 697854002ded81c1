"""A backend's private memory must not grow with its searches or inserts: `make stress-growth`."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support import METHODS, plan_nodes, searches, value

from tools.cluster import ROOT

SEARCHES = int(os.environ.get("SEARCHES", 1_000_000))
ROUNDS = 10
ROWS, FLUSH_ROWS, DIM = 1200, 4096, 8

# Caches and free lists wander by this much. At full length it is a few bytes a search or a row.
SLACK = 256 << 10

# For each type: its declaration, a value made of the array `a`, and two operators with classes.
TYPES = {
    "vector": (f"vector({DIM})", "a::vector", {"<->": "l2", "<=>": "cosine"}),
    "halfvec": (f"halfvec({DIM})", "a::halfvec", {"<#>": "ip"}),
    "sparsevec": (f"sparsevec({DIM})", "a::vector::sparsevec", {"<#>": "ip"}),
    "bit": (f"bit({DIM})", "binary_quantize(a::vector)", {"<~>": "hamming"}),
}
FILTERS = ("true", "tenant = 3", "id BETWEEN 100 AND 130", "id % 3 = 0")


def rows(kind, count):
    array = f"ARRAY[{', '.join(['random() - 0.5'] * DIM)}]"
    return f"""SELECT id, id % 10, {TYPES[kind][1]}
               FROM (SELECT id, {array} AS a FROM generate_series(1, {count}) id) source"""


def create(db, name, kind, method, metric, partitioned=False):
    """A table whose index has a run, rows in its log and dead rows."""
    db.execute(f"""CREATE TABLE {name} (id int, tenant int, embedding {TYPES[kind][0]})
                   {"PARTITION BY HASH (id)" if partitioned else ""}""")
    for part in range(3 * partitioned):
        db.execute(f"""CREATE TABLE {name}_{part} PARTITION OF {name}
                       FOR VALUES WITH (MODULUS 3, REMAINDER {part})""")
    db.execute(f"""INSERT INTO {name} {rows(kind, ROWS * (3 if partitioned else 1))};
                   CREATE INDEX ON {name} USING {method} (embedding {kind}_{metric}_ops, tenant);
                   INSERT INTO {name} {rows(kind, 20)};
                   DELETE FROM {name} WHERE id % 50 = 0""")


@pytest.fixture
def tables(cluster, db):
    """Their names, types and operators."""
    module = shutil.copy(ROOT / "build/heap.so", cluster.directory / f"{db.info.dbname}.so")
    module.chmod(0o755)
    db.execute(f"CREATE FUNCTION heap_bytes() RETURNS bigint VOLATILE LANGUAGE C AS '{module}'")
    db.execute("SELECT setseed(0); SET statement_timeout = 0; SET jit = off")
    db.execute("SET enable_seqscan = off; SET max_parallel_workers_per_gather = 0")
    made = []
    for method in METHODS:
        for kind, (_, _, operators) in TYPES.items():
            for operator, metric in operators.items():
                name = f"{method}_{kind}_{metric}"
                create(db, name, kind, method, metric, partitioned=metric == "cosine")
                made.append((name, kind, operator))
    return made


@pytest.fixture
def shapes(db, tables):
    """A table, a search of it with $1 for the query, and a query."""
    made = []
    for name, _, operator in tables:
        db.execute(f"CREATE INDEX ON {name} (id); ANALYZE {name}")
        query = value(db, f"SELECT quote_literal(embedding) FROM {name} LIMIT 1")
        for where in FILTERS:
            search = f"SELECT id FROM {name} WHERE {where} ORDER BY embedding {operator} $1 LIMIT 3"
            if searches(db, search.replace("$1", query)):
                made.append((name, search, query))
    assert len(made) >= 3 * len(tables)
    return made


def resident_bytes(db):
    status = Path(f"/proc/{db.info.backend_pid}/status").read_text()
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1])


def assert_level(sizes):
    """The first rounds fill caches."""
    print("kB after each round:", *(size >> 10 for size in sizes))
    assert len(sizes) >= ROUNDS and max(sizes[2:]) - sizes[2] < SLACK


def repeat(db, statements, total):
    """Runs so many statements, and yields the heap's and the resident size after each round."""
    for _ in range(ROUNDS):
        for _ in range(-(-total // (ROUNDS * len(statements)))):
            db.execute(";".join(statements))
        yield value(db, "SELECT heap_bytes()"), resident_bytes(db)


def test_searches(db, shapes):
    """A tenth are planned each time. Every search is a transaction, and then all are one."""
    statements = []
    for number, (_, search, query) in enumerate(shapes):
        db.execute(f"PREPARE search_{number} AS {search}")
        statements += [search.replace("$1", query), *[f"EXECUTE search_{number}({query})"] * 9]
    db.execute("SET plan_cache_mode = force_generic_plan")
    sizes = list(repeat(db, [f"BEGIN; {each}; COMMIT" for each in statements], SEARCHES // 2))
    with db.transaction():
        sizes += repeat(db, statements, SEARCHES // 2)
    for measure in zip(*sizes, strict=True):
        assert_level(measure)


def test_searches_in_one_statement(db, shapes):
    loops = max(1, SEARCHES // (5 * ROUNDS * len(shapes)))
    queries, total = [], []
    for number, (name, search, _) in enumerate(shapes):
        query = f"q{number}"
        queries.append(f"(SELECT array_agg(embedding) FROM {name} WHERE id < 40) AS {query}")
        lateral = search.replace("$1", f"{query}[1 + (turn + 30 * round) % 30]")
        total.append(
            f"(SELECT count(*) FROM generate_series(1, {loops}) turn, LATERAL ({lateral}) n)"
        )
    statement = f"""WITH queries AS MATERIALIZED (SELECT {", ".join(queries)})
                    SELECT {" + ".join(total)}, heap_bytes()
                    FROM queries, generate_series(1, {ROUNDS}) round"""
    providers = [node.get("Custom Plan Provider") for node in plan_nodes(db, statement)]
    assert providers.count("VdbSearch") >= 0.75 * len(shapes)
    found, sizes = zip(*db.execute(statement), strict=True)
    assert set(found) == {3 * loops * len(shapes)}
    assert_level(sizes)


@pytest.mark.parametrize("batch", [1, 100])
def test_inserts_in_one_transaction(db, tables, batch):
    """Not the resident size: malloc keeps what a merge frees, and merges grow with the table."""
    for name, kind, _ in tables:
        db.execute(f"INSERT INTO {name} {rows(kind, FLUSH_ROWS)}")  # loads what flushes need
        db.execute(f"PREPARE add_{name} AS INSERT INTO {name} {rows(kind, batch)}")
    with db.transaction():
        statements = [f"EXECUTE add_{name}" for name, _, _ in tables]
        assert_level([heap for heap, _ in repeat(db, statements, SEARCHES // (5 * batch))])
