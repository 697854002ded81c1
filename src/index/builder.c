/*
 * builder.c
 *    One attempt at a task, in a subtransaction, so that its failure can be written down.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/paths.h"
#include "utils/snapmgr.h"

#include "base/attempt.h"
#include "index/am.h"
#include "index/builder.h"
#include "index/merge.h"
#include "index/task.h"
#include "index/throttle.h"
#include "storage/locks.h"
#include "storage/rows.h"
#include "storage/sweep.h"

/* As for CREATE INDEX. */
#define MIN_KB_PER_PARTICIPANT (32 * 1024)

static int
plan_workers(Relation index, const VdbTask *task)
{
    size_t row = sizeof(VdbRow) + vdb_index_width(index) * sizeof(int16);

    if (RelationUsesLocalBuffers(index) || !IsUnderPostmaster || !ActiveSnapshotSet() ||
        task->rows * row / BLCKSZ < (uint64) min_parallel_table_scan_size)
        return 0;
    return Max(
        Min(max_parallel_maintenance_workers, maintenance_work_mem / MIN_KB_PER_PARTICIPANT - 1),
        0);
}

typedef struct Attempt
{
    Relation index;
    const VdbTask *task;
    int workers;
    bool throttled;
} Attempt;

static void
merge(void *argument)
{
    const Attempt *attempt = argument;

    if (attempt->throttled)
        vdb_throttle_begin(attempt->index, attempt->task->id);
    vdb_merge(attempt->index, attempt->task, attempt->workers);
}

bool
vdb_builder_step(Relation index, const VdbBuilder *builder, TimestampTz *next)
{
    TimestampTz ignored;
    VdbTask task;

    vdb_task_plan(index, &builder->policy);
    if (!vdb_task_start(index, &builder->policy, &task, next ? next : &ignored))
        return false;

    /* An earlier attempt may have ended in a crash, and left pages behind. */
    vdb_sweep(index);

    /* Parallel workers would not share the cost delay. */
    bool throttled = builder->throttled && vdb_throttle_get_delay() > 0;
    int workers = builder->parallel && !throttled ? plan_workers(index, &task) : 0;
    ErrorData *error = vdb_attempt(merge, &(Attempt){index, &task, workers, throttled});

    vdb_throttle_end();

    bool interrupted = error != NULL && (error->sqlerrcode == ERRCODE_QUERY_CANCELED ||
                                         error->sqlerrcode == ERRCODE_OBJECT_IN_USE);

    if (interrupted)
        vdb_task_put_back(index, task.id);
    else if (error != NULL)
        vdb_task_fail(index, task.id, error->message);
    vdb_unlock(index, task.id, ExclusiveLock);
    if (interrupted)
        ReThrowError(error);

    vdb_sweep(index);
    if (error != NULL)
        ereport(builder->failure_level, errcode(error->sqlerrcode),
                errmsg("could not merge runs of index \"%s\": %s", RelationGetRelationName(index),
                       error->message),
                error->detail ? errdetail_internal("%s", error->detail) : 0,
                errhint("No rows are lost. See the view vdb_tasks."));
    return true;
}
