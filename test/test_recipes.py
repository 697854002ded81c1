"""The statements of docs/recipes.md use the index, and answer as they would without it."""

import numpy as np
from support import clustered, searches, without_index

from bench import recipes, table

QUERY = f"'{table.to_text(clustered(1, 8, 1)[0])}'::vector"


def load(db, vectors):
    table.load(db, vectors)
    recipes.load(db, 8)
    db.execute("SET vdb.recall = 1; SET enable_seqscan = off")


def test_each_recipe(db):
    load(db, clustered(1500, 8))
    statements = recipes.statements()
    assert len(statements) == 6
    for name, statement in statements.items():
        sql = statement.replace("$1", QUERY)
        rows = db.execute(sql).fetchall()
        assert searches(db, sql) and len(rows) >= 10, name
        assert sorted(rows) == sorted(without_index(db, sql)), name


def test_paging_loses_no_ties(db):
    load(db, np.repeat(clustered(1100, 8), 3, axis=0))
    rows = [(0, "-Infinity")]
    for _ in range(12):
        page = recipes.read()["Paging"].replace("$1", QUERY)
        rows += db.execute(page.replace("$2, $3", "'{1}', {0}".format(*rows[-1])))
    everything = f"SELECT id, embedding <=> {QUERY} FROM chunks ORDER BY 2, id LIMIT 120"
    assert rows[1:] == without_index(db, everything)
