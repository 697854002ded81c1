/*
 * model.h
 *    The clusters of a run while it is built, in memory that the build's workers share.
 *
 * The phases, of which the leader does the odd ones alone:
 *
 *     1. train the tops on a few rows                                    train.c
 *     2. draw a larger sample, and note each row's top
 *     3. share out the leaves among the tops
 *     4. train each top's leaves
 *     5. prepare the queries that will tune the run                      trials.c
 *     6. give each row two leaves, and sort the codes by leaf            assign.c
 *     7. tune the run, and write its lists                               calibrate.c, store.c
 */
#ifndef VDB_MODEL_H
#define VDB_MODEL_H

#include "port/atomics.h"
#include "storage/spin.h"
#include "utils/tuplesort.h"

#include "engine/trials.h"

/* The fixed part of the shared memory, from which the rest can be laid out. */
typedef struct VdbModelHead
{
    Oid index;
    int dim;
    int participants;
    size_t memory; /* for each participant, beside the shared part */

    uint32 extents;
    uint64 rows;
    int max_tops;
    int max_leaves;
    uint32 max_samples;
    VdbSample sampled;
    VdbSample queried;
    VdbTrialsHead trials;

    int phase;
    pg_atomic_uint32 next_task;

    int tops;
    int leaves;
    pg_atomic_uint32 samples; /* may overshoot max_samples */
    pg_atomic_uint64 coded;
    pg_atomic_uint32 uneven; /* whether some point's length is far from the median */
} VdbModelHead;

typedef struct VdbTop
{
    int first_leaf;
    int leaves;
    int first_block; /* of its leaves' codes */
} VdbTop;

typedef struct VdbLeaf
{
    int top;
    slock_t mutex;
    uint32 count;
    float radius;  /* the greatest squared distance to a row */
    double spread; /* the sum of them */
} VdbLeaf;

typedef struct VdbSampled
{
    VdbAddress address;
    int top;
} VdbSampled;

/* One process's pointers into the shared memory. */
typedef struct VdbModel
{
    VdbModelHead *head;
    const VdbView *view;
    VdbExtent *extents;
    VdbTop *tops;
    VdbList *top_lists;
    VdbCodeBlock *top_codes;
    VdbLeaf *leaves;
    VdbList *leaf_lists;
    VdbCodeBlock *leaf_codes;
    VdbSampled *samples;
    VdbTrials trials;
    Sharedsort *sort;
} VdbModel;

/* Points the model at the memory that begins with `head`, and returns that memory's size. */
extern size_t vdb_model_lay_out(VdbModel *model, VdbModelHead *head);

/*
 * Sets `numbers` to the numbers of about `want` lists whose codes are best in the pool, and `gaps`
 * to their distances from the point. Returns how many: at least one, and at most
 * VDB_MAX_CANDIDATES.
 */
#define VDB_MAX_CANDIDATES 128
extern int vdb_model_candidates(const VdbModel *model, VdbPool *pool, const VdbList *lists,
                                int want, const float *point, int *numbers, float *gaps);

/* The same for the tops nearest to a point, whose table this is. */
extern int vdb_model_near_tops(const VdbModel *model, VdbPool *pool, const VdbTable *table,
                               int want, const float *point, int *numbers, float *gaps);

static inline int
vdb_least_of(const float *values, int count)
{
    int least = 0;

    for (int i = 1; i < count; i++)
        least = values[i] < values[least] ? i : least;
    return least;
}

/* Whether lengths decide between the rows, so that their lists need lifts. */
static inline bool
vdb_model_lifted(const VdbModel *model)
{
    return model->view->metric == VDB_METRIC_IP && pg_atomic_read_u32(&model->head->uneven);
}

/* Hands out the numbers below `tasks`, each to one participant. */
static inline bool
vdb_model_next_task(const VdbModel *model, uint32 tasks, uint32 *task)
{
    *task = pg_atomic_fetch_add_u32(&model->head->next_task, 1);
    return *task < tasks;
}

#endif
