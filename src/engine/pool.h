/*
 * pool.h
 *    Scanned codes, waiting to be taken roughly in the order of their bounds.
 *
 * A search takes about one code in a hundred, so the pool orders nothing. It keeps whole blocks as
 * the scan left them, and finds the best with vector passes over each block's least bound.
 */
#ifndef VDB_POOL_H
#define VDB_POOL_H

#include "kernel/quant.h"
#include "storage/page.h"

typedef struct VdbPool
{
    int count; /* blocks */
    int capacity;
    VdbBounds *blocks; /* a code that was taken has an infinite bound */
    float *least;
    uint64 *owners;
    uint64 owner; /* the user's mark for the blocks that it adds next */

    /*
     * With `max_count` blocks, unless that is 0, the pool discards the codes with the greater
     * bounds. If `is_lossy`, takes with a limit at or above `least_discarded` may therefore miss
     * some.
     */
    int max_count;
    bool is_lossy;
    float least_discarded;

    /* The result of the last take, and its working space. */
    VdbAddress *taken;
    uint64 *taken_owners;
    int *chosen;
    float *chosen_bounds;
    int chosen_capacity;
} VdbPool;

extern void vdb_table_init(VdbTable *table, int dim);

/* What makes a bound this many standard errors less than its estimate. */
extern float vdb_table_slack(const VdbTable *table, float gap, float sigmas);

/* Adds adjacent blocks of codes, whose centroid is at the squared distance `gap` from the query. */
extern void vdb_pool_add(VdbPool *pool, const VdbTable *table, const VdbCodeBlock *blocks,
                         int count, float gap, float slack);

/* Adds targets that have no codes. */
extern void vdb_pool_add_targets(VdbPool *pool, const VdbAddress *targets, int count, float bound);

/* Keeps only the first lanes of the last block. */
extern void vdb_pool_trim(VdbPool *pool, int lanes);

/*
 * Removes about `want` of the codes with the least bounds, none above the limit, and returns how
 * many. Their targets are in pool->taken, in the order in which they were added.
 */
extern int vdb_pool_take(VdbPool *pool, int want, double limit);

#endif
