"""A pytest plugin that fails a run if any server logged a failed assertion or a sanitizer's report.

A test may miss either, if it is a worker that dies or if the test expects a crash.
"""

import re

import pytest

from tools.cluster import Cluster

REPORT = re.compile(r"TRAP: |ERROR: AddressSanitizer|: runtime error: |problem in alloc set")


@pytest.fixture(scope="session", autouse=True)
def clean_logs():
    reports, close = [], Cluster.close

    def read_and_close(cluster):
        log = cluster.read_log() if cluster.log.exists() else ""
        reports.extend(log[found.start() - 200 :][:4000] for found in REPORT.finditer(log))
        close(cluster)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cluster, "close", read_and_close)
        yield
    if reports:
        pytest.fail("\n\n".join(reports), pytrace=False)
