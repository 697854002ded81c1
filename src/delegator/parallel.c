/*
 * parallel.c
 *    Setting up a parallel search's shared memory (engine/share.h).
 *
 * The leader reads every segment's view, since two reads of one index may differ by a merge.
 */
#include "postgres.h"

#include "executor/executor.h"

#include "base/settings.h"
#include "delegator/parallel.h"

/* A search that needs more shared memory than this is left to the leader. */
#define MAX_BYTES ((size_t) 32 << 20)

/* The largest k for which the processes share a k-th distance. Beyond it each finds its own. */
#define MAX_K 4096

typedef struct Slot
{
    Index relation; /* in the range table */
    size_t offset;  /* of its VdbSharedSource */
    VdbWork work;   /* of the workers */
} Slot;

typedef struct VdbParallel
{
    slock_t mutex;
    size_t share_offset;
    int count;
    Slot slots[FLEXIBLE_ARRAY_MEMBER];
} VdbParallel;

static size_t
head_size(const VdbSearchState *state)
{
    return MAXALIGN(sizeof(VdbParallel) + list_length(state->segments) * sizeof(Slot));
}

static Index
relation_of(const VdbSegment *segment)
{
    return ((const Scan *) segment->scan->ps.plan)->scanrelid;
}

/* Workers prune for themselves, but the order is the same. */
static Slot *
find_slot(VdbParallel *parallel, const VdbSegment *segment, int *next)
{
    for (; segment->scan != NULL && *next < parallel->count; (*next)++)
        if (parallel->slots[*next].relation == relation_of(segment))
            return &parallel->slots[(*next)++];
    if (segment->scan != NULL)
        elog(ERROR, "a parallel worker has a segment that its leader has pruned");
    return NULL;
}

/* Whether the processes will only share out its extents, and so need not claim rows. */
static bool
is_scanned(const VdbSegment *segment)
{
    return segment->values == NIL && segment->listing.bitmap == NULL;
}

Size
vdb_parallel_estimate(CustomScanState *node, ParallelContext *context)
{
    VdbSearchState *state = (VdbSearchState *) node;
    size_t size = head_size(state);
    VdbRequest request;
    ListCell *cell;

    vdb_search_state_request(state, &request);
    state->views = palloc(list_length(state->segments) * sizeof(VdbView));
    foreach (cell, state->segments)
    {
        const VdbSegment *segment = lfirst(cell);
        VdbView *view = &state->views[foreach_current_index(cell)];

        if (segment->scan == NULL)
            continue;
        vdb_view_read(view, segment->index);
        size += vdb_shared_source_size(view, is_scanned(segment));
    }
    size += vdb_share_size(MAX_K);

    /* A cached plan may have been made for an exact search, which this no longer is. */
    if (size <= MAX_BYTES && request.recall >= 1)
        return size;
    pfree(state->views);
    state->views = NULL;
    return head_size(state);
}

void
vdb_parallel_initialize(CustomScanState *node, ParallelContext *context, void *memory)
{
    VdbSearchState *state = (VdbSearchState *) node;
    VdbParallel *parallel = memory;
    size_t offset = head_size(state);
    ListCell *cell;

    *parallel = (VdbParallel){0};
    if (state->views == NULL)
    {
        ReinitializeParallelWorkers(context, 0);
        return;
    }
    SpinLockInit(&parallel->mutex);
    foreach (cell, state->segments)
    {
        const VdbSegment *segment = lfirst(cell);
        const VdbView *view = &state->views[foreach_current_index(cell)];

        if (segment->scan == NULL)
            continue;
        parallel->slots[parallel->count++] =
            (Slot){.relation = relation_of(segment), .offset = offset};
        vdb_shared_source_init((VdbSharedSource *) ((char *) memory + offset), view,
                               is_scanned(segment));
        offset += vdb_shared_source_size(view, is_scanned(segment));
    }
    parallel->share_offset = offset;
    vdb_share_init((VdbShare *) ((char *) memory + offset), MAX_K);
    pfree(state->views);
    state->views = NULL;
    vdb_parallel_join(node, NULL, memory);
}

void
vdb_parallel_reinitialize(CustomScanState *node, ParallelContext *context, void *memory)
{
    const VdbSearchState *state = (const VdbSearchState *) node;
    VdbParallel *parallel = memory;

    if (state->parallel == NULL)
        return;
    for (int i = 0; i < parallel->count; i++)
        vdb_shared_source_reset((VdbSharedSource *) ((char *) memory + parallel->slots[i].offset));
    vdb_share_init(vdb_parallel_share(state), vdb_parallel_share(state)->capacity);
}

void
vdb_parallel_join(CustomScanState *node, shm_toc *toc, void *memory)
{
    VdbSearchState *state = (VdbSearchState *) node;
    ListCell *cell;
    int next = 0;

    state->parallel = memory;
    foreach (cell, state->segments)
    {
        VdbSegment *segment = lfirst(cell);
        const Slot *slot = find_slot(state->parallel, segment, &next);

        segment->shared = slot ? (VdbSharedSource *) ((char *) memory + slot->offset) : NULL;
    }
}

VdbShare *
vdb_parallel_share(const VdbSearchState *state)
{
    return state->parallel ? (VdbShare *) ((char *) state->parallel + state->parallel->share_offset)
                           : NULL;
}

/* Moves the counts from a worker's segments to their slots, or from those to the leader's. */
static void
move_work(VdbSearchState *state)
{
    ListCell *cell;
    int next = 0;

    foreach (cell, state->segments)
    {
        VdbSegment *segment = lfirst(cell);
        Slot *slot = find_slot(state->parallel, segment, &next);

        if (slot == NULL)
            continue;
        slot->work.runs = 0; /* all processes visit the same ones */
        SpinLockAcquire(&state->parallel->mutex);
        vdb_work_add(IsParallelWorker() ? &slot->work : &segment->work,
                     IsParallelWorker() ? &segment->work : &slot->work);
        SpinLockRelease(&state->parallel->mutex);
    }
}

/* Nearly all the work comes before the first row, which the leader waits for. */
void
vdb_parallel_report(VdbSearchState *state)
{
    if (state->parallel == NULL || !IsParallelWorker() || state->reported)
        return;
    move_work(state);
    state->reported = true;
}

void
vdb_parallel_shut_down(CustomScanState *node)
{
    VdbSearchState *state = (VdbSearchState *) node;
    ListCell *cell;

    if (state->parallel == NULL || IsParallelWorker())
        return;
    move_work(state);
    state->parallel = NULL;
    foreach (cell, state->segments)
        ((VdbSegment *) lfirst(cell))->shared = NULL;
}
