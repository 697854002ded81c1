/*
 * candidate_queue.h
 *    A priority queue of refined rows that spills to a temporary file.
 *
 * The order is total, so what a queue pops depends neither on the order of the pushes nor on when
 * it spilled. A full heap is written to a tape as one sorted run. The heap keeps the first unread
 * candidate of each tape, so its root is always the least of the whole queue.
 */
#ifndef VDB_CANDIDATE_QUEUE_H
#define VDB_CANDIDATE_QUEUE_H

#include "storage/page.h"

typedef struct VdbCandidate
{
    double low; /* bounds on the distance, equal once it is known */
    double high;
    VdbAddress heap_tid;
    uint32 part;
    uint32 tape_number; /* the queue's own: 1 + the tape that continues after it, or 0 */
} VdbCandidate;

/* A zeroed queue is empty. */
typedef struct VdbCandidateQueue
{
    VdbCandidate *heap;
    size_t count; /* in the heap, which is empty only if the whole queue is */
    size_t capacity;

    struct LogicalTapeSet *tape_set; /* NULL until the first spill */
    struct LogicalTape **tapes;
    uint32 tape_count;
} VdbCandidateQueue;

/* Orders by `distance`, then by heap TID, then by part. */
static inline bool
vdb_candidate_precedes(double a_distance, const VdbCandidate *a, double b_distance,
                       const VdbCandidate *b)
{
    if (likely(a_distance != b_distance))
        return a_distance < b_distance;
    return a->heap_tid != b->heap_tid ? a->heap_tid < b->heap_tid : a->part < b->part;
}

/* The queue orders by `low`, and keeps its heap within vdb_search_memory_limit(). */
extern void vdb_queue_push(VdbCandidateQueue *queue, VdbCandidate candidate);
extern VdbCandidate vdb_queue_pop(VdbCandidateQueue *queue);

/* Returns the second least `low`, or infinity. The queue must not be empty. */
extern double vdb_queue_peek_second(VdbCandidateQueue *queue);

/* Removes the temporary file. The memory goes with its context. */
extern void vdb_queue_end(VdbCandidateQueue *queue);

#endif
