"""A short slice of `make stress`, and the checks that it relies on."""

from math import nan

import pytest
from stress.parts import run_crashes, run_workload
from stress.searches import compare
from stress.tables import all_tables
from stress.verdict import Mismatch, check_log


def tables(*names):
    return [table for table in all_tables() if table.name in names]


def test_a_slice_of_the_workload():
    tally = run_workload(tables("graph", "faiss", "sealed", "sparse"), seed=1, minutes=0)
    assert tally.groups["rounds merged by"].total() == 4
    assert tally.groups["transactions"]["committed"] > 4 * 3


def test_a_slice_of_the_crashes():
    tally = run_crashes(tables("lists", "sealed"), seed=1, cycles=6, wal_check=True)
    assert tally.groups["crashes at"].total() == 6
    assert tally.groups["checks"]["standby"] == 6 + 2


def test_a_slice_of_the_workload_on_nodes():
    tally = run_workload([], seed=1, minutes=0, nodes=True)
    assert tally.groups["rounds"]["spread"] == 1
    assert tally.groups["statements"]["on the copy"] > 0


def test_a_slice_of_the_crashes_on_nodes():
    tally = run_crashes([], seed=1, cycles=3, nodes=True)
    assert tally.groups["crashes in"]["spread"] == 3


@pytest.mark.parametrize(
    ("ids", "exact", "problem"),
    [
        ("abc", False, "3 rows came instead of 4"),
        ("abbc", False, "twice"),
        ("abcz", False, "no row z"),
        ("bacd", False, "out of order"),
        ("abed", False, "out of order"),
        ("acde", True, "missed"),
    ],
)
def test_a_wrong_answer_is_refused(ids, exact, problem):
    truth = {"a": 1.0, "b": 2.0, "c": 3.0, "d": nan, "e": None}
    with pytest.raises(Mismatch, match=problem):
        compare([(id, truth.get(id, 9.0)) for id in ids], truth.items(), 4, exact)


@pytest.mark.parametrize(
    "line",
    [
        "<vdb worker|XX000> ERROR:  anything",
        "<vdb worker|01000> WARNING:  anything",
        "<postmaster|00000> LOG:  server process (PID 1) was terminated by signal 11: Fault",
        'TRAP: failed Assert("false")',
    ],
)
def test_a_complaint_in_the_log_is_refused(line):
    with pytest.raises(AssertionError):
        check_log(line, crashes=True)
