/*
 * distance.h
 *    Distances between float32 vectors: the values that the SQL operators return.
 *
 * Inputs must be finite, have at least one dimension and be aligned as floats. Results are then
 * finite too, except that the cosine distance to a zero vector is NaN.
 */
#ifndef VDB_DISTANCE_H
#define VDB_DISTANCE_H

#include <stdint.h>

#include "kernel/packed.h"

/* The most dimensions of a dense vector, and the most elements of a sparse one. */
#define VDB_MAX_DIM 16000

typedef enum VdbMetric
{
    VDB_METRIC_L2,     /* the root, not the square */
    VDB_METRIC_COSINE, /* within [0, 2] */
    VDB_METRIC_IP,     /* the negative inner product */
    VDB_METRIC_L1
} VdbMetric;

extern double vdb_distance(VdbMetric metric, const float *a, const float *b, int dim);
extern double vdb_half_distance(VdbMetric metric, const VdbHalf *a, const VdbHalf *b, int dim);

/* The square of the L2 distance, without a trip through the root. */
extern double vdb_l2_squared(const float *a, const float *b, int dim);

/* From the inner product, and the product of the squared lengths. */
extern double vdb_cosine_distance(double product, double norms);

/* The Euclidean length, summed in double precision. */
extern double vdb_norm(const float *a, int dim);

/*
 * A hard bound e on the rounding error of vdb_distance, on any CPU. The result is within
 * e * distance of the truth for L2 and L1, e * |a| * |b| for the inner product, and e for cosine.
 *
 * Every variant keeps at least 32 partial sums, so a term is rounded at most dim / 32 + 15 times,
 * by 2^-24 each. Cosine divides one such sum by the roots of two others, which doubles that. The
 * unit left over covers second-order terms, underflow and the last steps in double precision.
 */
static inline double
vdb_distance_error(int dim)
{
    return (dim / 32.0 + 16) * 0x1p-23;
}

/* The variants are visible only so that tests can reach the slower ones. */
typedef struct VdbDistanceKernels VdbDistanceKernels;

/* Those that the functions above use. */
extern const VdbDistanceKernels *vdb_distances;

extern const VdbDistanceKernels *vdb_distance_select(uint32_t features);
extern double vdb_distance_with(const VdbDistanceKernels *kernels, VdbMetric metric, const float *a,
                                const float *b, int dim);
extern double vdb_half_distance_with(const VdbDistanceKernels *kernels, VdbMetric metric,
                                     const VdbHalf *a, const VdbHalf *b, int dim);
extern double vdb_norm_with(const VdbDistanceKernels *kernels, const float *a, int dim);

#endif
