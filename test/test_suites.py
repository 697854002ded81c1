"""One test for each pg_regress file, pgTAP file and kernel test program."""

import re
import subprocess

import pytest

from tools.cluster import ROOT, SUPERUSER, pg_path, run


def each_file(pattern):
    paths = sorted(ROOT.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=[path.stem for path in paths])


def tap_problems(output):
    """Failed tests with their diagnostics, and any way in which the tests depart from the plan."""
    problems = re.findall(r"^(?:not ok\b|Bail out!).*(?:\n#.*)*", output, re.M)
    plans = [int(count) for count in re.findall(r"^1\.\.(\d+)", output, re.M)]
    numbers = re.findall(r"^(?:not )?ok\b *(\d*)", output, re.M)
    if not numbers or plans != [len(numbers)]:
        problems.append(f"planned {plans or 'no'} tests, ran {len(numbers)}")
    elif any(number and int(number) != place for place, number in enumerate(numbers, 1)):
        problems.append("tests are numbered out of sequence")
    return problems


def check_tap(output):
    if problems := tap_problems(output):
        pytest.fail("\n".join(problems), pytrace=False)


@each_file("sql/*.sql")
def test_regress(cluster, database, path):
    output = ROOT / "build/regress" / path.stem
    output.mkdir(parents=True, exist_ok=True)
    diffs = output / "regression.diffs"
    # pg_regress recreates the database, to give it the settings that make output repeatable.
    command = [
        pg_path("pgxs").parent.parent / "test/regress/pg_regress",
        f"--bindir={pg_path('bindir')}",
        f"--host={cluster.directory}",
        f"--user={SUPERUSER}",
        f"--dbname={database}",
        f"--outputdir={output}",
        "--load-extension=vdb",
        path.stem,
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode != 0:
        difference = diffs.read_text(errors="replace") if diffs.exists() else ""
        pytest.fail(difference or done.stdout + done.stderr, pytrace=False)


@each_file("test/pgtap/*.sql")
def test_pgtap(cluster, database, path):
    check_tap(cluster.psql(f"CREATE EXTENSION pgtap;\n\\i {path.relative_to(ROOT)}", database))


@each_file("test/kernel/*.c")
def test_kernel(path):
    check_tap(run(ROOT / "build/kernel" / path.stem))


@pytest.mark.parametrize(
    "output",
    [
        "",
        "1..0",
        "ok 1",
        "1..2\nok 1",
        "1..1\nok 1\nok 2",
        "1..1\nok 1\n1..1",
        "1..2\nok 1\nok 1",
        "1..1\nnot ok 1",
        "1..1\nok 1\nBail out!",
    ],
)
def test_bad_tap_is_rejected(output):
    assert tap_problems(output)
