/*
 * extent.c
 *    Allocating and retiring extents.
 *
 * The map has an entry for each extent. The manifest counts them and, to spare most allocations a
 * search of the map, has lower bounds on the number and the transaction id of the retired ones.
 * All of that changes only under the relation extension lock. The file never shrinks.
 *
 * A retired extent is released once no snapshot can lead to it: its transaction id becomes
 * RELEASED_XID. Allocation takes only released extents.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"

#include "base/compat.h"
#include "storage/change.h"
#include "storage/extent.h"
#include "storage/horizon.h"

#define MAX_EXTENTS (MaxBlockNumber / VDB_GROUP_PAGES * VDB_MAP_ENTRIES)

#define RELEASED_XID FirstNormalFullTransactionId

typedef struct Space
{
    uint32 extents;
    uint32 first_retired;
    FullTransactionId oldest_retired; /* invalid if there are none */
} Space;

static VdbMapEntry *
map_entry(Buffer map, uint32 extent)
{
    return (VdbMapEntry *) (BufferGetPage(map) + VDB_PAGE_START) + extent % VDB_MAP_ENTRIES;
}

static Buffer
lock_map(Relation index, uint32 extent, int mode)
{
    return vdb_page_lock(index, vdb_map_block(extent), VDB_PAGE_MAP, mode);
}

/* Copies the entries from `first` to the end of its map page, and returns how many there are. */
static uint32
copy_entries(Relation index, uint32 first, uint32 extents, VdbMapEntry *entries)
{
    uint32 count = Min(extents - first, VDB_MAP_ENTRIES - first % VDB_MAP_ENTRIES);
    Buffer map = lock_map(index, first, BUFFER_LOCK_SHARE);

    memcpy(entries, map_entry(map, first), count * sizeof(VdbMapEntry));
    UnlockReleaseBuffer(map);
    return count;
}

VdbMapEntry *
vdb_map_read(const VdbView *view)
{
    uint32 extents = view->manifest.extents;
    VdbMapEntry *entries = palloc_extended(extents * sizeof(VdbMapEntry), MCXT_ALLOC_HUGE);

    for (uint32 done = 0; done < extents;)
        done += copy_entries(view->reader.index, done, extents, entries + done);
    return entries;
}

uint32
vdb_count_retired(const VdbView *view)
{
    VdbMapEntry *map = vdb_map_read(view);
    uint32 retired = 0;

    for (uint32 i = 0; i < view->manifest.extents; i++)
        retired += vdb_map_retired(map[i]);
    pfree(map);
    return retired;
}

static void
note_retired(Space *space, uint32 extent, FullTransactionId xid)
{
    bool first = !FullTransactionIdIsValid(space->oldest_retired);

    if (first || extent < space->first_retired)
        space->first_retired = extent;
    if (first || FullTransactionIdPrecedes(xid, space->oldest_retired))
        space->oldest_retired = xid;
}

static bool
is_released(FullTransactionId xid)
{
    return FullTransactionIdEquals(xid, RELEASED_XID);
}

/* Returns space->extents if nothing can be reused. Tightens the bounds either way. */
static uint32
find_reusable(Relation index, Space *space)
{
    Space seen = {.extents = space->extents};
    VdbMapEntry entries[VDB_MAP_ENTRIES];

    if (!is_released(space->oldest_retired))
        return space->extents;

    for (uint32 extent = space->first_retired; extent < space->extents;)
    {
        uint32 count = copy_entries(index, extent, space->extents, entries);

        for (uint32 i = 0; i < count; i++, extent++)
        {
            if (!vdb_map_retired(entries[i]))
                continue;
            note_retired(&seen, extent, FullTransactionIdFromU64(entries[i]));
            if (is_released(FullTransactionIdFromU64(entries[i])))
            {
                space->first_retired = seen.first_retired;
                return extent;
            }
        }
    }
    *space = seen;
    return space->extents;
}

/* Takes the disk space now, so that a full disk fails the writer and not a later checkpoint. */
static void
extend_file(Relation index, BlockNumber blocks)
{
    BlockNumber end = RelationGetNumberOfBlocks(index);

    if (end < blocks)
        vdb_zero_extend(index, end, (int) (blocks - end));
}

static Space
lock_space(Relation index)
{
    Buffer meta;

    LockRelationForExtension(index, ExclusiveLock);

    const VdbManifest *manifest = vdb_manifest_lock(index, BUFFER_LOCK_SHARE, &meta);
    Space space = {manifest->extents, manifest->first_retired, manifest->oldest_retired};

    UnlockReleaseBuffer(meta);
    return space;
}

/* Sets entries of one map page, along with the manifest's summary. Returns the epoch. */
static uint64
store_entries(Relation index, const Space *space, const uint32 *extents, uint32 count,
              VdbMapEntry entry)
{
    Buffer meta;
    VdbManifest *manifest = vdb_manifest_lock(index, BUFFER_LOCK_EXCLUSIVE, &meta);
    Buffer map = lock_map(index, extents[0], BUFFER_LOCK_EXCLUSIVE);
    uint64 epoch = manifest->epoch;
    VdbChange change;

    vdb_change_begin(&change, index);
    VDB_CHANGE_SET(&change, meta, manifest->extents, space->extents);
    VDB_CHANGE_SET(&change, meta, manifest->first_retired, space->first_retired);
    VDB_CHANGE_SET(&change, meta, manifest->oldest_retired.value, space->oldest_retired.value);
    for (uint32 i = 0; i < count; i++)
        VDB_CHANGE_SET(&change, map, *map_entry(map, extents[i]), entry);
    vdb_change_finish(&change);
    UnlockReleaseBuffer(map);
    UnlockReleaseBuffer(meta);
    return epoch;
}

/* Releases the retired extents that are older than the horizon. */
static void
release_extents(Relation index, Space *space)
{
    if (!FullTransactionIdIsValid(space->oldest_retired))
        return;

    FullTransactionId horizon = vdb_horizon_compute(index);
    VdbMapEntry entries[VDB_MAP_ENTRIES];
    uint32 released[VDB_MAP_ENTRIES];

    if (!FullTransactionIdPrecedes(space->oldest_retired, horizon))
        return;
    for (uint32 extent = space->first_retired; extent < space->extents;)
    {
        uint32 entry_count = copy_entries(index, extent, space->extents, entries);
        uint32 released_count = 0;
        uint64 newest_xid = 0;

        for (uint32 i = 0; i < entry_count; i++, extent++)
            if (entries[i] > RELEASED_XID.value && entries[i] < horizon.value)
            {
                released[released_count++] = extent;
                newest_xid = Max(newest_xid, entries[i]);
            }
        if (released_count == 0)
            continue;
        vdb_horizon_log_conflict(index, FullTransactionIdFromU64(newest_xid));
        note_retired(space, released[0], RELEASED_XID);
        store_entries(index, space, released, released_count, RELEASED_XID.value);
    }
}

void
vdb_extents_release(Relation index)
{
    Space space = lock_space(index);

    release_extents(index, &space);
    UnlockRelationForExtension(index, ExclusiveLock);
}

uint32
vdb_extent_allocate(Relation index, uint64 owner, VdbPageKind kind, uint64 *epoch)
{
    Space space = lock_space(index);
    uint32 extent = find_reusable(index, &space);

    /* Release as late as possible, so that standbys have the fewest snapshots to wait for. */
    if (extent == space.extents)
    {
        release_extents(index, &space);
        extent = find_reusable(index, &space);
    }
    if (extent >= MAX_EXTENTS)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("index \"%s\" cannot grow any larger", RelationGetRelationName(index)));

    /* Even an old extent may lie past the end, if a crash came before its pages were written. */
    extend_file(index, vdb_extent_block(extent) + VDB_EXTENT_PAGES);

    bool fresh = extent == space.extents;

    space.extents += fresh;
    if (fresh && extent % VDB_MAP_ENTRIES == 0)
    {
        PGAlignedBlock page;

        vdb_page_init(page.data, VDB_PAGE_MAP, 0);
        ((PageHeader) page.data)->pd_lower = VDB_PAGE_END;
        vdb_page_write(index, MAIN_FORKNUM, vdb_map_block(extent), page.data, NULL);
    }
    *epoch = store_entries(index, &space, &extent, 1, (uint64) kind << 56 | owner);
    UnlockRelationForExtension(index, ExclusiveLock);
    return extent;
}

void
vdb_extents_retire(Relation index, const uint32 *extents, uint32 count)
{
    /* A snapshot that could still lead to these extents holds the horizon at or before this. */
    FullTransactionId xid = ReadNextFullTransactionId();

    for (uint32 start = 0, end = 0; start < count; start = end)
    {
        while (end < count && vdb_map_block(extents[end]) == vdb_map_block(extents[start]))
            end++;

        Space space = lock_space(index);

        note_retired(&space, extents[start], xid);
        store_entries(index, &space, extents + start, end - start, xid.value);
        UnlockRelationForExtension(index, ExclusiveLock);
        CHECK_FOR_INTERRUPTS();
    }
}
