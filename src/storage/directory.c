/*
 * directory.c
 *    Collecting, storing and loading lists of extents.
 */
#include "postgres.h"

#include "base/resize.h"
#include "storage/directory.h"
#include "storage/extent.h"

/* Entries are stored in items of this many, the last one padded. */
#define ITEM_EXTENTS 8

void
vdb_directory_add(VdbDirectory *directory, VdbExtent extent)
{
    if (directory->count == directory->capacity)
    {
        directory->capacity = Max(2 * directory->capacity, 64);
        directory->extents = vdb_resize(directory->extents, directory->capacity, sizeof(VdbExtent));
    }
    directory->extents[directory->count++] = extent;
}

static void
add_stored(VdbDirectory *directory, const VdbView *view, const VdbExtent *extents, uint32 count)
{
    for (uint32 i = 0; i < count; i++)
    {
        if (extents[i].number >= view->manifest.extents ||
            (extents[i].kind != VDB_PAGE_ROWS && extents[i].kind != VDB_PAGE_BARE))
            vdb_damaged(view->reader.index, "A directory lists an impossible extent.");
        vdb_directory_add(directory, extents[i]);
    }
}

void
vdb_directory_add_run(VdbDirectory *directory, const VdbView *view, const VdbRun *run)
{
    VdbCursor cursor;

    if (run->id == view->manifest.log.id)
    {
        add_stored(directory, view, view->manifest.log_extents, run->extents);
        return;
    }
    vdb_cursor_begin(&cursor, &view->reader, VDB_PAGE_CODES);
    vdb_cursor_seek(&cursor, run->directory);
    for (uint32 i = 0; i < run->extents; i += ITEM_EXTENTS)
        add_stored(directory, view, vdb_cursor_read(&cursor, ITEM_EXTENTS * sizeof(VdbExtent)),
                   Min(run->extents - i, ITEM_EXTENTS));
    vdb_cursor_release(&cursor);
}

void
vdb_directory_add_all(VdbDirectory *directory, const VdbView *view)
{
    for (uint32 i = 0; i <= view->manifest.run_count; i++)
        vdb_directory_add_run(directory, view, vdb_manifest_part(&view->manifest, i));
}

void
vdb_directory_add_written(VdbDirectory *directory, const VdbView *view, uint64 owner)
{
    VdbMapEntry *map = vdb_map_read(view);

    for (uint32 i = 0; i < view->manifest.extents; i++)
        if (!vdb_map_retired(map[i]) && vdb_map_owner(map[i]) == owner &&
            vdb_map_kind(map[i]) != VDB_PAGE_CODES)
            vdb_directory_add(directory, (VdbExtent){i, vdb_map_kind(map[i])});
    pfree(map);
}

void
vdb_directory_write(const VdbDirectory *directory, VdbWriter *writer, VdbRun *run)
{
    run->extents = directory->count;
    for (uint32 i = 0; i < directory->count; i += ITEM_EXTENTS)
    {
        VdbExtent item[ITEM_EXTENTS] = {0};

        memcpy(item, directory->extents + i,
               Min(directory->count - i, ITEM_EXTENTS) * sizeof(VdbExtent));

        VdbAddress address = vdb_writer_put(writer, item, sizeof(item));

        if (i == 0)
            run->directory = address;
    }
}
