/*
 * trials.h
 *    Sampled rows that serve as queries while a run is built, and their true neighbours.
 *
 * They may be in memory that several processes share.
 */
#ifndef VDB_TRIALS_H
#define VDB_TRIALS_H

#include "port/atomics.h"
#include "storage/spin.h"

#include "engine/heap.h"
#include "engine/lists.h"
#include "engine/pool.h"
#include "storage/rows.h"

typedef struct VdbTrialsHead
{
    int capacity;
    pg_atomic_uint32 count;  /* may overshoot the capacity */
    pg_atomic_uint32 radius; /* a float's bits: the greatest squared distance from the origin */
    double norm;             /* the median length of a point */
} VdbTrialsHead;

/* A query, and the nearest rows that it has met. */
typedef struct VdbTrial
{
    slock_t mutex;
    float limit;   /* the distance that a row must beat */
    float add;     /* of its code, before the limit is taken off */
    float closest; /* by FAISS's distance, in a run of shards */
    int k;         /* how many it looks for */
    int count;
    VdbEntry nearest[VDB_TUNED_MAX_K]; /* the key is the negated distance in code space */
} VdbTrial;

/* One process's pointers. */
typedef struct VdbTrials
{
    VdbTrialsHead *head;
    const VdbView *view;
    VdbList *origin_list; /* the mean of the points */
    float *origin;
    VdbTrial *each;
    VdbList *lists; /* their centroids are the queries */
    VdbCodeBlock *codes;
} VdbTrials;

/* Takes its zeroed arrays from *next, as vdb_carve does. */
extern void vdb_trials_lay_out(VdbTrials *trials, VdbTrialsHead *head, const VdbView *view,
                               char **next);

static inline void
vdb_trials_init(VdbTrialsHead *head)
{
    pg_atomic_init_u32(&head->count, 0);
    pg_atomic_init_u32(&head->radius, 0);
}

extern int vdb_trials_count(const VdbTrials *trials);

/*
 * First add the queries, once the norm is set. `point` is working space. Then prepare them: one in
 * `deep` looks for VDB_TUNED_MAX_K rows, and the rest for the tuned k below that.
 */
extern void vdb_trials_add(const VdbTrials *trials, const VdbBatch *batch, float *point);
extern void vdb_trials_add_point(const VdbTrials *trials, const float *point);
extern void vdb_trials_prepare(const VdbTrials *trials, int deep);

/*
 * Shows a row to the queries, which keep `entry` for it. `table` is its point's, and `pool` is
 * working space. A query that is less than `copy` from it, squared, passes it over.
 */
extern void vdb_trials_observe(const VdbTrials *trials, const float *point, float length,
                               const VdbTable *table, float copy, VdbEntry entry, VdbPool *pool);

/* Notes a point that is in the run. Observing does this too. Returns its squared distance from the
 * origin. */
extern float vdb_trials_enclose(const VdbTrials *trials, const float *point);
extern float vdb_trials_radius(const VdbTrials *trials);

/* Shows a query a row, whose entry has its key. */
extern void vdb_trials_offer(const VdbTrials *trials, int query, VdbEntry entry);

/* At the end, puts each query's neighbours in order, nearest first. */
extern void vdb_trials_sort(const VdbTrials *trials);

#endif
