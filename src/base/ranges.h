/*
 * ranges.h
 *    Sets of 64-bit keys, as ranges.
 */
#ifndef VDB_RANGES_H
#define VDB_RANGES_H

typedef struct VdbRange
{
    uint64 low;
    uint64 high; /* included */
} VdbRange;

typedef struct VdbRanges
{
    VdbRange *each;
    size_t count;
    size_t capacity;
} VdbRanges;

extern void vdb_ranges_add(VdbRanges *ranges, uint64 low, uint64 high);

/* Makes them rising and disjoint, as the functions below need. */
extern void vdb_ranges_normalize(VdbRanges *ranges);

extern VdbRanges vdb_ranges_intersect(const VdbRanges *a, const VdbRanges *b);

static inline bool
vdb_ranges_contain(const VdbRanges *ranges, uint64 key)
{
    const VdbRange *range = ranges->each;

    for (size_t count = ranges->count; count > 1; count -= count / 2)
        range += range[count / 2].low <= key ? count / 2 : 0;
    return ranges->count > 0 && range->low <= key && key <= range->high;
}

#endif
