"""Faults planted in a scratch copy, to show that the checks can fail."""

import shutil
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import psycopg

from stress.parts import run_crashes, run_workload
from stress.tables import all_tables
from stress.verdict import Mismatch
from tools.cluster import ROOT, run


@dataclass
class Mutant:
    fault: str
    file: str
    right: str
    wrong: str
    crashes: bool = False  # whether only a crash shows it
    nodes: bool = False  # whether only a spread collection shows it


APPEND = "    while (!vdb_log_append(index, encoder->row,"
RARELY = "ItemPointerGetOffsetNumber(tid) == 7 && ItemPointerGetBlockNumber(tid) % 8 == 3"
MUTANTS = [
    Mutant(
        "an insert now and then drops its row",
        "index/insert.c",
        APPEND,
        f"if ({RARELY}) return false;\n{APPEND}",
    ),
    Mutant(
        "an insert now and then doubles its row",
        "index/insert.c",
        APPEND,
        f"for (int i = ({RARELY}); i >= 0; i--)\n{APPEND}",
    ),
    Mutant(
        "a row's error bound is too small",
        "engine/row.c",
        "row->error = (float) (lost * (1 + gap_error(dim)) + VDB_ROTATION_ERROR);",
        "row->error = (float) (lost / 100);",
    ),
    Mutant(
        "a merge does not carry over dead flags",
        "index/merge.c",
        "vdb_move_carry_over(&output->moves[0], &view);",
        "",
    ),
    Mutant(
        "VACUUM ignores a merge that was published meanwhile",
        "index/vacuum.c",
        "} while (!finish_pass(&pass, dead));",
        "} while (!finish_pass(&pass, dead) && false);",
    ),
    Mutant(
        "changes of one page are not logged",
        "storage/change.c",
        "change->pages > 0 && RelationNeedsWAL",
        "change->pages > 1 && RelationNeedsWAL",
        crashes=True,
    ),
    Mutant(
        "a copy of the leader passes for the owner",
        "node/owner.c",
        "return hash_bytes_extended(",
        "return 0 * hash_bytes_extended(",
        nodes=True,
    ),
    Mutant(
        "a snapshot that is older than a move reads the segment",
        "node/protect.c",
        "XidInMVCCSnapshot(move_xid, snapshot)",
        "false",
        nodes=True,
    ),
]


def build(mutant, copy):
    """The objects come along, so that only one file is compiled."""
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "results"))
    path = copy / "src" / mutant.file
    source = path.read_text()
    assert source.count(mutant.right) == 1, f"{mutant.file} has changed: {mutant.right}"
    path.write_text(source.replace(mutant.right, mutant.wrong))
    run("make", "-C", copy, "all", "WERROR=")


def hunt(mutant, copy, seed, minutes):
    """Returns the check's complaint. Any other failure is not a catch, and is raised."""
    tables = all_tables()[:3]
    try:
        with redirect_stdout(StringIO()):
            if mutant.crashes:
                run_crashes(tables, seed, 50, source=copy)
            elif mutant.nodes:
                run_workload([], seed, minutes, nodes=True, source=copy)
            else:
                run_workload(tables, seed, minutes, source=copy)
    except (Mismatch, psycopg.errors.IndexCorrupted, psycopg.errors.UndefinedTable) as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:150]}"
    return None


def run_mutants(seed, minutes):
    missed = []
    with tempfile.TemporaryDirectory(prefix="vdb-mutants-") as scratch:
        for number, mutant in enumerate(MUTANTS):
            copy = Path(scratch) / str(number)
            build(mutant, copy)
            complaint = hunt(mutant, copy, seed, minutes)
            print(f"{mutant.fault}\n    {complaint or 'NOT CAUGHT'}", flush=True)
            missed += [mutant.fault] * (complaint is None)
    assert not missed, f"not caught: {missed}"
    print(f"{len(MUTANTS)} faults planted, and all caught")
