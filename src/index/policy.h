/*
 * policy.h
 *    Which runs to replace next.
 */
#ifndef VDB_POLICY_H
#define VDB_POLICY_H

#include "storage/manifest.h"

typedef enum VdbGoal
{
    VDB_GOAL_KEEP_UP, /* little work for each row, while writes go on */
    VDB_GOAL_SETTLE,  /* searches about as quick as on a fresh index */
    VDB_GOAL_COMPACT, /* one run with no dead rows */
    VDB_GOAL_ROOM,    /* one run fewer, in the surest and quickest way */
} VdbGoal;

typedef struct VdbPolicy
{
    VdbGoal goal;
    uint64 max_rows; /* in one task; 0 for any number */
    bool patient;    /* whether to wait out a failed task's back-off */
    bool yielding;   /* whether to leave a few new runs alone while another task is running */
} VdbPolicy;

/*
 * Chooses among the runs that name no task, and returns how many it has put in `chosen`. `busy`
 * says whether a task is running, and `shard_rows` how many rows one FAISS index can have, if the
 * runs are of those.
 */
extern int vdb_policy_choose(const VdbPolicy *policy, VdbManifest *manifest, bool busy,
                             uint64 shard_rows, VdbRun **chosen, VdbTaskKind *kind);

/* Whether settling will merge the task's output again as soon as it is there. */
extern bool vdb_policy_outgrown(const VdbManifest *manifest, const VdbTask *task,
                                uint64 shard_rows);

#endif
