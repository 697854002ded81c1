"""What counts as a failure, among the clients' errors and in the server's log."""

import re
import threading
from collections import Counter

# By SQLSTATE: what concurrent transactions may do to each other.
CONFLICTS = {"40001": "serialization failure", "40P01": "deadlock", "55P03": "lock timeout"}

# What vdb and postgres_fdw raise when a node has crashed.
NODE_FAILURES = ("08000", "08001", "08006", "57P01", "57P02")

LOG_PREFIX = "<%b|%e> "
COMPLAINT = re.compile(r"<(.*?)\|(\w{5})> (?:WARNING|ERROR|FATAL|PANIC):  (.*)")
CRASH = re.compile(r"TRAP:|terminated by signal|terminated by exception|exited with exit code [^1]")

# The backend's type, the SQLSTATE and the message.
ALWAYS = [
    rf".*\|({'|'.join(CONFLICTS)})\|",
    r"client backend\|57014\|",  # clients judge their own cancellations
    r"autovacuum worker\|57014\|",
    r"parallel worker\|(57014|57P01)\|",  # its leader has had an error, or enough rows
    r"parallel worker\|55000\|could not (map|attach to) dynamic",  # or had, before it started
    r".*\|57P03\|",  # the server is starting
]
IN_CRASHES = [r".*\|(57P01|57P02|08006)\|", r"walreceiver\|"]
WITH_NODES = [
    r"autovacuum worker\|57P01\|",  # CREATE DATABASE stops one that is in its template
    r"client backend\|(0A000|42P01|42703|42809|55000)\|",  # clients judge their own refusals
    r"client backend\|08006\|",  # a connection to a node is closed to cancel its query
]
WITH_NODES_IN_CRASHES = [rf".*\|({'|'.join(NODE_FAILURES)})\|"]


class Mismatch(AssertionError):
    """An answer that differs from the model's, or from that of a scan."""


def require(condition, problem):
    if not condition:
        raise Mismatch(problem)


def check_log(text, crashes=False, nodes=False, allows_errors=False):
    """With `allows_errors`, only a crash or an internal error fails."""
    patterns = ALWAYS + IN_CRASHES * crashes + WITH_NODES * nodes
    patterns += WITH_NODES_IN_CRASHES * (nodes and crashes) + [r"[^|]*\|(?!XX)"] * allows_errors
    allowed = re.compile("|".join(patterns))
    for line in text.splitlines():
        complaint = COMPLAINT.match(line)
        if complaint and not allowed.match("|".join(complaint.groups())):
            raise AssertionError(f"in the server's log: {line}")
        if CRASH.search(line) and not (crashes and "by signal 9:" in line):
            raise AssertionError(f"a process crashed: {line}")


class Tally:
    """Counts of what was done, by group."""

    def __init__(self):
        self.groups, self._lock = {}, threading.Lock()

    def add(self, group, name, count=1):
        with self._lock:
            self.groups.setdefault(group, Counter())[name] += count

    def __str__(self):
        return "\n".join(
            f"{group}: " + ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
            for group, counts in sorted(self.groups.items())
        )
