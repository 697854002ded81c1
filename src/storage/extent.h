/*
 * extent.h
 *    The allocator. An extent is owned by the run that wrote it, until a sweep retires it.
 */
#ifndef VDB_EXTENT_H
#define VDB_EXTENT_H

#include "storage/manifest.h"

#define VDB_MAP_ENTRIES ((VDB_PAGE_END - VDB_PAGE_START) / (int) sizeof(uint64))
#define VDB_GROUP_PAGES (1 + VDB_MAP_ENTRIES * VDB_EXTENT_PAGES)

/*
 * A map entry has the kind of the extent's pages in its top byte and its owner's id below. A
 * retired extent has no kind, and the transaction id that must be past before it is used again.
 */
typedef uint64 VdbMapEntry;

static inline VdbPageKind
vdb_map_kind(VdbMapEntry entry)
{
    return (VdbPageKind) (entry >> 56);
}

static inline bool
vdb_map_retired(VdbMapEntry entry)
{
    return entry >> 56 == 0;
}

static inline uint64
vdb_map_owner(VdbMapEntry entry)
{
    return entry << 8 >> 8;
}

static inline BlockNumber
vdb_map_block(uint32 extent)
{
    return 1 + extent / VDB_MAP_ENTRIES * VDB_GROUP_PAGES;
}

static inline BlockNumber
vdb_extent_block(uint32 extent)
{
    return vdb_map_block(extent) + 1 + extent % VDB_MAP_ENTRIES * VDB_EXTENT_PAGES;
}

static inline uint32
vdb_extent_of(BlockNumber block)
{
    return (block - 2) / VDB_GROUP_PAGES * VDB_MAP_ENTRIES +
           (block - 2) % VDB_GROUP_PAGES / VDB_EXTENT_PAGES;
}

/*
 * The owner is the log or a run that the caller has locked. It must write every page, stamped
 * with *epoch, before it lets a manifest lead there.
 */
extern uint32 vdb_extent_allocate(Relation index, uint64 owner, VdbPageKind kind, uint64 *epoch);

/* Only the sweep calls this, with the extents in rising order. */
extern void vdb_extents_retire(Relation index, const uint32 *extents, uint32 count);

/*
 * Lets allocations reuse the retired extents that no snapshot can lead to. They do this themselves,
 * but a transaction in any database holds back a writer's own snapshot. VACUUM's does not count.
 */
extern void vdb_extents_release(Relation index);

/* A palloc'd copy of the entries of the view's extents. */
extern VdbMapEntry *vdb_map_read(const VdbView *view);

extern uint32 vdb_count_retired(const VdbView *view);

#endif
