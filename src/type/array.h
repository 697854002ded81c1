/*
 * array.h
 *    SQL arrays as the elements of a vector.
 */
#ifndef VDB_ARRAY_H
#define VDB_ARRAY_H

#include "utils/array.h"

#include "type/type.h"

/* ARR_DATA_PTR, which does not compile cleanly under -Wsign-compare. */
static inline void *
vdb_array_data(ArrayType *array)
{
    return (char *) array +
           (ARR_HASNULL(array) ? (Size) array->dataoffset : ARR_OVERHEAD_NONULLS(ARR_NDIM(array)));
}

/* Raises an error unless the array is flat and has no nulls. */
extern int vdb_array_length(ArrayType *array);

/* Its vdb_array_length elements, in place or palloc'd. `type` is for errors. */
extern const float *vdb_array_floats(VdbType type, ArrayType *array, int length);

/* A flat array of real or double precision, filled with zeros. */
extern ArrayType *vdb_array_new(Oid element_type, int length);

#endif
