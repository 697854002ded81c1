"""ALTER EXTENSION UPDATE, from each earlier release to this one and from this one to the next."""

import re
import shutil
from collections import Counter
from pathlib import Path
from zipfile import ZipFile

import pytest
from support import column, value

from tools.cluster import ROOT, Cluster, pg_path, run

CONTROL = (ROOT / "vdb.control").read_text()
OLD, NEW = re.search("default_version = '(.*)'", CONTROL)[1], "99.0.0"
SCRIPT = """
CREATE FUNCTION added(vector) RETURNS float8 AS 'MODULE_PATHNAME', 'vdb_vector_norm' LANGUAGE C;
CREATE FUNCTION quoted() RETURNS int LANGUAGE sql AS $$ SELECT 1 $$;
"""

# VERSION.zip holds the installation scripts of that release, as its build generated them.
RELEASE_ARCHIVES = sorted((ROOT / "test/releases").glob("*.zip"))
VERSION_PREFIXES = {"vdb": "", "vector": "0.8."}
EXTENSION_SETS = ["vdb", "vector", "vdb vector"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A server on which the next release has been installed over this one."""
    source = tmp_path_factory.mktemp("release") / "vdb"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "results", "test"))
    (source / "vdb.control").write_text(CONTROL.replace(OLD, NEW))
    (source / f"sql/updates/{OLD}--{NEW}").mkdir()
    (source / f"sql/updates/{OLD}--{NEW}/functions.sql").write_text(SCRIPT)
    with Cluster({"fsync": "off"}, [ROOT, source], compat=True) as cluster:
        yield cluster


@pytest.mark.parametrize("extensions", EXTENSION_SETS)
def test_update(released, extensions):
    prefixes = {name: VERSION_PREFIXES[name] for name in extensions.split()}
    released.create_database(extensions, ())
    with released.connect(extensions) as db:
        for name, prefix in prefixes.items():
            db.execute(f"CREATE EXTENSION {name} VERSION '{prefix}{OLD}'")
        db.execute("""CREATE TABLE items AS SELECT '[3,4]'::vector(2) v;
                      CREATE INDEX ON items USING vdb (v vector_l2_ops)""")
        assert value(db, "SELECT to_regproc('added')") is None

        for name, prefix in prefixes.items():
            db.execute(f"ALTER EXTENSION {name} UPDATE")
            version = value(db, "SELECT extversion FROM pg_extension WHERE extname = %s", [name])
            assert version == prefix + NEW
        db.execute("SET enable_seqscan = off")
        assert column(db, "SELECT added(v) + quoted() FROM items ORDER BY v <-> '[0,0]'") == [6]


@pytest.fixture(scope="module")
def cluster_with_releases():
    """A server with the current library and scripts, and the scripts of the earlier releases."""
    with Cluster({"fsync": "off"}, compat=True) as cluster:
        with cluster.connect() as db:
            share_directory = Path(
                value(db, "SELECT setting FROM pg_config WHERE name = 'SHAREDIR'")
            )
        assert share_directory.is_relative_to(cluster.directory)
        for path in RELEASE_ARCHIVES:
            with ZipFile(path) as archive:
                for name in archive.namelist():
                    Path(archive.extract(name, share_directory / "extension")).chmod(0o644)
        yield cluster


def dump_definitions(cluster, database):
    """Return the multiset of statements that recreate the objects, comments and privileges.

    pg_dump prints the members of an extension only with --binary-upgrade. That option also prints
    OIDs and transaction IDs, which differ between databases and are removed here.
    """
    options = ("--schema-only", "--binary-upgrade", cluster.conninfo(database))
    dump = run(pg_path("bindir") / "pg_dump", *options)
    dump = re.sub(r"(?m)^(--|\\(un)?restrict ).*\n", "", dump)
    dump = re.sub(r"(?m)^SELECT pg_catalog.binary_upgrade_(set_next|create_empty).*\n", "", dump)
    dump = re.sub(r"(?m)^UPDATE pg_catalog.pg_class\nSET relfrozenxid.*\nWHERE .*\n", "", dump)
    definitions = Counter(statement.strip() for statement in dump.split(";\n"))
    with cluster.connect(database) as db:
        definitions.update(
            column(
                db,
                """SELECT (extname, extversion, extnamespace::regnamespace, extrelocatable,
                           extconfig::regclass[], extcondition)::text FROM pg_extension""",
            )
        )
    return definitions


@pytest.mark.parametrize("extensions", EXTENSION_SETS)
@pytest.mark.parametrize("release", [path.stem for path in RELEASE_ARCHIVES])
def test_updated_database_equals_new_installation(cluster_with_releases, release, extensions):
    cluster, updated, fresh = cluster_with_releases, f"{extensions} {release}", "fresh"
    # The schema is not in search_path, so an update script must not depend on that setting.
    for database, version in ((updated, release), (fresh, OLD)):
        cluster.create_database(database, ())
        with cluster.connect(database) as db:
            db.execute('CREATE SCHEMA "Vector Search"')
            for name in extensions.split():
                db.execute(f"""CREATE EXTENSION {name} SCHEMA "Vector Search"
                               VERSION '{VERSION_PREFIXES[name]}{version}'""")
            db.execute("""SET search_path = public, "Vector Search";
                          CREATE TABLE items AS SELECT '[3,4]'::vector(2) v;
                          CREATE INDEX ON items USING vdb (v);
                          CREATE VIEW dependent_view AS SELECT index_name FROM vdb_indexes""")
    expected = dump_definitions(cluster, fresh)
    cluster.drop_database(fresh)
    assert any(statement.startswith("CREATE ACCESS METHOD vdb ") for statement in expected)

    with cluster.connect(updated) as db:
        for name in extensions.split():
            db.execute(f"ALTER EXTENSION {name} UPDATE")
        db.execute("""SELECT "Vector Search".vdb_check('items')""")
    actual = dump_definitions(cluster, updated)
    differences = [f"missing after the update: {statement}" for statement in expected - actual]
    differences += [f"only after the update: {statement}" for statement in actual - expected]
    assert not differences, "\n\n".join(differences)
