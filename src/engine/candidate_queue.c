/*
 * candidate_queue.c
 *    A binary heap over the heads of sorted runs on logical tapes.
 */
#include "postgres.h"

#include <math.h>

#include "commands/tablespace.h"
#include "miscadmin.h"
#include "utils/logtape.h"

#include "base/resize.h"
#include "base/settings.h"
#include "engine/candidate_queue.h"

#define MIN_CAPACITY 32

static inline bool
is_before(const VdbCandidate *a, const VdbCandidate *b)
{
    return vdb_candidate_precedes(a->low, a, b->low, b);
}

#define ST_SORT sort_candidates
#define ST_ELEMENT_TYPE VdbCandidate
#define ST_COMPARE(a, b) (is_before(a, b) ? -1 : is_before(b, a))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* The heap must have room. */
static inline void
insert_candidate(VdbCandidateQueue *queue, VdbCandidate candidate)
{
    VdbCandidate *heap = queue->heap;
    size_t i = queue->count++;

    for (; i > 0 && is_before(&candidate, &heap[(i - 1) / 2]); i = (i - 1) / 2)
        heap[i] = heap[(i - 1) / 2];
    heap[i] = candidate;
}

/* Moves the next candidate of a tape, if there is one, into the heap. */
static void
read_tape(VdbCandidateQueue *queue, uint32 tape_number)
{
    LogicalTape *tape = queue->tapes[tape_number - 1];
    VdbCandidate candidate;

    if (LogicalTapeRead(tape, &candidate, sizeof(candidate)) == 0)
    {
        LogicalTapeClose(tape);
        return;
    }
    candidate.tape_number = tape_number;
    insert_candidate(queue, candidate);
}

/* Each tape has a read buffer of one block. */
static uint32
get_max_tape_count(void)
{
    return (uint32) (vdb_search_memory_limit() / BLCKSZ);
}

/* Writes the heap to a new tape. If there are too many tapes, merges them all into it. */
static void
spill_heap(VdbCandidateQueue *queue)
{
    if (queue->tape_set == NULL)
    {
        PrepareTempTablespaces();
        queue->tape_set = LogicalTapeSetCreate(false, NULL, -1);
    }

    LogicalTape *tape = LogicalTapeCreate(queue->tape_set);
    size_t head_count = 0;

    if (queue->tape_count >= get_max_tape_count())
    {
        while (queue->count > 0)
        {
            VdbCandidate candidate = vdb_queue_pop(queue);

            CHECK_FOR_INTERRUPTS();
            LogicalTapeWrite(tape, &candidate, sizeof(candidate));
        }
        queue->tape_count = 0;
    }

    /* The other tapes' heads stay, in ascending order, which is a valid heap. */
    sort_candidates(queue->heap, queue->count);
    for (size_t i = 0; i < queue->count; i++)
        if (queue->heap[i].tape_number != 0)
            queue->heap[head_count++] = queue->heap[i];
        else
            LogicalTapeWrite(tape, &queue->heap[i], sizeof(VdbCandidate));
    queue->count = head_count;

    LogicalTapeRewindForRead(tape, BLCKSZ);
    queue->tapes = vdb_resize(queue->tapes, queue->tape_count + 1, sizeof(LogicalTape *));
    queue->tapes[queue->tape_count++] = tape;
    read_tape(queue, queue->tape_count);
}

static pg_noinline void
make_room(VdbCandidateQueue *queue)
{
    size_t max_capacity = vdb_search_memory_limit() / sizeof(VdbCandidate);

    if (queue->capacity >= max_capacity)
    {
        spill_heap(queue);
        return;
    }
    queue->capacity = Min(Max(2 * queue->capacity, MIN_CAPACITY), max_capacity);
    queue->heap = vdb_resize(queue->heap, queue->capacity, sizeof(VdbCandidate));
}

void
vdb_queue_push(VdbCandidateQueue *queue, VdbCandidate candidate)
{
    Assert(candidate.tape_number == 0);
    if (unlikely(queue->count == queue->capacity))
        make_room(queue);
    insert_candidate(queue, candidate);
}

VdbCandidate
vdb_queue_pop(VdbCandidateQueue *queue)
{
    VdbCandidate *heap = queue->heap;
    size_t count = --queue->count, i = 0;
    VdbCandidate least = heap[0], last = heap[count];

    for (size_t child = 1; child < count; i = child, child = 2 * i + 1)
    {
        child += child + 1 < count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &last))
            break;
        heap[i] = heap[child];
    }
    heap[i] = last;
    if (unlikely(least.tape_number != 0))
        read_tape(queue, least.tape_number);
    least.tape_number = 0;
    return least;
}

double
vdb_queue_peek_second(VdbCandidateQueue *queue)
{
    double low = INFINITY;

    /* The root's successor may be on its tape. */
    if (unlikely(queue->heap[0].tape_number != 0))
    {
        VdbCandidate least = vdb_queue_pop(queue);

        low = queue->count > 0 ? queue->heap[0].low : low;
        vdb_queue_push(queue, least);
        return low;
    }
    for (size_t child = 1; child <= 2 && child < queue->count; child++)
        low = Min(low, queue->heap[child].low);
    return low;
}

void
vdb_queue_end(VdbCandidateQueue *queue)
{
    if (queue->tape_set != NULL)
        LogicalTapeSetClose(queue->tape_set);
    *queue = (VdbCandidateQueue){0};
}
