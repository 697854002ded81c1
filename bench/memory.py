"""The peak memory of a statement, apart from shared buffers, sampled from /proc."""

import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from tools.cluster import Connection

INTERVAL = 0.01  # seconds


def private_bytes(pid: int) -> int:
    try:
        found = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    except (FileNotFoundError, ProcessLookupError):  # a worker may exit at any moment
        return 0
    return int(found[1]) * 1024 if found else 0


def dynamic_shared_bytes(pids: list[int]) -> int:
    """Resident bytes of the System V segments that these processes created."""
    header, *segments = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    creator, resident = header.index("cpid"), header.index("rss")
    return sum(int(segment[resident]) for segment in segments if int(segment[creator]) in pids)


def peak_bytes(db: Connection, observer: Connection, statement: str) -> int:
    """Run the statement on `db`, summing over its backend and that backend's parallel workers."""
    group = "SELECT pid FROM pg_stat_activity WHERE %s IN (pid, leader_pid)"
    leader, peak = db.info.backend_pid, 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(db.execute, statement)
        try:
            while not wait([running], INTERVAL).done:
                pids = [pid for (pid,) in observer.execute(group, [leader])]
                peak = max(peak, sum(map(private_bytes, pids)) + dynamic_shared_bytes(pids))
        except KeyboardInterrupt:
            db.cancel()
            raise
        running.result()
    return peak
