/*
 * quant.h
 *    The two compact forms in which an index keeps a vector, and the kernels that work on them.
 *
 * Both are taken after a random rotation, which spreads any vector evenly over its coordinates.
 *
 * - A direction is the unit vector in 16-bit steps. Its error has a hard bound.
 * - A code is one sign bit a coordinate of the vector's offset from a centroid (RaBitQ: Gao and
 *   Long, 2024). It gives an unbiased estimate of the squared distance and its standard error.
 *
 * Every `dim` here is a padded one, a multiple of VDB_DIM_STEP.
 */
#ifndef VDB_QUANT_H
#define VDB_QUANT_H

#include <stddef.h>
#include <stdint.h>

#define VDB_DIM_STEP 32
#define VDB_LANES 16 /* codes in a block */

/* Codes cover at most this many coordinates, so that a block fits a page. */
#define VDB_CODE_MAX_DIM 3904

#define VDB_COLUMNS 528 /* so that a column spreads over the sets of a cache */

#define VDB_ROTATION_ROUNDS 3

/*
 * Bounds how far rounding moves a unit vector while it is scaled and rotated: at most 15 steps a
 * round and 3 more, of 2^-24 each.
 */
#define VDB_ROTATION_ERROR 3e-6

/* What the codes of a block stand for. */
typedef struct VdbTargets
{
    uint16_t offset[VDB_LANES];
    uint32_t block[VDB_LANES];
} VdbTargets;

/*
 * With b the signs and c the centroid, a code estimates |query - vector|^2 as
 *
 *     |query - c|^2 + add + scale * <query - origin, b>
 *
 * with a standard error of error * |query - c|. The centroid's share of the inner product is
 * folded into add, so one table of the query serves all codes with the same origin.
 */
typedef struct VdbCode
{
    float add;
    float scale;
    uint16_t error; /* the upper half of a float */
    uint16_t offset;
    uint32_t block;
    uint32_t signs[];
} VdbCode;

typedef struct VdbCodeBlock
{
    float add[VDB_LANES];
    float scale[VDB_LANES];
    uint16_t error[VDB_LANES];
    VdbTargets targets;
    uint32_t signs[][VDB_LANES];
} VdbCodeBlock;

static_assert(sizeof(VdbCode) == 16 && sizeof(VdbCodeBlock) == 256, "on-disk layout changed");

/*
 * <query - origin, b> is bias + step * the sum of one entry for every four signs.
 *
 * A word of signs has 128 entries: 16 for the low half of each of its bytes 0, 2, 1 and 3, and
 * then the same for the high halves. That order is the one AVX2's shuffles leave the bytes in.
 */
typedef struct VdbTable
{
    int words;
    float step;
    float bias;
    float noise; /* rounding the entries is like a query this much further from the centroid */
    uint8_t *entries;
} VdbTable;

#define VDB_TABLE_WORD_BYTES 128

/* What a scan makes of one block. */
typedef struct VdbBounds
{
    float bound[VDB_LANES];
    VdbTargets targets;
} VdbBounds;

typedef struct VdbQuantKernels
{
    uint32_t needs; /* CPU features */

    /* to = factor * from, rounded once. This one takes any `dim`. */
    void (*scale)(const float *from, double factor, float *to, int dim);

    /* Rotates x in place. */
    void (*rotate)(float *x, float *scratch, const float *flips, int dim);

    /* Rounds a unit vector to multiples of the step that it returns. */
    float (*round)(const float *x, int16_t *steps, int dim);

    /* x = step * steps */
    void (*expand)(const int16_t *steps, float step, float *x, int dim);

    /* |x - step * steps|^2, rounded at most dim / 32 + 8 times. */
    float (*gap)(const float *x, const int16_t *steps, float step, int dim);

    /* The sum of |factor * x - step * steps|, likewise. */
    float (*l1_gap)(const float *x, float factor, const int16_t *steps, float step, int dim);

    /*
     * to = bias + factor * (x - origin), the product kept within +-limit. Returns the greatest
     * magnitude of the products as they were.
     */
    float (*frame)(const float *x, const float *origin, float factor, float limit, float bias,
                   float *to, int dim);

    /* Fills in all of a code but its target. */
    void (*encode)(const float *x, const float *centroid, const float *origin, VdbCode *code,
                   int dim);

    /* Fills in a table, whose entries the caller has allocated. */
    void (*tabulate)(const float *query, const float *origin, VdbTable *table, int dim);

    /*
     * For each code of `count` adjacent blocks, base + its estimate - slack * its error; and for
     * each block, the least of those.
     */
    void (*scan)(const VdbTable *table, const VdbCodeBlock *blocks, int count, float base,
                 float slack, VdbBounds *bounds, float *least);

    /* Makes the bounds at or below the cut infinite, and returns their lanes as bits. */
    uint32_t (*take)(VdbBounds *bounds, float cut, float *least);

    /* The least of each column of a matrix that is VDB_COLUMNS wide. */
    void (*minima)(const float *values, int rows, float *least);

    int (*count_at_most)(const float *values, int count, float limit);

    /*
     * A value no greater than `limit` that `want` of the values are at or below, or up to half as
     * many again. Ties can make them more, and the limit fewer.
     */
    float (*cut)(const float *values, int count, int want, float limit);
} VdbQuantKernels;

/* The fastest kernels that this CPU runs. */
extern const VdbQuantKernels *vdb_quant;

extern const VdbQuantKernels *vdb_quant_select(uint32_t features);

/* Fills VDB_ROTATION_ROUNDS * dim factors, which define the rotation of that seed. */
extern void vdb_rotation_flips(uint64_t seed, float *flips, int dim);

/* Empties a block: its lanes scan as infinitely far. */
extern void vdb_code_block_clear(VdbCodeBlock *block, int dim);
extern void vdb_code_block_set(VdbCodeBlock *block, int lane, const VdbCode *code, int dim);

static inline int
vdb_padded_dim(int dim)
{
    return (dim + VDB_DIM_STEP - 1) / VDB_DIM_STEP * VDB_DIM_STEP;
}

static inline int
vdb_code_words(int dim)
{
    return (dim < VDB_CODE_MAX_DIM ? dim : VDB_CODE_MAX_DIM) / 32;
}

static inline uint32_t
vdb_blocks_for(uint32_t codes)
{
    return (codes + VDB_LANES - 1) / VDB_LANES;
}

/*
 * Estimates the mean squared distance from their centroid of a block's first `lane_count` vectors.
 * A rotated offset r has nearly normal coordinates, for which scale^2 is 2 pi |r|^2 / dim.
 */
static inline float
vdb_code_block_estimate_spread(const VdbCodeBlock *block, int lane_count, int dim)
{
    float sum = 0, coded_dim = 32.0F * (float) vdb_code_words(dim);

    for (int lane = 0; lane < lane_count; lane++)
        sum += block->scale[lane] * block->scale[lane];
    return sum * coded_dim * coded_dim / (6.2832F * (float) (dim * lane_count));
}

static inline size_t
vdb_code_size(int dim)
{
    return sizeof(VdbCode) + vdb_code_words(dim) * sizeof(uint32_t);
}

static inline size_t
vdb_code_block_size(int dim)
{
    return VDB_LANES * vdb_code_size(dim);
}

#endif
