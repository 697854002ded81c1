/*
 * floats.h
 *    Bulk operations on arrays of floats. The arrays of one call must not overlap.
 */
#ifndef VDB_FLOATS_H
#define VDB_FLOATS_H

/* Whether every magnitude is, which NaN's is not. */
extern bool vdb_floats_are_below(const float *x, float limit, int n);

extern int vdb_floats_count_nonzero(const float *x, int n);

/* x += sign * y. Returns whether the sums are below the limit. */
extern bool vdb_floats_add(float *x, float sign, const float *y, float limit, int n);

/* Returns false if a product is at most `tiny`, though neither factor is zero. */
extern bool vdb_floats_multiply(float *product, const float *x, const float *y, float tiny, int n);

extern void vdb_floats_scale(float *scaled, const float *x, double factor, int n);
extern void vdb_floats_accumulate(double *sums, const float *x, int n);
extern void vdb_floats_from_doubles(float *x, const double *source, int n);
extern void vdb_floats_from_integers(float *x, const int32 *source, int n);

/* One bit an element, set if it is positive, in the order of a bit string. */
extern void vdb_floats_to_bits(uint8 *bits, const float *x, int n);

/* Converts to or from network byte order. Neither array need be aligned. */
extern void vdb_floats_swap_bytes(void *target, const void *source, int n);
extern void vdb_halves_swap_bytes(void *target, const void *source, int n);

/* Lexicographic order: -1, 0 or 1. */
extern int vdb_floats_compare(const float *x, const float *y, int n);

#endif
