/*
 * policy.c
 *    Size-tiered merging.
 *
 * A run is merged, along with all smaller ones, once those add up to a certain share of it. Sizes
 * then fall geometrically, and a row is built again a logarithmic number of times. Every merge
 * trains afresh, so lists follow the data as it grows or drifts.
 */
#include "postgres.h"

#include "engine/build.h"
#include "index/policy.h"

#define KEEP_UP_SHARE 0.5
#define SETTLE_SHARE 0.125
#define DEAD_SHARE 0.2

/* Runs that are left alone while another task is running: what it leaves will merge with them. */
#define RUNS_LEFT_ALONE 8

/* A merge leaves a free manifest slot for each of its inputs, up to this many, for new flushes. */
#define RESERVED_SLOTS 12

static uint64
live_rows(const VdbRun *run)
{
    return run->rows - run->dead;
}

static bool
is_outgrown(VdbGoal goal, uint64 rows, uint64 smaller, uint64 most)
{
    double share = goal == VDB_GOAL_SETTLE ? SETTLE_SHARE : KEEP_UP_SHARE;

    return (double) smaller >= share * (double) rows && smaller + rows <= most;
}

bool
vdb_policy_outgrown(const VdbManifest *manifest, const VdbTask *task, uint64 shard_rows)
{
    uint64 smaller = 0;

    for (const VdbRun *run = manifest->runs; run < manifest->runs + manifest->run_count; run++)
        if (run->task != task->id && live_rows(run) <= task->rows)
            smaller += live_rows(run);
    return smaller > 0 && is_outgrown(VDB_GOAL_SETTLE, task->rows, smaller, shard_rows);
}

/*
 * Whether to replace a run that has `smaller` live rows in `others` runs after it, and why.
 * Size alone is no reason to make a run of more than `most`.
 */
static bool
is_due(VdbGoal goal, const VdbRun *run, uint64 smaller, int others, uint64 most, VdbTaskKind *kind)
{
    bool outgrown = others > 0 && is_outgrown(goal, live_rows(run), smaller, most);
    bool unindexed = vdb_run_is_flat(run) && run->coded >= VDB_MIN_INDEXED_ROWS + run->dead;
    bool decayed = (double) run->dead >= DEAD_SHARE * (double) run->rows;

    if (goal == VDB_GOAL_ROOM)
    {
        *kind = VDB_TASK_JOIN;
        return others == 1;
    }
    if (goal == VDB_GOAL_COMPACT)
    {
        *kind = VDB_TASK_COMPACT;
        return others > 0 || unindexed || run->dead > 0;
    }
    *kind = decayed ? VDB_TASK_PURGE : unindexed ? VDB_TASK_INDEX : VDB_TASK_MERGE;
    return outgrown || unindexed || decayed;
}

int
vdb_policy_choose(const VdbPolicy *policy, VdbManifest *manifest, bool busy, uint64 shard_rows,
                  VdbRun **chosen, VdbTaskKind *kind)
{
    int free = 0, count = 0;
    uint64 smaller = 0, read_rows = 0;

    /* Two shards are no quicker to search than two runs, and only save room in the manifest. */
    uint64 most = manifest->run_count < VDB_MAX_RUNS / 2 ? shard_rows : PG_UINT64_MAX;

    for (int i = (int) manifest->run_count - 1; i >= 0; i--)
        if (manifest->runs[i].task == 0)
            chosen[free++] = &manifest->runs[i];
    if (policy->goal == VDB_GOAL_COMPACT && free < (int) manifest->run_count)
        return 0;
    if (busy && policy->yielding && free <= RUNS_LEFT_ALONE)
        return 0;

    for (int i = 0; i < free; i++)
    {
        VdbTaskKind reason;

        read_rows += chosen[i]->rows;
        if (policy->max_rows > 0 && read_rows > policy->max_rows)
            break;
        if (is_due(policy->goal, chosen[i], smaller, i, most, &reason))
        {
            count = i + 1;
            *kind = reason;
        }
        smaller += live_rows(chosen[i]);
    }

    /* Otherwise a writer that finds the manifest full would have to wait for the whole merge. */
    if (count >= 2 && VDB_MAX_RUNS - (int) manifest->run_count < Min(count, RESERVED_SLOTS))
    {
        *kind = VDB_TASK_JOIN;
        return 2;
    }
    return count;
}
