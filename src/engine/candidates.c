/*
 * candidates.c
 *    Refining, accepting and measuring rows.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "engine/candidates.h"

/* In place of a row id. A row that cannot pass waits like any other, since it may hide one that
 * can. */
#define HIDDEN 0

static void *
caller_of(const VdbCandidates *candidates, const VdbCandidate *candidate, ItemPointer tid)
{
    ItemPointerSet(tid, vdb_address_block(candidate->heap_tid),
                   vdb_address_offset(candidate->heap_tid));
    return candidates->parts[candidate->part].source->caller;
}

static inline bool
has_lesser_high(const VdbCandidate *a, const VdbCandidate *b)
{
    return vdb_candidate_precedes(a->high, a, b->high, b);
}

static void
add_nearest(VdbCandidates *candidates, const VdbCandidate *candidate)
{
    size_t i = candidates->nearest_count++;

    if (unlikely(i == candidates->nearest_capacity))
    {
        candidates->nearest_capacity = Min(Max(2 * i, 32), candidates->k);
        candidates->nearest =
            vdb_resize(candidates->nearest, candidates->nearest_capacity, sizeof(VdbCandidate));
    }

    VdbCandidate *heap = candidates->nearest;

    for (; i > 0 && has_lesser_high(&heap[(i - 1) / 2], candidate); i = (i - 1) / 2)
        heap[i] = heap[(i - 1) / 2];
    heap[i] = *candidate;
}

static void
replace_kth(VdbCandidates *candidates, const VdbCandidate *candidate)
{
    VdbCandidate *heap = candidates->nearest;
    size_t count = candidates->nearest_count, i = 0;

    candidates->parts[heap[0].part].nearest--;
    for (size_t child = 1; child < count; i = child, child = 2 * i + 1)
    {
        child += child + 1 < count && has_lesser_high(&heap[child], &heap[child + 1]);
        if (!has_lesser_high(candidate, &heap[child]))
            break;
        heap[i] = heap[child];
    }
    heap[i] = *candidate;
}

static void
count_among_nearest(VdbCandidates *candidates, const VdbCandidate *candidate)
{
    if (candidates->nearest_count < candidates->k)
        add_nearest(candidates, candidate);
    else if (has_lesser_high(candidate, candidates->nearest))
        replace_kth(candidates, candidate);
    else
        return;
    candidates->parts[candidate->part].nearest++;
}

/*
 * Whether `candidate` could be among the k nearest. A row that can at best tie with the k-th must
 * precede it, so that an exact search returns the same rows, in the same order, for any k.
 */
static inline bool
is_contender(const VdbCandidates *candidates, const VdbCandidate *candidate)
{
    const VdbCandidate *kth = candidates->nearest;

    return candidate->low <= vdb_candidates_kth(candidates) ||
           (candidates->nearest_count == candidates->k && candidate->low == kth->high &&
            vdb_candidate_precedes(candidate->low, candidate, kth->high, kth));
}

static void
pass(VdbCandidates *candidates, const VdbCandidate *candidate)
{
    candidates->parts[candidate->part].passed++;
    candidates->passed++;
}

double
vdb_candidates_refine(VdbCandidates *candidates, uint32 part, const VdbRow *row)
{
    const VdbSource *source = candidates->parts[part].source;
    VdbCandidate candidate = {.heap_tid = vdb_row_may_pass(source, row) ? vdb_row_id(row) : HIDDEN,
                              .part = part};

    vdb_row_distance(row, source->view, &candidates->query, &candidate.low, &candidate.high);
    if (unlikely(!(candidate.low <= candidate.high) || !ItemPointerIsValid(&row->tid)))
        vdb_damaged(source->view->reader.index, "A row has impossible values.");

    if (candidate.low > candidates->request->radius)
        return candidate.low;
    if (candidates->hopeful && candidate.heap_tid != HIDDEN)
        count_among_nearest(candidates, &candidate);
    else if (candidates->hopeful)
    {
        candidates->parts[part].hidden++;
        candidates->hidden++;
    }

    bool is_needed = candidates->hopeful || is_contender(candidates, &candidate);

    candidates->contender_count += is_needed;
    if (is_needed || candidates->keeps_all)
        vdb_queue_push(&candidates->waiting, candidate);
    return candidate.low;
}

static void
announce(const VdbCandidates *candidates, const VdbCandidate *candidate)
{
    ItemPointerData tid;

    if (candidate->heap_tid != HIDDEN)
        candidates->request->expect(caller_of(candidates, candidate, &tid), &tid);
}

static void
announce_nearest(const VdbCandidates *candidates)
{
    const VdbCandidateQueue *waiting = &candidates->waiting;
    double kth = vdb_candidates_kth(candidates);

    for (size_t i = 0; i < waiting->count; i++)
        if (waiting->heap[i].low <= kth)
            announce(candidates, &waiting->heap[i]);
}

void
vdb_candidates_hope(VdbCandidates *candidates, bool hopeful)
{
    if (candidates->hopeful)
        announce_nearest(candidates);
    candidates->hopeful = hopeful;

    /* Ready rows that have spilled are not counted, which can only loosen the k-th distance. */
    for (; candidates->nearest_count > 0; candidates->nearest_count--)
        candidates->parts[candidates->nearest[candidates->nearest_count - 1].part].nearest = 0;
    for (size_t i = 0; i < candidates->ready.count; i++)
        count_among_nearest(candidates, &candidates->ready.heap[i]);
}

/* Puts the first waiting row to the table. Returns whether it is now ready. */
static bool
accept_next(VdbCandidates *candidates, VdbCandidate *candidate)
{
    ItemPointerData tid;

    CHECK_FOR_INTERRUPTS();
    *candidate = vdb_queue_pop(&candidates->waiting);
    if (candidates->passed > 0 && candidates->waiting.count > 0)
        announce(candidates, candidates->waiting.heap);

    VdbSharedRun *shared = candidates->parts[candidate->part].shared;
    bool accepted = candidate->heap_tid != HIDDEN &&
                    candidates->request->accept(caller_of(candidates, candidate, &tid), &tid);

    if (shared != NULL)
        pg_atomic_fetch_add_u64(accepted ? &shared->accepted : &shared->rejected, 1);
    if (accepted)
        vdb_queue_push(&candidates->ready, *candidate);
    else
        pass(candidates, candidate);
    return accepted;
}

void
vdb_candidates_accept(VdbCandidates *candidates)
{
    VdbShare *share = candidates->keeps_all ? NULL : candidates->request->share;
    VdbCandidate candidate;

    while (!candidates->hopeful && candidates->waiting.count > 0 &&
           is_contender(candidates, candidates->waiting.heap))
    {
        if (!accept_next(candidates, &candidate))
            continue;
        count_among_nearest(candidates, &candidate);
        if (share != NULL)
            vdb_share_offer(share, candidates->k, candidate.high);
    }
    candidates->contender_count = 0;
}

/* While streaming, accepts waiting rows until none of them can precede the first ready row. */
static void
advance_stream(VdbCandidates *candidates)
{
    const VdbCandidateQueue *waiting = &candidates->waiting, *ready = &candidates->ready;

    while (candidates->is_streaming && waiting->count > 0 &&
           (ready->count == 0 || (!candidates->request->unordered &&
                                  vdb_candidate_precedes(waiting->heap->low, waiting->heap,
                                                         ready->heap->high, ready->heap))))
        accept_next(candidates, &(VdbCandidate){0});
}

static void
measure_top(VdbCandidates *candidates)
{
    VdbCandidate candidate = vdb_queue_pop(&candidates->ready);
    ItemPointerData tid;

    CHECK_FOR_INTERRUPTS();
    candidate.low = candidate.high =
        candidates->request->measure(caller_of(candidates, &candidate, &tid), &tid);
    vdb_queue_push(&candidates->ready, candidate);
    candidates->parts[candidate.part].source->work->rechecks++;
}

/* Measures until the nearest ready row is on top, and known to be beyond `other` or not. */
static const VdbCandidate *
settle_top(VdbCandidates *candidates, double other)
{
    VdbCandidateQueue *ready = &candidates->ready;

    for (;; measure_top(candidates))
    {
        advance_stream(candidates);

        VdbCandidate top = ready->heap[0];

        if (top.low == top.high || (top.low > other && vdb_queue_peek_second(ready) > top.high))
            return ready->heap;
    }
}

bool
vdb_candidates_reach(VdbCandidates *candidates, double distance)
{
    const VdbCandidateQueue *waiting = &candidates->waiting, *ready = &candidates->ready;

    while (candidates->is_streaming && waiting->count > 0 && waiting->heap->low <= distance)
        accept_next(candidates, &(VdbCandidate){0});
    return ready->count > 0 && ready->heap->low <= distance &&
           settle_top(candidates, distance)->low <= distance;
}

const VdbSource *
vdb_candidates_pop(VdbCandidates *candidates, ItemPointer tid, double *high)
{
    advance_stream(candidates);
    if (candidates->ready.count == 0)
        return NULL;
    *high = candidates->request->unordered ? 0 : settle_top(candidates, -INFINITY)->high;

    VdbCandidate candidate = vdb_queue_pop(&candidates->ready);

    pass(candidates, &candidate);
    caller_of(candidates, &candidate, tid);
    return candidates->parts[candidate.part].source;
}

void
vdb_candidates_end(VdbCandidates *candidates)
{
    vdb_queue_end(&candidates->waiting);
    vdb_queue_end(&candidates->ready);
}
