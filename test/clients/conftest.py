"""Each client gets an empty database, in a server that has `make install-compat`."""

import re
from contextlib import contextmanager

import pytest
from sqlalchemy import URL

from tools.cluster import SUPERUSER, Cluster

# The log gets every plan, so the clients' sessions need no help to show that they use an index.
SETTINGS = {
    "fsync": "off",
    "statement_timeout": "2min",
    "session_preload_libraries": "auto_explain",
    "auto_explain.log_min_duration": 0,
}


@pytest.fixture(scope="session")
def cluster():
    with Cluster(SETTINGS, compat=True) as shared:
        yield shared


@pytest.fixture
def database(cluster):
    cluster.create_database("client", [])
    yield "client"
    cluster.drop_database("client")


@pytest.fixture
def address(cluster, database):
    return {"host": str(cluster.directory), "user": SUPERUSER, "database": database}


@pytest.fixture
def url(address):
    """SQLAlchemy's address of the database, given a driver."""
    return lambda driver: URL.create(
        f"postgresql+{driver}",
        address["user"],
        database=address["database"],
        query={"host": address["host"]},
    )


@pytest.fixture
def through(cluster):
    """Requires a block to search the index of the given name."""

    @contextmanager
    def check(index):
        offset = cluster.log.stat().st_size
        yield
        plans = cluster.read_log(offset)
        assert re.search(rf"\(VdbSearch\).*(\n\t.*)*Index: {index}\n", plans), plans

    return check
