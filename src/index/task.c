/*
 * task.c
 *    Storing tasks in the manifest, and changing their states.
 *
 * A task's lock is only ever tried while the metapage is locked, and never waited for there.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "mb/pg_wchar.h"

#include "base/clock.h"
#include "base/waitpoint.h"
#include "index/options.h"
#include "index/task.h"
#include "storage/locks.h"

/* How soon to look again at somebody else's task, which may be abandoned or leave more to do. */
#define RUNNING_SECONDS 2

static bool
is_unfinished(const VdbTask *task)
{
    return task->id != 0 && task->state != VDB_TASK_DONE;
}

static bool
is_running(Relation index, const VdbTask *task)
{
    if (task->id == 0 || task->state != VDB_TASK_IN_PROGRESS)
        return false;
    if (!vdb_try_lock(index, task->id, ShareLock))
        return true;
    vdb_unlock(index, task->id, ShareLock);
    return false;
}

static void
set_failure(VdbTask *task, const char *error)
{
    int length = pg_mbcliplen(error, (int) strlen(error), sizeof(task->error) - 1);

    task->state = task->attempts < VDB_MAX_ATTEMPTS ? VDB_TASK_RETRY : VDB_TASK_FAILED;
    strlcpy(task->error, error, length + 1);
}

VdbTask
vdb_task_observe(const VdbTask *task, bool locked)
{
    VdbTask observed = *task;

    observed.error[sizeof(observed.error) - 1] = '\0';
    if (task->state == VDB_TASK_IN_PROGRESS && !locked)
        set_failure(&observed, "the process ended before the task did");
    return observed;
}

/* After 1, 4, 16 and 64 seconds. */
TimestampTz
vdb_task_retry_time(const VdbTask *task)
{
    return vdb_after(task->updated, (1 << 2 * Min(task->attempts, VDB_MAX_ATTEMPTS)) / 4.0);
}

/* An unused slot, or else that of the oldest task that is done. */
static VdbTask *
spare_slot(VdbManifest *manifest)
{
    VdbTask *spare = NULL;

    for (VdbTask *task = manifest->tasks; task < manifest->tasks + VDB_MAX_TASKS; task++)
        if (!is_unfinished(task) && (spare == NULL || task->id < spare->id))
            spare = task;
    return spare;
}

void
vdb_task_plan(Relation index, const VdbPolicy *policy)
{
    uint64 shard_rows = vdb_index_shard_rows(index);
    VdbEdit edit;
    VdbManifest *manifest = vdb_edit_begin(&edit, index);
    VdbTask *slot = spare_slot(manifest);
    VdbRun *inputs[VDB_MAX_RUNS];
    VdbTaskKind kind;
    bool busy = false, unfinished = false;

    for (VdbTask *task = manifest->tasks; task < manifest->tasks + VDB_MAX_TASKS; task++)
    {
        busy |= is_running(index, task);
        unfinished |= is_unfinished(task);
    }

    /* A sealed table's index is compacted once, when all that it had then has left the log. */
    VdbPolicy chosen = *policy;
    bool sealing = manifest->sealed != 0 && manifest->sealed <= manifest->checkpoint + 1 &&
                   policy->goal != VDB_GOAL_ROOM && policy->max_rows == 0 && !unfinished;

    if (sealing)
        chosen.goal = VDB_GOAL_COMPACT;

    int count = slot ? vdb_policy_choose(&chosen, manifest, busy, shard_rows, inputs, &kind) : 0;

    if (sealing && (count == 0 || kind == VDB_TASK_COMPACT))
        manifest->sealed = 0;
    if (count > 0)
        *slot = (VdbTask){.id = ++manifest->epoch,
                          .kind = kind,
                          .inputs = count,
                          .updated = GetCurrentTimestamp()};
    for (int i = 0; i < count; i++)
    {
        inputs[i]->task = slot->id;
        slot->rows += inputs[i]->rows - inputs[i]->dead;
    }
    vdb_edit_end(&edit);
    if (count > 0)
        vdb_wait_point(VDB_WAIT_PLANNED);
}

static TimestampTz
start_time(const VdbTask *task, const VdbPolicy *policy)
{
    if (task->state == VDB_TASK_FAILED || (policy->max_rows > 0 && task->rows > policy->max_rows) ||
        (policy->goal == VDB_GOAL_ROOM && task->kind != VDB_TASK_JOIN))
        return VDB_NEVER;
    return task->state == VDB_TASK_RETRY && policy->patient ? vdb_task_retry_time(task)
                                                            : DT_NOBEGIN;
}

bool
vdb_task_start(Relation index, const VdbPolicy *policy, VdbTask *started, TimestampTz *next)
{
    VdbEdit edit;
    VdbManifest *manifest = vdb_edit_begin(&edit, index);
    TimestampTz now = GetCurrentTimestamp();

    *next = VDB_NEVER;
    started->id = 0;
    for (VdbTask *task = manifest->tasks; task < manifest->tasks + VDB_MAX_TASKS; task++)
    {
        if (!is_unfinished(task))
            continue;
        if (is_running(index, task))
        {
            *next = Min(*next, vdb_after(now, RUNNING_SECONDS));
            continue;
        }
        *task = vdb_task_observe(task, false);

        TimestampTz time = start_time(task, policy);

        if (time > now || !vdb_try_lock(index, task->id, ExclusiveLock))
        {
            *next = Min(*next, time);
            continue;
        }
        task->state = VDB_TASK_IN_PROGRESS;
        task->phase = VDB_TASK_PREPARE;
        task->attempts++;
        task->updated = now;
        *started = *task;
        break;
    }
    vdb_edit_end(&edit);

    /* The attempt must outlive a crash that it causes. */
    if (started->id != 0 && RelationNeedsWAL(index))
        XLogFlush(XactLastRecEnd);
    return started->id != 0;
}

void
vdb_task_set_phase(Relation index, uint64 id, VdbTaskPhase phase)
{
    VdbEdit edit;

    vdb_manifest_task(vdb_edit_begin(&edit, index), id)->phase = phase;
    vdb_edit_end(&edit);
}

static void
end_attempt(Relation index, uint64 id, const char *error)
{
    VdbEdit edit;
    VdbTask *task = vdb_manifest_task(vdb_edit_begin(&edit, index), id);

    /* The error may have come after the task was done. */
    if (task != NULL && task->state == VDB_TASK_IN_PROGRESS)
    {
        task->updated = GetCurrentTimestamp();
        if (error != NULL)
            set_failure(task, error);
        else
        {
            task->attempts--;
            task->state = VDB_TASK_INIT;
        }
    }
    vdb_edit_end(&edit);
}

void
vdb_task_fail(Relation index, uint64 id, const char *error)
{
    end_attempt(index, id, error);
}

void
vdb_task_put_back(Relation index, uint64 id)
{
    end_attempt(index, id, NULL);
}

static void
forget(VdbManifest *manifest, VdbTask *task)
{
    for (uint32 i = 0; i < manifest->run_count; i++)
        if (manifest->runs[i].task == task->id)
            manifest->runs[i].task = 0;
    *task = (VdbTask){0};
}

void
vdb_task_drop_waiting(Relation index, bool only_failed)
{
    VdbEdit edit;
    VdbManifest *manifest = vdb_edit_begin(&edit, index);

    for (VdbTask *task = manifest->tasks; task < manifest->tasks + VDB_MAX_TASKS; task++)
        if (is_unfinished(task) && !is_running(index, task) &&
            (!only_failed || vdb_task_observe(task, false).state == VDB_TASK_FAILED))
            forget(manifest, task);
    vdb_edit_end(&edit);
}

void
vdb_task_drop_outgrown(Relation index)
{
    VdbManifest seen;

    vdb_manifest_read(index, &seen);
    for (const VdbTask *task = seen.tasks; task < seen.tasks + VDB_MAX_TASKS; task++)
    {
        if (!is_unfinished(task) || task->kind == VDB_TASK_COMPACT ||
            !vdb_policy_outgrown(&seen, task, vdb_index_shard_rows(index)))
            continue;
        vdb_lock(index, task->id, ExclusiveLock);

        VdbEdit edit;
        VdbManifest *manifest = vdb_edit_begin(&edit, index);
        VdbTask *stopped = vdb_manifest_task(manifest, task->id);

        if (stopped != NULL && stopped->state == VDB_TASK_INIT)
            forget(manifest, stopped);
        vdb_edit_end(&edit);
        vdb_unlock(index, task->id, ExclusiveLock);
    }
}

bool
vdb_task_await(Relation index)
{
    const VdbTask *smallest = NULL;
    VdbManifest manifest;

    vdb_manifest_read(index, &manifest);
    for (const VdbTask *task = manifest.tasks; task < manifest.tasks + VDB_MAX_TASKS; task++)
        if (is_running(index, task) && (smallest == NULL || task->rows < smallest->rows))
            smallest = task;
    if (smallest == NULL)
        return false;
    vdb_lock(index, smallest->id, ShareLock);
    vdb_unlock(index, smallest->id, ShareLock);
    return true;
}
