/*
 * sorter.h
 *    Sorting items of one size by key, within a memory limit.
 */
#ifndef VDB_SORTER_H
#define VDB_SORTER_H

#include "utils/tuplesort.h"

typedef struct VdbSorter VdbSorter;

/* `coordinate` is as for tuplesort: NULL, a worker's or the leader's. */
extern VdbSorter *vdb_sorter_begin(size_t size, size_t memory, SortCoordinate coordinate);
extern void vdb_sorter_put(VdbSorter *sorter, uint64 key, const void *item);
extern void vdb_sorter_sort(VdbSorter *sorter);

/* The next item, which must exist. It is aligned to 4 bytes, and valid until the next call. */
extern const void *vdb_sorter_get(VdbSorter *sorter, uint64 *key);
extern void vdb_sorter_end(VdbSorter *sorter);

#endif
