"""Fixtures for the tests, and the line that ends their report."""

import itertools
import os
from contextlib import ExitStack, closing

import pytest
import support

from tools.cluster import ROOT, SUPERUSER, Cluster
from tools.pgvector import pgvector_source

SETTINGS = {
    "fsync": "off",
    "autovacuum": "off",
    "vdb.background": "off",  # so that rows stay where a test puts them
    "vdb.wait_points": "on",
    "statement_timeout": "2min",  # a hang fails one test instead of stalling them all
}
LOG_TAIL = 6000
MEMORY = "/dev/shm"

database_names = (f"test_{number}" for number in itertools.count(1))


def pytest_configure():
    """Keeps the servers in memory, where that has plenty of room and can hold programs."""
    if os.path.isdir(MEMORY):
        mount = os.statvfs(MEMORY)
        if mount.f_bavail * mount.f_frsize > 10 * 2**30 and not mount.f_flag & os.ST_NOEXEC:
            os.environ.setdefault("VDB_TMPDIR", MEMORY)


def show_log(cluster, offset=0):
    """pytest displays this beside a failure."""
    print(f"server log:\n{cluster.read_log(offset)[-LOG_TAIL:]}")


@pytest.fixture(scope="session")
def cluster():
    """The server that tests share. A test that stops or reconfigures one uses `new_cluster`."""
    with Cluster(SETTINGS) as shared:
        shared.create_database("with_vdb")
        shared.psql("ALTER DATABASE with_vdb ALLOW_CONNECTIONS false")
        yield shared


@pytest.fixture(scope="session")
def beside_pgvector():
    """A shared server that has the real pgvector installed as well."""
    with Cluster(SETTINGS, [ROOT, pgvector_source()]) as shared:
        yield shared


@pytest.fixture(scope="module", params=support.METHODS)
def method(request):
    """Runs a test for each access method, which `support.using` then puts into its SQL."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(support, "method", request.param)
        yield request.param


@pytest.fixture
def database(cluster):
    """The name of a fresh database in the shared server, with vdb created."""
    name, offset = next(database_names), cluster.log.stat().st_size
    with cluster.connect() as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE with_vdb")
    yield name
    cluster.wait_ready()
    show_log(cluster, offset)
    cluster.drop_database(name)


@pytest.fixture
def connect(cluster, database):
    """Opens a further connection to the test's database."""
    with ExitStack() as stack:
        yield lambda user=SUPERUSER: stack.enter_context(closing(cluster.connect(database, user)))


@pytest.fixture
def db(connect):
    """An autocommit connection to the test's database."""
    return connect()


@pytest.fixture
def new_cluster():
    """Starts a private server, given extra settings, with vdb created in its default database."""
    with ExitStack() as stack:

        def start(settings=None, **options):
            # A standby that falls behind must still find its WAL.
            private = Cluster({**SETTINGS, "wal_keep_size": "1GB", **(settings or {})}, **options)
            stack.enter_context(private)
            stack.callback(show_log, private)
            private.psql("CREATE EXTENSION vdb")
            return private

        yield start


def pytest_unconfigure(config):
    if hasattr(config, "workerinput"):
        return
    stats = config.pluginmanager.get_plugin("terminalreporter").stats

    def tests(*outcomes):
        return {report.nodeid for outcome in outcomes for report in stats.get(outcome, [])}

    failed = tests("failed", "error")
    print(f"{len(tests('passed') - failed)} passed, {len(failed)} failed")
