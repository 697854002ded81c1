/*
 * load.c
 *    Bringing an index into memory ahead of its searches.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "engine/cache.h"
#include "engine/mapping.h"
#include "index/load.h"
#include "storage/directory.h"
#include "storage/extent.h"

static void
cache_shards(const VdbView *view, const VdbRun *run)
{
    VdbShards shards;

    vdb_shards_read(&shards, view, run);
    for (int i = 0; i < (int) run->shards; i++)
    {
        if (shards.each[i].rows > 0 && !vdb_mapping_load(&shards, i))
            ereport(
                ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
                errmsg("could not load index \"%s\"", RelationGetRelationName(view->reader.index)),
                errdetail("There is no room for its files in the cache."),
                errhint("Raise vdb.cache_size, free disk space, or release other indexes."));
    }
}

static void
prewarm(Relation index, uint32 extent)
{
    CHECK_FOR_INTERRUPTS();
    for (int page = 0; page < VDB_EXTENT_PAGES; page++)
        ReleaseBuffer(ReadBuffer(index, vdb_extent_block(extent) + page));
}

/* Searches need the codes most, so rows get only the room that those leave. */
static void
prewarm_pages(const VdbView *view)
{
    Relation index = view->reader.index;
    const VdbMapEntry *map = vdb_map_read(view);
    int room = NBuffers / VDB_EXTENT_PAGES;
    VdbDirectory codes = {0}, rows = {0};

    /* The file may end before the newest extents, on a standby or after a crash. */
    BlockNumber end = RelationGetNumberOfBlocks(index);

    for (uint32 i = 0; i < view->manifest.extents && (int) codes.count < room &&
                       vdb_extent_block(i) + VDB_EXTENT_PAGES <= end;
         i++)
    {
        const VdbRun *run = vdb_manifest_find(&view->manifest, vdb_map_owner(map[i]));

        if (vdb_map_kind(map[i]) == VDB_PAGE_CODES && run != NULL && run->shards == 0)
            vdb_directory_add(&codes, (VdbExtent){i, VDB_PAGE_CODES});
    }
    vdb_directory_add_all(&rows, view);
    for (uint32 i = 0; i < Min(rows.count, room - codes.count); i++)
        prewarm(index, rows.extents[i].number);
    for (uint32 i = 0; i < codes.count; i++)
        prewarm(index, codes.extents[i].number);
}

void
vdb_index_load(Relation table, Relation index)
{
    VdbView view;

    vdb_view_read(&view, index);
    for (uint32 i = 0; i < view.manifest.run_count; i++)
        if (view.manifest.runs[i].shards > 0)
            cache_shards(&view, &view.manifest.runs[i]);
    prewarm_pages(&view);
}

void
vdb_index_release(Relation table, Relation index)
{
    vdb_cache_remove(index);
    vdb_mappings_tidy();
}
