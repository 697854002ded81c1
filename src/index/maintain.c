/*
 * maintain.c
 *    Flushing and merging in the foreground.
 *
 * A writer merges only after it has flushed, and only when no worker will or the workers are far
 * behind. A merge that fails never fails the write, unless the manifest is full.
 * Unless the settings rule out workers, a writer's merge is small, or in proportion to the rows
 * that its statement has inserted.
 */
#include "postgres.h"

#include "storage/proc.h"
#include "utils/wait_event.h"

#include "base/compat.h"
#include "index/am.h"
#include "index/builder.h"
#include "index/flush.h"
#include "index/maintain.h"
#include "index/notice.h"
#include "index/options.h"
#include "index/task.h"

/* With this many runs, writers help. */
#define MANY_RUNS (VDB_MAX_RUNS * 3 / 4)

/* A tenth or so of what a merge gets through in a millisecond. */
#define ELEMENTS_PER_MILLISECOND(index) (vdb_index_factory(index) ? 250 : 5000)

/* Any writer may run a merge that is safe under this timeout, and so takes about a tenth of it. */
#define SMALL_MERGE_TIMEOUT_MS 1000

/* A statement may merge this many further rows for each row that it has inserted. */
#define MERGED_ROWS_PER_INSERT 8

#define NO_INSERT (-1)

/* Back-pressure: with MANY_RUNS, a statement sleeps in proportion to the rows in flat runs. */
#define FLAT_ROWS_PER_MICROSECOND 200
#define MAX_WRITER_DELAY_MICROSECONDS 100000

/* The milliseconds that this statement has at most, or 0 for any number. */
static uint64
time_limit(void)
{
    int limits[] = {StatementTimeout, TransactionTimeout};

    return limits[limits[0] == 0 || (limits[1] > 0 && limits[1] < limits[0])];
}

static uint64
estimate_safe_rows(Relation index, uint64 timeout_ms)
{
    return 1 + timeout_ms * ELEMENTS_PER_MILLISECOND(index) / Max(vdb_index_width(index), 256);
}

/* inserted_rows counts the statement's inserts, and is NO_INSERT if the user asked for the work. */
static void
merge_as_writer(Relation index, int64 inserted_rows)
{
    VdbBuilder builder = {{VDB_GOAL_KEEP_UP, .patient = true, .yielding = true},
                          .failure_level = LOG};
    uint64 *max_rows = &builder.policy.max_rows;
    bool repeats = true;

    /* A merge that outlasted the timeout would fail every statement that took it up. */
    if (time_limit() > 0)
        *max_rows = estimate_safe_rows(index, time_limit());
    if (inserted_rows != NO_INSERT && vdb_workers_are_enabled())
    {
        uint64 small_rows = estimate_safe_rows(index, SMALL_MERGE_TIMEOUT_MS);
        uint64 earned_rows = MERGED_ROWS_PER_INSERT * (uint64) inserted_rows;

        if (*max_rows == 0 || *max_rows > small_rows + earned_rows)
            *max_rows = small_rows + earned_rows;
        repeats = earned_rows > small_rows;
    }
    while (vdb_builder_step(index, &builder, NULL) && repeats)
        ;
}

static void
make_room(Relation index)
{
    VdbBuilder builder = {{.goal = VDB_GOAL_ROOM}, .failure_level = ERROR};

    vdb_task_drop_waiting(index, false);
    if (!vdb_builder_step(index, &builder, NULL))
        vdb_task_await(index);
}

static void
flush(Relation index, uint64 position, VdbFlushReason reason)
{
    while (!vdb_flush_log(index, position, reason))
        make_room(index);
}

static uint64
log_position(Relation index)
{
    VdbView view;

    vdb_view_read(&view, index);
    return vdb_log_position(&view.manifest);
}

static void
see_to_runs(Relation index, int64 inserted_rows)
{
    bool attended = vdb_notice_now(index, VDB_MESSAGE_FLUSH);
    VdbView view;

    vdb_view_read(&view, index);
    if (!attended || view.manifest.run_count >= MANY_RUNS)
        merge_as_writer(index, inserted_rows);
}

void
vdb_maintain_flush(Relation index, uint64 position, int64 inserted_rows)
{
    flush(index, position, VDB_FLUSH_SIZE);
    see_to_runs(index, inserted_rows);
}

void
vdb_maintain_delay_writer(const VdbView *view)
{
    Relation index = view->reader.index;
    VdbManifest manifest;
    uint64 flat_rows = 0;

    if (view->manifest.run_count < MANY_RUNS || !vdb_workers_are_enabled() || !vdb_inbox_attach() ||
        !vdb_inbox_has(RelationGetRelid(index)))
        return;
    vdb_manifest_read(index, &manifest);
    for (const VdbTask *task = manifest.tasks; task < manifest.tasks + VDB_MAX_TASKS; task++)
        if (task->state == VDB_TASK_RETRY || task->state == VDB_TASK_FAILED)
            return; /* merges are failing, so a delay would not let them catch up */
    for (const VdbRun *run = manifest.runs; run < manifest.runs + manifest.run_count; run++)
        flat_rows += vdb_run_is_flat(run) ? run->rows : 0;
    pgstat_report_wait_start(PG_WAIT_EXTENSION);
    pg_usleep((long) Min(flat_rows / FLAT_ROWS_PER_MICROSECOND, MAX_WRITER_DELAY_MICROSECONDS));
    pgstat_report_wait_end();
}

void
vdb_index_flush(Relation table, Relation index)
{
    flush(index, log_position(index), VDB_FLUSH_MANUAL);
    see_to_runs(index, NO_INSERT);
}

/* Returns the epoch, and sets the position up to which it has flushed. */
static uint64
flush_to_merge(Relation index, uint64 *position)
{
    VdbView view;

    /* Should we be cancelled, a worker takes over. */
    vdb_notice_later(index, VDB_MESSAGE_FLUSH, 0);
    *position = log_position(index);
    flush(index, *position, VDB_FLUSH_MANUAL);
    vdb_view_read(&view, index);
    return view.manifest.epoch;
}

/* Whether a task other than a join, planned after `epoch`, is done; if `thorough`, a compaction. */
static bool
done_since(Relation index, uint64 epoch, bool thorough)
{
    VdbManifest manifest;
    bool done = false;

    vdb_manifest_read(index, &manifest);
    for (const VdbTask *task = manifest.tasks; task < manifest.tasks + VDB_MAX_TASKS; task++)
        done |= task->id > epoch && task->state == VDB_TASK_DONE &&
                (thorough ? task->kind == VDB_TASK_COMPACT : task->kind != VDB_TASK_JOIN);
    return done;
}

/* Rather than wait for a worker to start, do the work: here it can have parallel workers. */
void
vdb_index_wait(Relation table, Relation index)
{
    VdbBuilder builder = {
        {.goal = VDB_GOAL_SETTLE}, .parallel = true, .throttled = true, .failure_level = ERROR};
    VdbManifest manifest;
    uint64 position, epoch = flush_to_merge(index, &position);

    /* Calls that keep timing out must not keep the workers from finishing. */
    if (time_limit() == 0)
        vdb_task_drop_outgrown(index);

    while (vdb_task_await(index) || vdb_builder_step(index, &builder, NULL) ||
           vdb_task_await(index))
        if (log_position(index) > position && done_since(index, epoch, false))
            break; /* a steady stream of writes would keep us here */

    vdb_manifest_read(index, &manifest);
    for (const VdbTask *task = manifest.tasks; task < manifest.tasks + VDB_MAX_TASKS; task++)
        if (task->state == VDB_TASK_FAILED)
            ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("a task of index \"%s\" has failed: %s", RelationGetRelationName(index),
                           vdb_task_observe(task, false).error),
                    errhint("Mend the cause, then call vdb_retry."));
}

void
vdb_index_compact(Relation table, Relation index)
{
    VdbBuilder builder = {
        {.goal = VDB_GOAL_COMPACT}, .parallel = true, .throttled = true, .failure_level = ERROR};
    uint64 position, epoch = flush_to_merge(index, &position);

    /* Stop after one compaction, or a steady stream of writes would keep us here. */
    while (!done_since(index, epoch, true))
    {
        vdb_task_drop_waiting(index, false);
        if (!vdb_builder_step(index, &builder, NULL) && !vdb_task_await(index) &&
            !vdb_builder_step(index, &builder, NULL))
            break;
    }
}

void
vdb_index_retry(Relation table, Relation index)
{
    vdb_task_drop_waiting(index, true);
    see_to_runs(index, NO_INSERT);
}

void
vdb_index_seal(Relation index)
{
    VdbEdit edit;
    VdbManifest *manifest = vdb_edit_begin(&edit, index);

    manifest->sealed = vdb_log_position(manifest) + 1;
    vdb_edit_end(&edit);
    vdb_notice_later(index, VDB_MESSAGE_FLUSH, 0);
}
