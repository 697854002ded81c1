"""pgvector, which the tests and the benchmark compare vdb with."""

import fcntl
import os
import re
import shutil
from pathlib import Path

from tools.cluster import ROOT, pg_major, pg_path, run

CACHE = Path(os.environ.get("VDB_CACHE", Path.home() / ".cache/vdb"))
VERSION = "0.8.6"
SHA256 = "25c9b78cfdaa43c66788d7490246ac24e4fe1c86f19c4b60c089b723f84a4a0d"


def pgvector_source() -> Path:
    """Its source, compiled with its own flags. Several processes may ask at once."""
    source = CACHE / f"pgvector-{VERSION}-pg{pg_major()}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with Path(f"{source}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not source.exists():
            partial = Path(f"{source}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            run(
                ROOT / "tools/fetch-source",
                f"pool/main/p/pgvector/pgvector_{VERSION}.orig.tar.gz",
                f"https://github.com/pgvector/pgvector/archive/refs/tags/v{VERSION}.tar.gz",
                SHA256,
                partial,
            )
            partial.rename(source)
        run("make", "-C", source, "with_llvm=no")
    return source


def find_installed_control_file() -> Path | None:
    """pgvector's, in the server that PG_CONFIG selects. vdb's compatible extension is ignored."""
    path = pg_path("sharedir") / "extension/vector.control"
    return path if path.exists() and "libdir/vdb" not in path.read_text() else None


def get_pgvector() -> Path:
    """The `extensions` element of a Cluster: the installed pgvector, or else one built here."""
    return find_installed_control_file() or pgvector_source()


def get_pgvector_library() -> Path:
    directory = pg_path("pkglibdir") if find_installed_control_file() else pgvector_source()
    return directory / "vector.so"


def get_pgvector_version() -> str:
    path = find_installed_control_file()
    return (
        str(re.findall(r"default_version\s*=\s*'(.*)'", path.read_text())[0]) if path else VERSION
    )
