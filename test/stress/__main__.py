"""The command behind `make stress`. A seed fixes the choices, but not how processes interleave."""

import argparse
import logging
import time

from stress.mutants import run_mutants
from stress.parts import run_crashes, run_workload
from stress.tables import all_tables

parser = argparse.ArgumentParser(prog="stress", description=__doc__)
parser.add_argument("part", choices=["workload", "crashes", "mutants"])
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--minutes", type=float, default=5, help="of the workload, or for each mutant")
parser.add_argument("--crashes", type=int, default=200)
parser.add_argument("--wal-check", action="store_true", help="compare pages on replay")
parser.add_argument("--only-spread", action="store_true", help="leave out the local tables")
options = parser.parse_args()

logging.getLogger("psycopg").setLevel(
    logging.ERROR
)  # it warns of each rollback that a crash cuts off
print(f"{options.part}, seed {options.seed}", flush=True)
start = time.monotonic()
tables = [] if options.only_spread else all_tables()
servers = {"wal_check": options.wal_check, "nodes": True}
if options.part == "workload":
    print(run_workload(tables, options.seed, options.minutes, **servers))
elif options.part == "crashes":
    print(run_crashes(tables, options.seed, options.crashes, **servers))
else:
    run_mutants(options.seed, options.minutes)
print(f"{options.part} passed in {time.monotonic() - start:.0f} s")
