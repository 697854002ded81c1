"""The ways of putting queries to the table `cases`, and the conditions to put them under."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace

from bench import server
from bench.client import Answers, Client, Mode
from bench.methods import Method
from tools.cluster import Cluster

# Takes the value of the method's setting, the statement and the records.
Asker = Callable[[str, str, list[bytes]], Answers]

COLD_QUERIES = 10


@dataclass(frozen=True)
class Way:
    label: str = ""
    select: str = "id"
    mode: Mode = "text"
    clients: int = 1
    setting: str = "RESET ALL"
    buffers: object = server.SETTINGS["shared_buffers"]
    cold: bool = False

    def prepare(self, cluster: Cluster) -> None:
        if cluster.settings["shared_buffers"] != self.buffers:
            cluster.restart({"shared_buffers": self.buffers})

    def asker(self, cluster: Cluster, method: Method, stack: ExitStack) -> Asker:
        if self.cold:
            return lambda value, sql, records: self._ask_cold(cluster, method, value, sql, records)
        conninfo = cluster.conninfo(method.extension)
        clients = [stack.enter_context(Client(conninfo)) for _ in range(self.clients)]
        pool = stack.enter_context(ThreadPoolExecutor(self.clients))

        def ask(value: str, sql: str, records: list[bytes]) -> Answers:
            """Several clients' time is what the server takes a query, between them all."""
            for client in clients:
                client.execute(f"{self.setting}; SET {method.setting} = {value}")
            if len(clients) == 1:
                return clients[0].run(self.mode, sql, records)

            def run(i: int) -> Answers:
                first = i * len(records) // len(clients)
                return clients[i].run(self.mode, sql, records[first:] + records[:first])

            start = time.perf_counter()
            answers = list(pool.map(run, range(len(clients))))
            ms = 1000 * (time.perf_counter() - start) / len(records) / len(clients)
            return replace(answers[0], ms=ms)

        return ask

    def _ask_cold(
        self, cluster: Cluster, method: Method, value: str, sql: str, records: list[bytes]
    ) -> Answers:
        """The first queries after a restart, with no page of a large file in the kernel's cache."""
        cluster.restart()
        for path in cluster.data.glob("base/[0-9]*/*"):
            if path.stat().st_size > server.MB:
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with Client(cluster.conninfo(method.extension)) as client:
            return client.run_under(method.setting, value, self.mode, sql, records[:COLD_QUERIES])


PLAIN = Way()
LITERAL = Way("literal SQL", mode="literal")
AVX2 = Way("AVX2", setting="SET vdb.cpu_mask = 1")
STOCK = Way("128MB of buffers", buffers="128MB")
COLD = Way("cold", buffers="128MB", cold=True)
ALL = (
    PLAIN,
    LITERAL,
    Way("with the distance", "id, distance"),
    Way("with a text column", "id, title"),
    Way("with the vector", "id, embedding"),
    Way("4 clients", clients=4),
    Way("32 clients", clients=32),
    AVX2,
    STOCK,
    COLD,
)
