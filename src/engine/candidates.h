/*
 * candidates.h
 *    The rows that a search has met, on their way to being put in order.
 *
 * A row passes through these states, each dearer to reach than the last:
 *
 *     scanned    its code, or FAISS, made it likely to be near             (the probes' pool)
 *     refined    its 16-bit vector gave hard bounds on its distance        (`waiting`)
 *     accepted   the table has it, and it passes the filter                (`ready`)
 *     measured   its bounds overlapped another's, so the table's vector settled it
 *
 * A row moves on only while it could be among the k nearest, but none that may be wanted is ever
 * dropped, so a search can widen when rows turn out to be deleted or filtered.
 */
#ifndef VDB_CANDIDATES_H
#define VDB_CANDIDATES_H

#include <float.h>
#include <math.h>

#include "engine/candidate_queue.h"
#include "engine/heap.h"
#include "engine/row.h"
#include "engine/search.h"

typedef enum VdbPartStage
{
    VDB_PART_FRESH,
    VDB_PART_PROBING,
    VDB_PART_POOLED, /* the pool has a code for each of its rows that may pass */
    VDB_PART_TO_SCAN,
    VDB_PART_DONE /* each such row has been refined */
} VdbPartStage;

/* One run of one source. */
typedef struct VdbPart
{
    const VdbSource *source;
    const VdbRun *run;
    VdbSharedRun *shared;
    double gap;   /* from the query to its origin, in code space */
    double least; /* that any of its rows is likely to be at, there */

    /* What has become of its rows. */
    uint64 nearest; /* among the k nearest so far */
    uint64 passed;  /* rejected or returned */
    uint64 hidden;  /* refined while we were hopeful, though they cannot pass */
    bool refined;   /* whether any has come through the pool */

    /* How they are found (strategy.c). */
    VdbPartStage stage;
    VdbProbe *lists;
    struct VdbShardProbe *shards;
    struct VdbTermProbe *terms;
    struct VdbPostings *postings;
} VdbPart;

typedef struct VdbCandidates
{
    const VdbRequest *request;
    VdbQuery query;
    VdbPart *parts;
    uint64 k; /* of this batch */

    /* Whether another batch may follow, so that rows beyond the k-th distance must be kept. */
    bool keeps_all;

    /* Whether every row has been refined, so that any number can be popped in exact order. */
    bool is_streaming;

    VdbCandidateQueue waiting;
    VdbCandidateQueue ready;
    uint64 contender_count; /* waiting rows that could be among the k nearest when they came */

    /* A max-heap of the k least upper bounds; of waiting rows too while we are hopeful. */
    VdbCandidate *nearest;
    size_t nearest_count;
    size_t nearest_capacity;
    bool hopeful;
    uint64 passed;
    uint64 hidden;
} VdbCandidates;

/* No row beyond this is wanted in this batch. */
static inline double
vdb_candidates_kth(const VdbCandidates *candidates)
{
    const VdbShare *share = candidates->request->share;
    double kth = candidates->nearest_count < candidates->k ? INFINITY : candidates->nearest[0].high;

    if (share != NULL && share->kth < kth)
        kth = share->kth;

    /* Nor is one that can at best tie. Of bit strings and sparse vectors, that may be nearly all.
     */
    if (!candidates->request->ties && !isinf(kth))
        kth -= fabs(kth) * (0x1p-53 + 0x1p-105) + DBL_MIN; /* one step down */
    return Min(kth, candidates->request->radius);
}

/* False if it is dead, or a filter column rules it out. */
static inline bool
vdb_row_may_pass(const VdbSource *source, const VdbRow *row)
{
    const uint64 *keys = vdb_row_keys(row, source->view);

    for (const VdbKeyTest *test = source->tests; test < source->tests + source->tested; test++)
        if (!vdb_ranges_contain(&test->keys, keys[test->column]))
            return false;
    return !(row->flags & VDB_ROW_DEAD);
}

/* Returns a lower bound on the row's distance. */
extern double vdb_candidates_refine(VdbCandidates *candidates, uint32 part, const VdbRow *row);

/*
 * While a search is hopeful, it takes it that the table will reject no row. Most do not, and the
 * search then visits the table only for its answers.
 */
extern void vdb_candidates_hope(VdbCandidates *candidates, bool hopeful);

/* Unless we are hopeful, puts to the table every waiting row that could be among the k nearest. */
extern void vdb_candidates_accept(VdbCandidates *candidates);

/* Whether the nearest ready row is at most this far. */
extern bool vdb_candidates_reach(VdbCandidates *candidates, double distance);

/* Removes the nearest ready row, and sets *high to its upper bound. NULL if there is none. */
extern const VdbSource *vdb_candidates_pop(VdbCandidates *candidates, ItemPointer tid,
                                           double *high);

extern void vdb_candidates_end(VdbCandidates *candidates);

#endif
