"""The workload and the crash cycles, from an empty server to their counts."""

import itertools
import time
from functools import partial

from stress import crashes, nodes, workload
from stress.campaign import campaign

ROUNDS_PER_SPREAD_ROUND = 5


def progress(what):
    """Counts from 1, and says each minute how far it has come."""
    reported = time.monotonic()
    for count in itertools.count(1):
        yield count
        if time.monotonic() > reported + 60:
            reported = time.monotonic()
            print(f"{count} {what}", flush=True)


def run_workload(tables, seed, minutes, **options):
    """Goes on for that long, and until each table and the spread collection has had a round."""
    with campaign(tables, seed, **options) as run:
        rounds = [partial(workload.run_round, run, table) for table in tables]
        if run.spread:
            for index in range(len(rounds), -1, -ROUNDS_PER_SPREAD_ROUND):
                rounds.insert(index, partial(nodes.run_round, run))
        end = time.monotonic() + 60 * minutes
        for count, run_round in zip(progress("rounds"), itertools.cycle(rounds)):
            run_round()
            if count >= len(rounds) and time.monotonic() > end:
                break
        return finish(run)


def run_crashes(tables, seed, cycles, **options):
    """Runs every scene once, in random order, over and over."""
    with campaign(tables, seed, crashes=True, **options) as run:
        scenes = [partial(crashes.run_cycle, run, *scene) for scene in crashes.SCENES if tables]
        if run.spread:
            scenes += [partial(nodes.run_crash_cycle, run, *scene) for scene in nodes.CRASH_SCENES]
        shuffled = (
            each for _ in itertools.count() for each in run.random.sample(scenes, len(scenes))
        )
        for run_scene, _ in zip(
            itertools.islice(shuffled, cycles), progress("crashes"), strict=False
        ):
            run_scene()
        return finish(run)


def finish(run):
    """Workers may have gone on with a table since its last turn."""
    for table in run.tables:
        run.verify(table)
    if run.spread:
        nodes.verify(run)
    return run.tally
