/*
 * resize.h
 *    Arrays that may grow past palloc's limit, and arrays for vector instructions.
 */
#ifndef VDB_RESIZE_H
#define VDB_RESIZE_H

/* The array may be NULL. */
static inline void *
vdb_resize(void *array, size_t count, size_t size)
{
    return array ? repalloc_huge(array, count * size)
                 : palloc_extended(count * size, MCXT_ALLOC_HUGE);
}

/* A load that straddles two lines of the cache counts as two. */
#define VDB_CACHE_LINE 64

/* The first line of memory that has VDB_CACHE_LINE bytes to spare. */
static inline void *
vdb_align(void *memory)
{
    return (char *) memory + (-(uintptr_t) memory & (VDB_CACHE_LINE - 1));
}

/* Zeroed. It cannot be freed but with its context. */
static inline float *
vdb_point_alloc(int dim)
{
    return vdb_align(palloc0(dim * sizeof(float) + VDB_CACHE_LINE));
}

#endif
