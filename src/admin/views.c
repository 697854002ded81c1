/*
 * views.c
 *    The functions behind the views. Each reads one index's manifest, and waits for no lock.
 *
 * sql/install/admin.sql names their columns, in the order in which they are added here.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "admin/targets.h"
#include "base/export.h"
#include "engine/cache.h"
#include "index/am.h"
#include "index/inbox.h"
#include "index/options.h"
#include "index/task.h"
#include "storage/extent.h"
#include "storage/locks.h"

#define MAX_COLUMNS 26

typedef struct Output
{
    ReturnSetInfo *set;
    int columns;
    Datum values[MAX_COLUMNS];
    bool nulls[MAX_COLUMNS];
} Output;

typedef void (*Report)(Output *output, Relation index, const VdbManifest *manifest);

static void
add(Output *output, Datum value, bool known)
{
    output->values[output->columns] = value;
    output->nulls[output->columns++] = !known;
}

static void
add_count(Output *output, uint64 count)
{
    add(output, Int64GetDatum((int64) count), true);
}

static void
add_text(Output *output, const char *text)
{
    add(output, text ? CStringGetTextDatum(text) : 0, text != NULL);
}

static void
add_name(Output *output, const char *const *names, size_t count, size_t i, bool known)
{
    add_text(output, known && i < count ? names[i] : NULL);
}

static void
end_row(Output *output)
{
    if (output->columns != output->set->setDesc->natts)
        elog(ERROR, "the vdb library does not match the extension's SQL definitions");
    tuplestore_putvalues(output->set->setResult, output->set->setDesc, output->values,
                         output->nulls);
    output->columns = 0;
}

VDB_FUNCTION(vdb_may_see)
{
    PG_RETURN_BOOL(vdb_table_is_visible(PG_GETARG_OID(0)));
}

VDB_FUNCTION(vdb_method_is_ours)
{
    PG_RETURN_BOOL(vdb_is_method(PG_GETARG_OID(0)));
}

static Datum
report_on_index(FunctionCallInfo fcinfo, Report report)
{
    Oid oid = PG_GETARG_OID(0), table = IndexGetRelation(oid, true);
    Output output = {.set = (ReturnSetInfo *) fcinfo->resultinfo};
    VdbManifest manifest;

    InitMaterializedSRF(fcinfo, 0);

    Relation index =
        OidIsValid(table) && vdb_table_is_visible(table) ? vdb_index_try_open(oid) : NULL;

    if (index != NULL)
    {
        vdb_manifest_read(index, &manifest);
        report(&output, index, &manifest);
        relation_close(index, AccessShareLock);
    }
    return 0;
}

static void
add_space(Output *output, Relation index)
{
    VdbView view;

    vdb_view_read(&view, index);
    add_count(output, (uint64) RelationGetNumberOfBlocks(index) * BLCKSZ);
    add_count(output, vdb_extent_bytes(vdb_count_retired(&view)));
    add_count(output, vdb_index_factory(index) ? vdb_cache_bytes(index) : 0);
}

static void
report_index(Output *output, Relation index, const VdbManifest *manifest)
{
    static const char *const metrics[] = {"l2", "cosine",  "inner product",
                                          "l1", "hamming", "jaccard"};
    const VdbTotals *totals = &manifest->totals;
    uint64 flat = 0, indexed = 0, dead = manifest->log.dead;

    for (const VdbRun *run = manifest->runs; run < manifest->runs + manifest->run_count; run++)
    {
        *(vdb_run_is_flat(run) ? &flat : &indexed) += run->rows - run->dead;
        dead += run->dead;
    }
    add_count(output, manifest->dim);
    add_name(output, metrics, lengthof(metrics),
             manifest->metric + (manifest->type == VDB_BIT ? VDB_STRATEGIES : 0), true);
    add_count(output, manifest->run_count);
    add_count(output, manifest->log.rows - manifest->log.dead);
    add_count(output, flat);
    add_count(output, indexed);
    add_count(output, dead);
    add_space(output, index);

    add(output, TimestampTzGetDatum(totals->since), true);
    add_count(output, totals->built);
    add_count(output, vdb_log_position(manifest));
    add_count(output, manifest->checkpoint);
    add_count(output, totals->flushed_bytes);
    add_count(output, totals->deleted);
    add_count(output, totals->discarded);
    add_count(output, totals->messages);
    add_count(output, totals->discarded_messages);
    for (int reason = 0; reason < VDB_FLUSH_REASONS; reason++)
        add_count(output, totals->flushes[reason]);
    add_count(output, manifest->merges);
    add(output, TimestampTzGetDatum(manifest->log.created), manifest->log.rows > 0);
    add(output, BoolGetDatum(vdb_inbox_attach() && vdb_inbox_has(RelationGetRelid(index))), true);
    end_row(output);
}

static void
report_runs(Output *output, Relation index, const VdbManifest *manifest)
{
    for (uint32 i = 0; i < manifest->run_count + (manifest->log.rows > 0); i++)
    {
        const VdbRun *run = vdb_manifest_part(manifest, i);

        add_count(output, run->id);
        add_text(output, run == &manifest->log ? "log" : vdb_run_is_flat(run) ? "flat" : "indexed");
        add_count(output, run->rows - run->dead);
        add_count(output, run->dead);
        add_count(output, run->lists);
        add_count(output, run->shards);
        add_count(output, vdb_run_bytes(run));
        add(output, Int64GetDatum((int64) run->task), run->task != 0);
        add(output, TimestampTzGetDatum(run->created), true);
        add_count(output, run->format);
        add_text(output, run->faiss == 0 ? NULL
                                         : psprintf("%d.%d.%d", run->faiss / 10000,
                                                    run->faiss / 100 % 100, run->faiss % 100));
        end_row(output);
    }
}

/* The process that is working on a task, or 0. */
static int
task_holder(const LockData *locks, Relation index, uint64 id)
{
    LOCKTAG tag = vdb_lock_tag(index, id);

    for (const LockInstanceData *lock = locks->locks; lock < locks->locks + locks->nelements;
         lock++)
        if (memcmp(&lock->locktag, &tag, sizeof(tag)) == 0 &&
            (lock->holdMask & LOCKBIT_ON(ExclusiveLock)))
            return lock->pid;
    return 0;
}

static void
report_task(Output *output, const VdbTask *stored, int pid, bool running)
{
    static const char *const kinds[] = {"index", "merge", "purge", "compact", "join"};
    static const char *const states[] = {"Init", "InProgress", "Retry", "Failed", "Done"};
    static const char *const phases[] = {"Prepare", "BuildIndex", "SaveIndexFiles"};
    VdbTask task = vdb_task_observe(stored, running);

    add_count(output, task.id);
    add_name(output, kinds, lengthof(kinds), task.kind, true);
    add_name(output, states, lengthof(states), task.state, true);
    add_name(output, phases, lengthof(phases), task.phase,
             task.state != VDB_TASK_INIT && task.state != VDB_TASK_DONE);
    add_count(output, task.attempts);
    add(output, Int32GetDatum(pid), pid != 0 && task.state == VDB_TASK_IN_PROGRESS);
    add_count(output, task.inputs);
    add_count(output, task.rows);
    add(output, Int64GetDatum((int64) task.bytes), task.state == VDB_TASK_DONE);
    add(output, TimestampTzGetDatum(task.updated), true);
    add(output, TimestampTzGetDatum(vdb_task_retry_time(&task)), task.state == VDB_TASK_RETRY);
    add_text(output, task.error[0] ? task.error : NULL);
    end_row(output);
}

static void
report_tasks(Output *output, Relation index, const VdbManifest *manifest)
{
    LockData *locks = GetLockStatusData();
    VdbManifest later;

    /* A task that ends between our two looks has not been abandoned. */
    vdb_manifest_read(index, &later);
    for (int i = 0; i < VDB_MAX_TASKS; i++)
    {
        const VdbTask *task = &manifest->tasks[i];
        int pid = task_holder(locks, index, task->id);

        if (task->id != 0)
            report_task(output, task, pid,
                        pid != 0 || RecoveryInProgress() ||
                            later.tasks[i].updated != task->updated);
    }
    pfree(locks->locks);
}

VDB_FUNCTION(vdb_index_report)
{
    return report_on_index(fcinfo, report_index);
}

VDB_FUNCTION(vdb_run_report)
{
    return report_on_index(fcinfo, report_runs);
}

VDB_FUNCTION(vdb_task_report)
{
    return report_on_index(fcinfo, report_tasks);
}
