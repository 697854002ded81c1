/*
 * keytree.h
 *    A tree among a run's codes that leads from keys to addresses. It is written once, in order.
 */
#ifndef VDB_KEYTREE_H
#define VDB_KEYTREE_H

#include "base/ranges.h"
#include "storage/stream.h"

/* Two nodes fill a page. */
#define VDB_KEYTREE_FANOUT 250
#define VDB_KEYTREE_LEVELS 6

typedef struct VdbKeyNode
{
    uint32 level; /* 0 in a leaf */
    uint32 count;
    uint64 keys[VDB_KEYTREE_FANOUT]; /* above the leaves, each is the least of its child's */
    VdbAddress addresses[VDB_KEYTREE_FANOUT];
} VdbKeyNode;

/* Set the writer, and zero the rest. */
typedef struct VdbKeyTreeWriter
{
    VdbWriter *writer;
    VdbKeyNode nodes[VDB_KEYTREE_LEVELS];
} VdbKeyTreeWriter;

/* A leaf is written as soon as it is full, after the items that its entries lead to. */
extern void vdb_keytree_add(VdbKeyTreeWriter *tree, uint64 key, VdbAddress address);

/* Returns the root, or VDB_NO_ADDRESS if there were no entries. */
extern VdbAddress vdb_keytree_finish(VdbKeyTreeWriter *tree);

/* Is given adjacent entries of one leaf, while its page is held. */
typedef void (*VdbKeyVisitor)(void *state, const uint64 *keys, const VdbAddress *addresses,
                              int count);

/*
 * Visits, once each, the entries whose keys are in the ranges. If `spans`, an entry stands for all
 * keys from its own up to and including the next entry's.
 */
extern void vdb_keytree_search(const VdbReader *reader, VdbAddress root, const VdbRanges *ranges,
                               bool spans, VdbKeyVisitor visit, void *state);

#endif
