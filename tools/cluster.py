"""A throwaway PostgreSQL cluster, shared by the tests, the demo and the benchmark.

Its data, socket, log and installed extensions all live in one temporary directory. It therefore
touches no other server, and can run as a user who cannot read the checkout. PostgreSQL finds its
files relative to its executable, so a copy of that in the stage sees the extensions beside it.
"""

from __future__ import annotations

import atexit
import os
import pwd
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.rows import TupleRow

Connection = psycopg.Connection[TupleRow]
Settings = Mapping[str, object]

ROOT = Path(__file__).resolve().parent.parent
SUPERUSER = "postgres"
TIMEOUT = 300  # seconds

# PostgreSQL refuses to run as root.
OWNER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
AS_OWNER = (
    ["setpriv", f"--reuid={OWNER.pw_uid}", f"--regid={OWNER.pw_gid}", "--clear-groups"]
    if OWNER
    else []
)


def run(*command: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    """A command's output; the exception for a failure includes all that it printed."""
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@cache
def pg_path(option: str) -> Path:
    """One of the installation's paths, such as bindir."""
    return Path(run(os.environ.get("PG_CONFIG", "pg_config"), f"--{option}").strip())


def wait_until(condition: Callable[[], object], what: str, timeout: float = 60) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.01)


@cache
def pg_major() -> int:
    return int(re.findall(r"\d+", str(pg_path("version")))[0])


def _new_directory() -> Path:
    # /tmp is often held in memory, and the server's user may be shut out of $TMPDIR.
    parent = os.environ.get("VDB_TMPDIR", "/var/tmp")
    directory = Path(tempfile.mkdtemp(prefix="vdb-", dir=parent)).resolve()
    if OWNER:
        os.chown(directory, OWNER.pw_uid, OWNER.pw_gid)
    return directory


def _start_janitor(directory: Path, *last_command: str | Path) -> subprocess.Popen[bytes]:
    """A process that cleans up when its input closes, as it does even if we are killed."""
    return subprocess.Popen(
        ["sh", "-c", 'read _; "$@"; rm -rf "$0"', directory, *last_command],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _new_template() -> Path:
    """A path, not yet created, for files that all of this process's clusters copy."""
    directory = _new_directory()
    atexit.register(_start_janitor(directory).communicate)
    return directory / "template"


def _link_missing(original: Path, staged: Path) -> None:
    staged.mkdir(parents=True, exist_ok=True)
    for entry in original.iterdir():
        link = staged / entry.name
        # An installed vdb or pgvector must not stand in for the one under test.
        if not (os.path.lexists(link) or entry.name.startswith(("vdb", "vector"))):
            link.symlink_to(entry)


def _copy_installed_extension(control_file: Path, stage: Path) -> None:
    name = control_file.stem
    scripts = control_file.parent.glob(f"{name}--*")
    for path in (control_file, *scripts, pg_path("pkglibdir") / f"{name}.so"):
        Path(f"{stage}{path.parent}").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, f"{stage}{path}")


@cache
def _stage_template(extensions: tuple[Path, ...], compat: bool) -> Path:
    stage = _new_template()
    for source in extensions:
        if source.suffix == ".deb":
            run("dpkg-deb", "--extract", source, stage)
            continue
        if source.suffix == ".control":
            _copy_installed_extension(source, stage)
            continue
        more = ["install-compat"] if compat and (source / "vdb.control").exists() else []
        run("make", "-C", source, "install", *more, f"DESTDIR={stage}", "with_llvm=no")
    bindir, sharedir = pg_path("bindir"), pg_path("sharedir")
    for directory in (sharedir / "extension", sharedir, pg_path("pkglibdir")):
        _link_missing(directory, Path(f"{stage}{directory}"))
    Path(f"{stage}{bindir}").mkdir(parents=True)
    shutil.copy(bindir / "postgres", f"{stage}{bindir}")
    run("chmod", "-R", "a+rX", stage)
    return stage


def _rewrite_paths(postgres: Path, stage: Path) -> None:
    """conda's builds go by absolute paths instead, which are padded so as to be rewritten."""
    program, prefix = postgres.read_bytes(), bytes(stage)
    for path in (bytes(pg_path("sharedir")), bytes(pg_path("pkglibdir"))):
        program = program.replace(path + bytes(len(prefix) + 1), prefix + path + bytes(1))
    postgres.write_bytes(program)


@cache
def _data_template() -> Path:
    data = _new_template()
    options = ("-U", SUPERUSER, "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
    run(*AS_OWNER, pg_path("bindir") / "initdb", "-D", data, *options, cwd=data.parent)
    with (data / "postgresql.conf").open("a") as conf:
        conf.write("include '../settings.conf'\n")
    return data


class Cluster:
    """A running server. Leaving a `with` block, close() or this process's death removes it."""

    def __init__(
        self,
        settings: Settings | None = None,
        extensions: Sequence[Path] = (ROOT,),
        primary: Cluster | None = None,
        compat: bool = False,
        template: Path | None = None,
    ) -> None:
        """Start a server that has `extensions` installed.

        Each is a PGXS project, a .deb file, or the control file of an extension in PG_CONFIG's
        server. The data directory is a copy of `template`, a stopped Cluster's, or else a new one.

        With `compat` it also has what `make install-compat` installs. A process installs the same
        `extensions` only once, so later changes to their sources do not reach its servers.
        """
        # libpq would take PGHOSTADDR, PGOPTIONS and the like from this process's environment.
        for name in [name for name in os.environ if re.match("PG[A-Z]", name)]:
            del os.environ[name]

        self.directory = _new_directory()
        self.data = self.directory / "data"
        self.log = self.directory / "server.log"
        self.settings = dict(settings or {})
        self._stage = self.directory / "stage"
        self.postgres = Path(f"{self._stage}{pg_path('bindir')}/postgres")
        self._extensions = tuple(extensions)
        self._compat = compat
        self._primary = primary
        self._standbys: list[Cluster] = []
        stop = self._tool("pg_ctl", "stop", "--mode=immediate")
        self._janitor = _start_janitor(self.directory, *stop)
        try:
            self._create(template)
            self.start()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the server and its standbys, and delete their files."""
        for standby in self._standbys:
            standby.close()
        if self._janitor.returncode is None:
            self._janitor.communicate()

    def start(self) -> None:
        self._write_settings()
        try:
            self._pg_ctl("start", f"--log={self.log}", "-p", str(self.postgres))
        except RuntimeError as error:
            raise RuntimeError(f"{error}{self.read_log()[-4000:]}") from None

    def stop(self, mode: Literal["smart", "fast", "immediate"] = "fast") -> None:
        self._pg_ctl("stop", f"--mode={mode}")

    def restart(self, settings: Settings | None = None) -> None:
        """Stop cleanly and start with `settings` added to the present ones."""
        self.stop()
        self.settings.update(settings or {})
        self.start()

    def crash(self) -> None:
        """Lose shared buffers and unflushed WAL, then start again through crash recovery."""
        self.stop("immediate")
        self.start()

    def wait_ready(self) -> None:
        """Wait out the recovery that follows a backend's crash."""
        wait_until(
            lambda: psycopg.pq.PGconn.ping(self.conninfo().encode()) == psycopg.pq.Ping.OK,
            "the server to accept connections",
        )

    def read_log(self, offset: int = 0) -> str:
        with self.log.open("rb") as log:
            log.seek(offset)
            return log.read().decode(errors="replace")

    def conninfo(self, database: str = "postgres", user: str = SUPERUSER) -> str:
        return make_conninfo(host=str(self.directory), user=user, dbname=database)

    def connect(self, database: str = "postgres", user: str = SUPERUSER) -> Connection:
        """An autocommit connection that prepares a statement only when asked to."""
        conninfo = self.conninfo(database, user)
        return psycopg.connect(conninfo, autocommit=True, prepare_threshold=2**31)

    def psql(self, script: str, database: str = "postgres") -> str:
        """What `psql -At` prints for a script, which stops with an exception at the first error."""
        command = (pg_path("bindir") / "psql", "-XAtq", "--set=ON_ERROR_STOP=1", "--file=-")
        return run(*command, self.conninfo(database), cwd=ROOT, stdin=script)

    def create_database(self, name: str, extensions: Sequence[str] = ("vdb",)) -> None:
        with self.connect() as admin:
            admin.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        with self.connect(name) as db:
            for extension in extensions:
                db.execute(sql.SQL("CREATE EXTENSION {}").format(sql.Identifier(extension)))

    def drop_database(self, name: str) -> None:
        with self.connect() as admin:
            admin.execute(sql.SQL("DROP DATABASE {} (FORCE)").format(sql.Identifier(name)))

    def standby(self, settings: Settings | None = None) -> Cluster:
        """A hot standby that streams from this server, with `settings` added to this one's."""
        settings = {**self.settings, **(settings or {})}
        standby = Cluster(settings, self._extensions, primary=self, compat=self._compat)
        self._standbys.append(standby)
        return standby

    def catch_up(self) -> None:
        """Wait until this standby has replayed all that its primary has written."""
        assert self._primary, "only a standby can catch up"
        with self._primary.connect() as primary, self.connect() as standby:
            # Only flushed WAL is streamed, and committing the message flushes all before it.
            position = primary.execute("SELECT pg_logical_emit_message(true, '', '')").fetchone()
            replayed = "SELECT WHERE pg_last_wal_replay_lsn() >= %s"
            wait_until(lambda: standby.execute(replayed, position).rowcount, "the standby's replay")

    def limit(self, db: Connection, resource: str, amount: int) -> None:
        """Set a soft limit, named as by prlimit(1), on the backend of one of its connections."""
        run(*AS_OWNER, "prlimit", f"--pid={db.info.backend_pid}", f"--{resource}={amount}:")

    def promote(self) -> None:
        self._pg_ctl("promote")

    def _create(self, template: Path | None) -> None:
        run("cp", "-a", _stage_template(self._extensions, self._compat), self._stage)
        _rewrite_paths(self.postgres, self._stage)
        run(*AS_OWNER, "touch", self.log)
        if self._primary:
            source_server = f"--dbname={self._primary.conninfo()}"
            self._run_tool("pg_basebackup", source_server, "--checkpoint=fast", "--no-sync", "-R")
        else:
            run("cp", "-a", template or _data_template(), self.data)

    def _write_settings(self) -> None:
        settings = {
            "listen_addresses": "",
            "unix_socket_directories": self.directory,
            **self.settings,
        }
        path = self.directory / "settings.conf"
        quoted = {name: str(value).replace("'", "''") for name, value in settings.items()}
        path.write_text("".join(f"{name} = '{value}'\n" for name, value in quoted.items()))
        path.chmod(0o644)

    def _pg_ctl(self, *arguments: str) -> None:
        self._run_tool("pg_ctl", f"--timeout={TIMEOUT}", *arguments)

    def _run_tool(self, tool: str, *arguments: str) -> None:
        run(*self._tool(tool, *arguments), cwd=self.directory)

    def _tool(self, tool: str, *arguments: str) -> list[str | Path]:
        return [*AS_OWNER, pg_path("bindir") / tool, "-D", self.data, *arguments]
