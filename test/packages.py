"""The packages, installed outside the checkout. `make test-packages` builds them and runs this."""

import platform
import re
import tempfile
from pathlib import Path

import pytest

from tools.cluster import AS_OWNER, ROOT, Cluster, pg_major, run

VERSION = re.search("default_version = '(.*)'", (ROOT / "vdb.control").read_text())[1]
EXAMPLE = re.search("```sql\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
ANSWER = ["1", "2"]
NAME = f"postgresql-{pg_major()}-vdb"


def deb(name):
    (path,) = ROOT.glob(f"build/{name}_{VERSION}_*.deb")
    return path


@pytest.fixture
def outside():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def check_example(source):
    if source.is_dir():
        run("make", "-C", source, "-j2")
    with Cluster(extensions=[source]) as cluster:
        assert cluster.psql(EXAMPLE).split() == ANSWER


def test_deb():
    check_example(deb(NAME))


def test_tarball(outside):
    run("tar", "-xzf", ROOT / f"build/vdb-{VERSION}.tar.gz", "-C", outside)
    check_example(outside / f"vdb-{VERSION}")


def test_git_url(outside):
    run("git", "clone", ROOT.as_uri(), outside)
    check_example(outside)


def test_compat_deb():
    example = EXAMPLE.replace("EXTENSION vdb", "EXTENSION vector").replace(
        "USING vdb", "USING hnsw"
    )
    with Cluster(extensions=[deb(NAME), deb(f"{NAME}-compat")]) as cluster:
        assert cluster.psql(example).split() == ANSWER


def test_dependencies():
    main, compat = deb(NAME), deb(f"{NAME}-compat")
    depends = {entry.split()[0] for entry in run("dpkg-deb", "-f", main, "Depends").split(",")}
    assert {f"postgresql-{pg_major()}", "libpq5", "libopenblas0", "libgomp1"} <= depends
    assert run("dpkg-deb", "-f", compat, "Conflicts").strip() == f"postgresql-{pg_major()}-pgvector"
    assert "/vector.control" not in run("dpkg-deb", "--contents", main)
    run("apt-get", "install", "--simulate", main, compat)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the package is for another CPU")
@pytest.mark.parametrize("method", ["vdb", "vdb_hnsw"])
def test_deb_on_a_cpu_without_avx(method, monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
    statements = [
        "SELECT setseed(0)",
        """CREATE TABLE items AS SELECT id, array_agg(random())::vector(32) v
           FROM generate_series(1, 2000) id, generate_series(1, 32) GROUP BY id""",
        f"CREATE INDEX ON items USING {method} (v vector_l2_ops)",
        "SELECT indexed_rows FROM vdb_indexes",
        "SET enable_seqscan = off",
        "SELECT id AS nearest FROM items ORDER BY v <-> (SELECT v FROM items WHERE id = 7) LIMIT 1",
        "SELECT '[3,4]'::halfvec <-> '[0,0]' AS half",
        "SELECT '{1:3,2:4}/2'::sparsevec <-> '{}/2' AS sparse",
        "SELECT B'101' <~> B'011' AS bits",
        r"SELECT substring(pg_read_file('/proc/self/maps') FROM 'vdb_faiss\w*') AS library",
    ]
    with Cluster({"vdb.background": "off"}, [deb(NAME)]) as cluster:
        cluster.psql("CREATE EXTENSION vdb")
        cluster.stop()
        output = run(
            *AS_OWNER,
            *("qemu-x86_64", "-cpu", "qemu64", cluster.postgres),
            *("--single", "-D", cluster.data, "-c", "exit_on_error=on", "postgres"),
            cwd=cluster.directory,
            stdin="".join(statement.replace("\n", " ") + "\n" for statement in statements),
        )
    assert dict(re.findall(r'(\w+) = "(.+)"', output)) == {
        "indexed_rows": "2000",
        "nearest": "7",
        "half": "5",
        "sparse": "5",
        "bits": "2",
        "library": "vdb_faiss",
    }, output
