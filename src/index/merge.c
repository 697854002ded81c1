/*
 * merge.c
 *    Replace several runs with one.
 *
 * The output takes over the inputs' extents of rows where they lie, unless they are sparse, and
 * builds new codes over them. It stays unreachable until it is published.
 */
#include "postgres.h"

#include <math.h>

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/waitpoint.h"
#include "engine/build.h"
#include "index/flush.h"
#include "index/merge.h"
#include "index/move.h"
#include "index/options.h"
#include "index/publish.h"
#include "index/task.h"
#include "storage/extent.h"
#include "storage/locks.h"

/* An extent stays as it is if live rows fill this much of it. */
#define DENSE 0.9

/* What a merge may copy. */
#define MOVED_SHARE 0.2
#define MIN_MOVED_EXTENTS 16

typedef struct Output
{
    VdbRun run;
    VdbDirectory directory;
    uint64 vectors;
    uint64 dropped;
    VdbMove moves[2]; /* of rows with vectors, and of bare ones */
} Output;

/* An extent of the inputs. */
typedef struct Input
{
    VdbExtent extent;
    int rows;
    int live;
    float fill;
    bool moves;
} Input;

static int
compare_fills(const void *a, const void *b)
{
    const Input *x = a, *y = b;

    return (x->fill > y->fill) - (x->fill < y->fill);
}

static int
compare_numbers(const void *a, const void *b)
{
    const Input *x = a, *y = b;

    return (x->extent.number > y->extent.number) - (x->extent.number < y->extent.number);
}

static Input
survey(const VdbView *view, VdbExtent extent, VdbBatch *batch)
{
    Input input = {.extent = extent};

    vdb_batch_read_ids(batch, view, extent);
    input.rows = batch->count;
    for (int i = 0; i < batch->count; i++)
        input.live += !(vdb_batch_row(batch, i)->flags & VDB_ROW_DEAD);
    input.fill =
        (float) (input.live * batch->pages) / (float) Max(input.rows * VDB_EXTENT_PAGES, 1);
    return input;
}

/*
 * Copies and originals both take space until the merge is over, and the file never shrinks. So
 * unless asked to be thorough, copy only the sparsest extents, and leave the rest for later merges.
 */
static void
choose_moves(const VdbView *view, Input *inputs, uint32 count, bool thorough)
{
    double live = 0;

    for (uint32 i = 0; i < count; i++)
        live += inputs[i].fill;

    double room = Max(MOVED_SHARE * live, MIN_MOVED_EXTENTS);

    /* Retired space costs nothing to use, unless the writers need it. */
    if (vdb_idle_from(&view->manifest) <= GetCurrentTimestamp())
        room = fmax(room, vdb_count_retired(view));

    qsort(inputs, count, sizeof(Input), compare_fills);
    for (Input *input = inputs; input < inputs + count; input++)
    {
        input->moves = thorough ? input->fill < DENSE || input->live < input->rows
                                : input->fill < DENSE && room > 0;
        room -= input->fill;
    }
    qsort(inputs, count, sizeof(Input), compare_numbers);
}

static void
take_extent(Output *output, const VdbView *view, const Input *input, VdbBatch *batch)
{
    VdbMove *move = &output->moves[input->extent.kind == VDB_PAGE_BARE];
    int live = input->live;

    if (!input->moves)
    {
        vdb_directory_add(&output->directory, input->extent);
        output->run.rows += input->rows;
        output->run.dead += input->rows - live;
    }
    else
    {
        live = live > 0 ? vdb_move_extent(move, view, input->extent, batch) : 0;
        output->run.rows += live;
        output->dropped += input->rows - live;
    }
    if (input->extent.kind == VDB_PAGE_ROWS)
        output->vectors += live;
}

static void
gather_rows(Output *output, const VdbView *view, const VdbTask *task)
{
    VdbBatch *batch = vdb_batch_create();
    VdbDirectory extents = {0};

    for (uint32 i = 0; i < view->manifest.run_count; i++)
        if (view->manifest.runs[i].task == task->id)
            vdb_directory_add_run(&extents, view, &view->manifest.runs[i]);

    Input *inputs = palloc_extended(extents.count * sizeof(Input), MCXT_ALLOC_HUGE);

    for (uint32 i = 0; i < extents.count; i++)
        inputs[i] = survey(view, extents.extents[i], batch);
    choose_moves(view, inputs, extents.count, task->kind == VDB_TASK_COMPACT);

    vdb_move_begin(&output->moves[0], view->reader.index, output->run.id, VDB_PAGE_ROWS);
    vdb_move_begin(&output->moves[1], view->reader.index, output->run.id, VDB_PAGE_BARE);
    for (uint32 i = 0; i < extents.count; i++)
        take_extent(output, view, &inputs[i], batch);
    pfree(inputs);
    for (VdbMove *move = output->moves; move < output->moves + lengthof(output->moves); move++)
    {
        vdb_move_finish(move);
        for (uint32 i = 0; i < move->to.count; i++)
            vdb_directory_add(&output->directory, move->to.extents[i]);
    }
}

/*
 * A VACUUM reads every row and a carry-over only some, so after a VACUUM has foiled one attempt,
 * the next has time to succeed.
 */
static void
publish(Relation index, const Output *output, uint64 task, uint64 vacuums)
{
    VdbPublication publication = {
        .run = &output->run,
        .task = task,
        .dropped = output->dropped,
        .copied = output->moves[0].to.count + output->moves[1].to.count,
        .vacuums = vacuums,
    };
    VdbView view;

    while (!vdb_publish(index, &publication))
    {
        vdb_view_read_bulk(&view, index);
        publication.vacuums = view.manifest.vacuums;
        vdb_move_carry_over(&output->moves[0], &view);
        vdb_move_carry_over(&output->moves[1], &view);
        vdb_wait_point(VDB_WAIT_CARRIED_OVER);
    }
}

static void
note_phase(Relation index, const void *task, VdbBuildPhase phase)
{
    if (phase != VDB_PHASE_ASSIGN)
        vdb_task_set_phase(index, ((const VdbTask *) task)->id,
                           phase == VDB_PHASE_TRAIN ? VDB_TASK_BUILD : VDB_TASK_SAVE);
}

void
vdb_merge(Relation index, const VdbTask *task, int workers)
{
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "vdb merge", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(memory);
    VdbBuildOptions options = {.factory = vdb_index_factory(index),
                               .workers = workers,
                               .flat = task->kind == VDB_TASK_JOIN,
                               .on_phase = note_phase,
                               .caller = task};
    Output output = {.run.id = vdb_manifest_begin_run(index)};
    VdbView view;

    vdb_view_read_bulk(&view, index);
    gather_rows(&output, &view, task);
    vdb_wait_point(VDB_WAIT_PREPARED);
    vdb_build_run(index, &output.directory, output.vectors, &options, &output.run);
    vdb_wait_point(VDB_WAIT_BUILT);
    publish(index, &output, task->id, view.manifest.vacuums);
    vdb_wait_point(VDB_WAIT_PUBLISHED);
    vdb_unlock(index, output.run.id, ExclusiveLock);

    MemoryContextSwitchTo(outer);
    MemoryContextDelete(memory);
}
