/*
 * sparse.h
 *    Distances between sparse vectors.
 *
 * Sums are in double precision and in the order of the indices, so a distance has the same bits
 * whichever way round its operands are, on any CPU of one architecture.
 */
#ifndef VDB_KERNEL_SPARSE_H
#define VDB_KERNEL_SPARSE_H

#include <stdint.h>

#include "kernel/distance.h"

typedef struct VdbElements
{
    int count;
    const int32_t *indices; /* rising */
    const float *x;
} VdbElements;

/* As vdb_distance. Only cosine looks at `norms`, the product of the two from vdb_sparse_squares. */
extern double vdb_sparse_distance(VdbMetric metric, const VdbElements *a, const VdbElements *b,
                                  double norms);

extern double vdb_sparse_l2_squared(const VdbElements *a, const VdbElements *b);

/* Whether they have an index in common. */
extern bool vdb_sparse_overlap(const VdbElements *a, const VdbElements *b);

/* The squared length. */
extern double vdb_sparse_squares(const VdbElements *a);

#endif
