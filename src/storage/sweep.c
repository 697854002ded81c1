/*
 * sweep.c
 *    Finding the extents that nothing leads to.
 */
#include "postgres.h"

#include "storage/directory.h"
#include "storage/extent.h"
#include "storage/locks.h"
#include "storage/sweep.h"

/* No run is published while we sweep, so one that is not listed, begun later or locked is gone. */
static bool
is_gone(const VdbView *view, uint64 id)
{
    if (id > view->manifest.epoch || vdb_manifest_find(&view->manifest, id) != NULL ||
        !vdb_try_lock(view->reader.index, id, ShareLock))
        return false;
    vdb_unlock(view->reader.index, id, ShareLock);
    return true;
}

void
vdb_sweep(Relation index)
{
    VdbView view;
    VdbDirectory used = {0};

    if (!vdb_try_lock(index, VDB_LOCK_SWEEP, ExclusiveLock))
        return;
    vdb_view_read(&view, index);

    VdbMapEntry *map = vdb_map_read(&view);
    uint32 *unused = palloc_extended(view.manifest.extents * sizeof(uint32), MCXT_ALLOC_HUGE);
    uint32 count = 0;

    /* Hide the extents that later runs took over from their owners. */
    vdb_directory_add_all(&used, &view);
    for (uint32 i = 0; i < used.count; i++)
        map[used.extents[i].number] = 0;

    for (uint32 i = 0; i < view.manifest.extents; i++)
        if (!vdb_map_retired(map[i]) && is_gone(&view, vdb_map_owner(map[i])))
            unused[count++] = i;
    vdb_extents_retire(index, unused, count);
    vdb_unlock(index, VDB_LOCK_SWEEP, ExclusiveLock);

    pfree(map);
    pfree(unused);
    if (used.extents != NULL)
        pfree(used.extents);
}
