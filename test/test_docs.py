"""The manual is true of the code. test_recipes.py runs the examples of docs/recipes.md."""

import re

import pytest
from conftest import SETTINGS
from support import value

from tools.cluster import ROOT, Cluster
from tools.pgvector import pgvector_source

VDB = "CREATE EXTENSION vdb;"
ITEMS = """
    CREATE TABLE items (id bigint, tenant int, created_at timestamptz, embedding vector(384));
    INSERT INTO items SELECT n, n, now(), array_fill(n, '{384}') FROM generate_series(1, 50) n;"""
HNSW = "CREATE INDEX ON items USING hnsw (embedding vector_l2_ops);"

# What the text around a page's examples says the database has.
GIVEN = {
    "README.md": "",
    "collections.md": VDB,
    "install.md": f"{VDB} CREATE EXTENSION vector;",
    "methods.md": VDB + ITEMS,
    "milvus.md": "",
    "nodes.md": f"""{VDB}
        CREATE TABLE items (id bigint NOT NULL, embedding vector(3)) PARTITION BY RANGE (id);
        CREATE INDEX ON items USING vdb (embedding); SELECT vdb_create_collection('items');
        INSERT INTO items VALUES (1, '[1,2,3]'); SELECT vdb_seal('items');""",
    "pgvector.md": f"CREATE EXTENSION vector; {ITEMS} {HNSW}",
    "reference.md": f"{VDB} {ITEMS} CREATE TABLE docs (model int, embedding vector);",
    "vector.md": VDB,
}
EXAMPLES = [
    pytest.param(page.name, example, id=f"{page.name}-{number}")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    for number, example in enumerate(re.findall(r"```sql\n(.*?)```", page.read_text(), re.S))
    if page.name != "recipes.md"
]


@pytest.fixture(scope="module")
def servers():
    with (
        Cluster(SETTINGS, compat=True) as own,
        Cluster(SETTINGS, [ROOT, pgvector_source()]) as both,
    ):
        both.psql("CREATE ROLE app LOGIN SUPERUSER")
        both.create_database("app")
        yield own, both


@pytest.mark.parametrize(("page", "example"), EXAMPLES)
def test_example(servers, page, example):
    server = servers[page == "pgvector.md"]
    example = example.replace("$1", "array_fill(1, '{384}')::vector")
    example = example.replace("host 'node1'", f"host '{servers[1].directory}'")
    server.create_database("example", [])
    try:
        server.psql(GIVEN[page] + example, "example")
        with server.connect("example") as db:
            assert value(db, "SELECT count(*) FROM pg_extension WHERE extname = 'vdb'") == 1
    finally:
        server.drop_database("example")


def test_each_folder_includes_only_those_above_it():
    order = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    order = [name for name in order if (ROOT / "src" / name).is_dir()]
    assert {path.parent.name for path in ROOT.glob("src/*/*.c")} <= set(order)
    for place, folder in enumerate(order):
        for path in (ROOT / "src" / folder).rglob("*.[ch]"):
            for header in re.findall(r'#include "(\w+/[\w.]+)"', path.read_text()):
                own = (ROOT / "src" / header).exists()
                assert not own or header.split("/")[0] in order[: place + 1], (path, header)
