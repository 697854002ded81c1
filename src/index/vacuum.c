/*
 * vacuum.c
 *    VACUUM marks rows dead where they lie. Merges take them out later.
 *
 * When it returns, the table will reuse the dead rows' slots, so no run may ever again have them
 * unmarked. A merge that copies rows could bring them back. Neither waits for the other:
 *
 * - If the merge publishes first, VACUUM sees manifest.merges change and visits the new extents.
 * - If VACUUM finishes first, the merge sees manifest.vacuums change and carries the marks over.
 *
 * Each looks and acts under one lock of the metapage, so one of the two always holds.
 */
#include "postgres.h"

#include "commands/vacuum.h"
#include "utils/hsearch.h"

#include "base/compat.h"
#include "base/waitpoint.h"
#include "index/am.h"
#include "index/notice.h"
#include "storage/directory.h"
#include "storage/extent.h"
#include "storage/locks.h"
#include "storage/sweep.h"

typedef struct Visited
{
    uint32 extent;
    uint32 dead;
} Visited;

typedef struct Pass
{
    IndexBulkDeleteCallback is_dead;
    void *state;
    uint64 killed;
    VdbView view;
    HTAB *visited; /* no extent is reused while we share VDB_LOCK_SWEEP */
    VdbBatch *batch;
} Pass;

/* Returns how many of the extent's rows are dead now. */
static uint32
vacuum_extent(Pass *pass, VdbExtent extent)
{
    VdbBatch *batch = pass->batch;
    int earlier = 0, killed = 0;

    vdb_vacuum_delay_point();
    vdb_batch_read_ids(batch, &pass->view, extent);
    for (int i = 0; i < batch->count; i++)
    {
        VdbRow *row = vdb_batch_row(batch, i);

        /* CREATE INDEX CONCURRENTLY inserts whatever we do not ask about. */
        if (row->flags & VDB_ROW_DEAD)
            earlier++;
        else if (pass->is_dead(&row->tid, pass->state))
            batch->addresses[killed++] = batch->addresses[i];
    }
    vdb_rows_mark_dead(&pass->view.reader, extent.kind, batch->addresses, killed);
    pass->killed += killed;
    return earlier + killed;
}

static uint64
vacuum_run(Pass *pass, const VdbRun *run)
{
    VdbDirectory directory = {0};
    uint64 dead = 0;

    vdb_directory_add_run(&directory, &pass->view, run);
    for (uint32 i = 0; i < directory.count; i++)
    {
        bool found;
        Visited *visited =
            hash_search(pass->visited, &directory.extents[i].number, HASH_ENTER, &found);

        if (!found)
            visited->dead = vacuum_extent(pass, directory.extents[i]);
        dead += visited->dead;
    }
    if (directory.extents != NULL)
        pfree(directory.extents);
    return dead;
}

/* Stores the counts of the view's runs, unless a merge has been published since the view. */
static bool
finish_pass(const Pass *pass, const uint64 *dead)
{
    const VdbManifest *seen = &pass->view.manifest;
    VdbEdit edit;
    VdbManifest *manifest = vdb_edit_begin(&edit, pass->view.reader.index);
    bool current = manifest->merges == seen->merges;

    if (current)
    {
        for (uint32 i = 0; i <= seen->run_count; i++)
            vdb_manifest_find(manifest, vdb_manifest_part(seen, i)->id)->dead = dead[i];
        manifest->vacuums++;
        manifest->totals.deleted += pass->killed;
    }
    vdb_edit_end(&edit);
    return current;
}

IndexBulkDeleteResult *
vdb_ambulkdelete(IndexVacuumInfo *info, IndexBulkDeleteResult *result,
                 IndexBulkDeleteCallback is_dead, void *state)
{
    HASHCTL visited = {
        .keysize = sizeof(uint32), .entrysize = sizeof(Visited), .hcxt = CurrentMemoryContext};
    Pass pass = {
        .is_dead = is_dead,
        .state = state,
        .visited = hash_create("vdb vacuum", 256, &visited, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT),
        .batch = vdb_batch_create(),
    };
    uint64 dead[VDB_MAX_RUNS + 1];

    vdb_lock(info->index, VDB_LOCK_SWEEP, ShareLock);
    do
    {
        vdb_view_read(&pass.view, info->index);
        pass.view.reader.strategy = info->strategy;
        for (uint32 i = 0; i <= pass.view.manifest.run_count; i++)
            dead[i] = vacuum_run(&pass, vdb_manifest_part(&pass.view.manifest, i));
        vdb_wait_point(VDB_WAIT_VACUUMED);
    } while (!finish_pass(&pass, dead));
    vdb_unlock(info->index, VDB_LOCK_SWEEP, ShareLock);

    hash_destroy(pass.visited);
    vdb_batch_free(pass.batch);
    if (result == NULL)
        result = palloc0(sizeof(IndexBulkDeleteResult));
    result->tuples_removed += (double) pass.killed;
    return result;
}

IndexBulkDeleteResult *
vdb_amvacuumcleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *result)
{
    VdbView view;

    if (info->analyze_only)
        return result;
    if (result == NULL)
        result = palloc0(sizeof(IndexBulkDeleteResult));

    /* Merges could not sweep while we were at work. */
    vdb_sweep(info->index);
    vdb_extents_release(info->index);
    vdb_view_read(&view, info->index);
    if (result->tuples_removed > 0)
        vdb_notice_now(info->index, VDB_MESSAGE_DELETE);

    result->num_pages = RelationGetNumberOfBlocks(info->index);
    result->pages_deleted = vdb_count_retired(&view) * VDB_EXTENT_PAGES;
    result->num_index_tuples = 0;
    for (uint32 i = 0; i <= view.manifest.run_count; i++)
    {
        const VdbRun *run = vdb_manifest_part(&view.manifest, i);

        result->num_index_tuples += (double) (run->rows - run->dead);
    }
    return result;
}
