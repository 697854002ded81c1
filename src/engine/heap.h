/*
 * heap.h
 *    A binary heap with the least key on top. PostgreSQL's calls a comparator through a pointer and
 *    cannot grow.
 */
#ifndef VDB_HEAP_H
#define VDB_HEAP_H

#include "base/resize.h"

typedef struct VdbEntry
{
    double key;
    double extra; /* the rest is the user's */
    uint64 value;
    uint32 count;
    float spread; /* of a leaf: the mean squared distance from its centroid to its rows */
} VdbEntry;

typedef struct VdbHeap
{
    VdbEntry *entries;
    size_t count;
    size_t capacity;
} VdbHeap;

/* Adds an entry to `count` others, in an array that has room for it. */
static inline void
vdb_entries_push(VdbEntry *entries, size_t count, VdbEntry entry)
{
    size_t i = count;

    for (; i > 0 && entries[(i - 1) / 2].key > entry.key; i = (i - 1) / 2)
        entries[i] = entries[(i - 1) / 2];
    entries[i] = entry;
}

static inline void
vdb_entries_replace_top(VdbEntry *entries, size_t count, VdbEntry entry)
{
    size_t i = 0;

    for (size_t child = 1; child < count; i = child, child = 2 * i + 1)
    {
        child += child + 1 < count && entries[child + 1].key < entries[child].key;
        if (entries[child].key >= entry.key)
            break;
        entries[i] = entries[child];
    }
    entries[i] = entry;
}

static inline void
vdb_heap_push(VdbHeap *heap, VdbEntry entry)
{
    if (unlikely(heap->count == heap->capacity))
    {
        heap->capacity = Max(2 * heap->capacity, 32);
        heap->entries = vdb_resize(heap->entries, heap->capacity, sizeof(VdbEntry));
    }
    vdb_entries_push(heap->entries, heap->count++, entry);
}

static inline VdbEntry
vdb_heap_pop(VdbHeap *heap)
{
    VdbEntry top = heap->entries[0];

    heap->count--;
    vdb_entries_replace_top(heap->entries, heap->count, heap->entries[heap->count]);
    return top;
}

static inline bool
vdb_heap_has_at_most(const VdbHeap *heap, double limit)
{
    return heap->count > 0 && heap->entries[0].key <= limit;
}

#endif
