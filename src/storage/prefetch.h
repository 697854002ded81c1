/*
 * prefetch.h
 *    Having the disk and the CPU fetch items a little before a cursor gets to them.
 *
 * Nothing is pinned or checked, so this can be wrong at no cost but time.
 */
#ifndef VDB_PREFETCH_H
#define VDB_PREFETCH_H

#include "storage/stream.h"

typedef struct VdbPrefetch
{
    Relation index;
    VdbPageKind kind;
    size_t size; /* of every item */

    /* The sequences of items that are still to begin. */
    const VdbAddress *starts;
    const uint32 *lengths; /* NULL if each has one item */
    int count;

    /* The sequence in hand. */
    uint32 left;
    BlockNumber block;
    int offset;
    const char *page; /* NULL if we cannot guess where it is */
} VdbPrefetch;

/* Takes a lead over a cursor that is about to read these sequences of items, in this order. */
extern void vdb_prefetch_begin(VdbPrefetch *prefetch, const VdbCursor *cursor, size_t size,
                               const VdbAddress *starts, const uint32 *lengths, int count);

/* Call this for each item read, to keep the lead. */
extern void vdb_prefetch_item(VdbPrefetch *prefetch);

#endif
