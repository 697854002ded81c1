/*
 * packed.h
 *    Kernels on data that is narrower than floats: 16-bit floats, bits and pages.
 */
#ifndef VDB_PACKED_H
#define VDB_PACKED_H

#include <stddef.h>
#include <stdint.h>

/* IEEE 754's binary16. */
typedef uint16_t VdbHalf;

#define VDB_HALF_SIGN 0x8000
#define VDB_HALF_INFINITY 0x7C00

/* The least magnitude that rounds to that. */
#define VDB_HALF_OVERFLOW 65520.0F

/* A checksum is the sum of those of its parts, if their seeds rise by this for each word. */
#define VDB_CHECKSUM_STEP 0x9E3779B9U

typedef struct VdbPackedKernels
{
    uint32_t needs; /* CPU features */

    void (*widen)(const VdbHalf *halves, float *x, int count);

    /* Rounds to the nearest, and to infinity on overflow. */
    void (*narrow)(const float *x, VdbHalf *halves, int count);

    double (*hamming)(const uint8_t *a, const uint8_t *b, size_t bytes);

    /* 1 if they have no bit in common, as when both are zero. */
    double (*jaccard)(const uint8_t *a, const uint8_t *b, size_t bytes);

    /* Changes whenever one word does, and by all odds when several do. Part of the format. */
    uint32_t (*checksum)(const uint32_t *words, int count, uint32_t seed);
} VdbPackedKernels;

/* The fastest kernels that this CPU runs. */
extern const VdbPackedKernels *vdb_packed;

extern const VdbPackedKernels *vdb_packed_select(uint32_t features);

#endif
