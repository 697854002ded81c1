"""Drives the timing client in client.c."""

from __future__ import annotations

import struct
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

from bench import table
from bench.datasets import Vectors
from tools.cluster import ROOT

Mode = Literal["binary", "text", "literal"]


@dataclass(frozen=True)
class Answers:
    ms: float  # the mean for a query
    median_ms: float
    ids: list[list[int]]


def search_records(mode: Mode, metric: str, queries: Vectors) -> list[bytes]:
    """What Client.run sends for each query vector."""
    if mode == "binary":
        return [value.tobytes() for value in table.to_binary(queries)]
    texts = [table.to_text(query) for query in queries]
    if mode == "literal":
        texts = [table.search_sql(metric, f"'{text}'") for text in texts]
    return [text.encode() for text in texts]


class Client:
    def __init__(self, conninfo: str) -> None:
        self._process = subprocess.Popen(
            [ROOT / "build/bench/client", conninfo],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def run(self, mode: Mode, sql: str, records: Iterable[bytes]) -> Answers:
        assert self._process.stdin and self._process.stdout
        with tempfile.NamedTemporaryFile() as batch:
            batch.writelines(struct.pack("=i", len(record)) + record for record in records)
            batch.flush()
            print(mode, batch.name, sql, sep="\t", file=self._process.stdin, flush=True)
            answers = []
            while (line := self._process.stdout.readline()) != "\n":
                if not line:
                    raise RuntimeError(f"the timing client failed on: {sql}")
                answers.append([int(field) for field in line.split()])
        times = [answer[0] / 1e6 for answer in answers]
        return Answers(fmean(times), median(times), [answer[1:] for answer in answers])

    def run_under(
        self, setting: str, value: str, mode: Mode, sql: str, records: Iterable[bytes]
    ) -> Answers:
        self.execute(f"SET {setting} = {value}")
        return self.run(mode, sql, records)

    def execute(self, statement: str) -> None:
        self.run("literal", statement, [statement.encode()])
