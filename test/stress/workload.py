"""Rounds in which writers, searchers, maintenance and DDL all work on one table."""

from stress import upkeep
from stress.campaign import Team
from stress.searches import search
from stress.tables import WRITERS
from stress.writer import transaction


def add_client(team, table, action, background):
    tally = team.campaign.tally
    team.add(action.__name__, lambda db, random: action(db, table, random, tally), background)


def searcher(db, table, random, tally):
    with transaction(db, table):
        for _ in range(random.randint(1, 3)):
            search(db, table, random, tally)


def run_round(campaign, table, transactions=60):
    """Lasts until the writers have ended that many transactions."""
    mergers = campaign.random.choice(["workers", "workers", "writers", "both"])
    with Team(campaign) as team:
        for n, writer in enumerate(campaign.writers[table.name]):
            team.add(n, writer.step, mergers == "workers" or (mergers == "both" and n > 0))
        actions = [searcher, searcher, upkeep.maintain, upkeep.vacuum, upkeep.delay]
        # DDL keeps starting the index afresh, so some rounds go without.
        actions += [upkeep.alter] * (campaign.random.random() < 0.6)
        for action in actions:
            add_client(team, table, action, mergers != "writers")
        team.wait(
            lambda: sum(team.steps[n] for n in range(WRITERS)) >= transactions,
            f"a round on {table.name}",
        )
    campaign.verify(table)
    campaign.tally.add("rounds merged by", mergers)
