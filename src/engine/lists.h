/*
 * lists.h
 *    How a run's inverted lists are stored.
 *
 * Rows are clustered in two levels, leaves under tops, and every row has a code in two leaves. The
 * items, in the order they are written:
 *
 *     for each leaf:  VdbList, blocks of codes that lead to rows
 *     for each top:   blocks of codes that lead to its leaves
 *     the root:       VdbRoot, a VdbList with the codes' origin, a VdbList for each top
 *
 * A flat run has no lists, only blocks of codes that lead to rows.
 */
#ifndef VDB_LISTS_H
#define VDB_LISTS_H

#include "engine/tuning.h"
#include "kernel/quant.h"
#include "storage/page.h"

typedef struct VdbList
{
    VdbAddress codes; /* of a top; a leaf's follow it */
    uint32 count;

    /*
     * Lists are searched by rising key: the squared distance to the centroid, less this. It is
     * zero unless lengths decide, under the inner product.
     */
    float lift;
    float step;
    uint32 unused[3]; /* so that no load of the steps straddles two lines of the cache */
    int16 steps[FLEXIBLE_ARRAY_MEMBER]; /* the centroid, in code space */
} VdbList;

/* A query's reference is the mean key of this many of its best leaves. */
#define VDB_REFERENCE_LEAVES 4

typedef enum VdbMeasure
{
    VDB_MEASURE_TOPS,   /* how many tops, best first */
    VDB_MEASURE_LEAVES, /* how many leaves */
    VDB_MEASURE_REACH,  /* how far a leaf's key may be above the reference, in vdb_reach_unit */
    VDB_MEASURES
} VdbMeasure;

typedef struct VdbRoot
{
    uint32 tops;
    uint32 lifted; /* whether the lists have lifts */

    /* The typical squared distance from a leaf's centroid to its rows, and a top's to its leaves.
     */
    float leaf_spread;
    float top_spread;
    VdbTuning tunings[VDB_MEASURES];
} VdbRoot;

static_assert(sizeof(VdbList) == 32 && sizeof(VdbRoot) == 448, "on-disk layout changed");

/*
 * Reach grows with the squared distance of the k-th neighbour, so a query that is far from
 * everything searches more. The floor is for queries with many duplicates.
 */
static inline double
vdb_reach_unit(double kth, double reference)
{
    return Max(Max(kth, reference / 4), 1e-30);
}

static inline size_t
vdb_list_size(int dim)
{
    return sizeof(VdbList) + dim * sizeof(int16);
}

static inline VdbList *
vdb_list_at(const VdbList *lists, int i, int dim)
{
    return (VdbList *) ((const char *) lists + i * vdb_list_size(dim));
}

static inline VdbCodeBlock *
vdb_block_at(const VdbCodeBlock *blocks, int i, int dim)
{
    return (VdbCodeBlock *) ((const char *) blocks + i * vdb_code_block_size(dim));
}

/* Sets a list's centroid to this point, rounded. */
static inline void
vdb_list_set_centroid(VdbList *list, const float *point, int dim)
{
    list->step = vdb_quant->round(point, list->steps, dim);
}

/* Codes centroids from `centre`, giving the i-th the target block first + i. */
extern void vdb_code_lists(const VdbList *lists, int first, int count, const float *centre,
                           const float *origin, VdbCodeBlock *blocks, int dim);

/* The squared distance from a point to the centroid. */
static inline float
vdb_list_gap(const VdbList *list, const float *point, int dim)
{
    return vdb_quant->gap(point, list->steps, list->step, dim);
}

static inline void
vdb_list_centroid(const VdbList *list, float *point, int dim)
{
    vdb_quant->expand(list->steps, list->step, point, dim);
}

#endif
