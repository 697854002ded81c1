/*
 * validate.h
 *    The rules that every vector type enforces.
 */
#ifndef VDB_VALIDATE_H
#define VDB_VALIDATE_H

#include "type/type.h"

extern void vdb_check_dim(VdbType type, int dim);

/* An "expected" of -1, the absent type modifier, accepts any dimensions. */
extern void vdb_check_expected_dims(int expected, int dim);

extern void vdb_check_same_dims(VdbType type, int a, int b);

/* Of the elements that a sparse vector has. */
extern void vdb_check_count(int64 count);

/* Of the element with this number, counting from 1. */
extern void vdb_check_finite(VdbType type, float x, int number);

/* They must be finite, also once they are rounded to the type. */
extern void vdb_check_elements(VdbType type, const float *x, int count);

/* The spare field of the binary form. */
extern void vdb_check_unused(int unused);

/* Raises the error for a number that the type cannot hold. */
extern void vdb_out_of_range(const VdbTypeInfo *type, const char *number);

#endif
