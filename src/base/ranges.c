/*
 * ranges.c
 *    Sorting, joining and intersecting ranges.
 */
#include "postgres.h"

#include "base/ranges.h"
#include "base/resize.h"

#define DIGITS 256

void
vdb_ranges_add(VdbRanges *ranges, uint64 low, uint64 high)
{
    if (unlikely(ranges->count == ranges->capacity))
    {
        ranges->capacity = Max(2 * ranges->capacity, 16);
        ranges->each = vdb_resize(ranges->each, ranges->capacity, sizeof(VdbRange));
    }
    ranges->each[ranges->count] = (VdbRange){low, high};
    ranges->count += low <= high;
}

/* A search may sort a great many row ids, which differ in only a few bytes. */
static void
radix_sort(VdbRanges *ranges, uint64 differing)
{
    VdbRange *other = vdb_resize(NULL, ranges->capacity, sizeof(VdbRange));

    for (int shift = 0; shift < 64; shift += 8)
    {
        size_t places[DIGITS + 1] = {0};
        VdbRange *from = ranges->each;

        if ((differing >> shift) % DIGITS == 0)
            continue;
        for (size_t i = 0; i < ranges->count; i++)
            places[(from[i].low >> shift) % DIGITS + 1]++;
        for (int digit = 0; digit < DIGITS; digit++)
            places[digit + 1] += places[digit];
        for (size_t i = 0; i < ranges->count; i++)
            other[places[(from[i].low >> shift) % DIGITS]++] = from[i];
        ranges->each = other;
        other = from;
    }
    pfree(other);
}

void
vdb_ranges_normalize(VdbRanges *ranges)
{
    uint64 differing = 0;
    bool sorted = true;
    size_t kept = Min(ranges->count, 1);

    for (size_t i = 1; i < ranges->count; i++)
    {
        differing |= ranges->each[i].low ^ ranges->each[0].low;
        sorted &= ranges->each[i].low >= ranges->each[i - 1].low;
    }
    if (!sorted)
        radix_sort(ranges, differing);

    for (size_t i = 1; i < ranges->count; i++)
    {
        VdbRange *last = &ranges->each[kept - 1];

        if (ranges->each[i].low > last->high)
            ranges->each[kept++] = ranges->each[i];
        else
            last->high = Max(last->high, ranges->each[i].high);
    }
    ranges->count = kept;
}

VdbRanges
vdb_ranges_intersect(const VdbRanges *a, const VdbRanges *b)
{
    VdbRanges both = {0};

    for (size_t i = 0, j = 0; i < a->count && j < b->count;)
    {
        VdbRange x = a->each[i], y = b->each[j];

        vdb_ranges_add(&both, Max(x.low, y.low), Min(x.high, y.high));
        i += x.high <= y.high;
        j += y.high <= x.high;
    }
    return both;
}
