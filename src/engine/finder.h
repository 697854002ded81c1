/*
 * finder.h
 *    Bringing the k nearest rows of all runs of all sources among a search's candidates.
 *
 * strategy.c chooses, for each run and again at each turn, the cheapest way to its rows. refine.c
 * reads the rows that way leads to.
 */
#ifndef VDB_FINDER_H
#define VDB_FINDER_H

#include "engine/candidates.h"

typedef struct VdbFinder
{
    VdbCandidates candidates;
    uint32 parts;
    uint64 coded; /* in all of them */
    uint64 near;  /* those of them in the parts that are likely to hold the answer */

    bool probed; /* or else the search is exact */
    VdbProbing probing;
    const VdbRanges **listed; /* by source: the ids of the rows that may pass, once it has said */

    VdbCursor cursor;
} VdbFinder;

/* finder.c. The candidates must have their request and query. */
extern void vdb_finder_begin(VdbFinder *finder);

/*
 * Returns the k to use for a batch of `row_count` rows, which is less if they do not fit in memory.
 * The search is then exact.
 */
extern uint64 vdb_finder_limit_batch(VdbFinder *finder, uint64 row_count);

/* Makes the rest of the search exact, which takes a bounded amount of memory. */
extern void vdb_finder_stop_probing(VdbFinder *finder);

/* Makes the k nearest of the remaining rows ready, or all of them if they are fewer. */
extern void vdb_finder_gather(VdbFinder *finder);

/* strategy.c. Returns whether the part has given anything more. */
extern bool vdb_finder_step(VdbFinder *finder, uint32 number);

/* refine.c. Reads the pool's rows that could be among the k nearest. True if it left off. */
extern bool vdb_refine_pool(VdbFinder *finder);

/* Reads the listed rows, and overwrites their addresses. No later call may list them again. */
extern void vdb_refine_these(VdbFinder *finder, uint32 number, VdbAddresses rows);

/* Reads all of a part's rows. `sparse` says that few rows will pass the tests of their keys and
 * ids. */
extern void vdb_refine_all(VdbFinder *finder, uint32 number, bool sparse);

/* Converts a distance of the operator to code space. */
static inline double
vdb_finder_map_distance(const VdbFinder *finder, double distance)
{
    return vdb_code_distance(distance, finder->candidates.request->sources->view,
                             &finder->candidates.query, finder->probing.length);
}

static inline double
vdb_finder_kth(const VdbFinder *finder)
{
    return vdb_finder_map_distance(finder, vdb_candidates_kth(&finder->candidates));
}

static inline size_t
vdb_source_number(const VdbFinder *finder, const VdbPart *part)
{
    return part->source - finder->candidates.request->sources;
}

#endif
