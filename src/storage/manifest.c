/*
 * manifest.c
 *    Reading and changing the metapage.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/timestamp.h"

#include "kernel/quant.h"
#include "storage/change.h"
#include "storage/locks.h"
#include "storage/manifest.h"
#include "storage/ring.h"

static VdbManifest *
manifest_of(char *page)
{
    return (VdbManifest *) (page + VDB_PAGE_START);
}

void
vdb_manifest_create(Relation index, ForkNumber fork, VdbType type, int dim, VdbMetric metric,
                    int columns)
{
    PGAlignedBlock page;
    VdbManifest *manifest = manifest_of(page.data);

    vdb_page_init(page.data, VDB_PAGE_META, 0);
    ((PageHeader) page.data)->pd_lower += sizeof(VdbManifest);
    manifest->version = VDB_FORMAT_VERSION;
    manifest->dim = dim;
    manifest->type = type;
    manifest->metric = metric;
    manifest->columns = columns;
    manifest->epoch = manifest->log.id = VDB_FIRST_RUN_ID;
    manifest->log.format = VDB_FORMAT_VERSION;
    manifest->totals.since = GetCurrentTimestamp();
    vdb_page_write(index, fork, P_NEW, page.data, NULL);
}

VdbManifest *
vdb_manifest_lock(Relation index, int mode, Buffer *buffer)
{
    *buffer = vdb_page_lock(index, VDB_META_BLOCK, VDB_PAGE_META, mode);

    VdbManifest *manifest = manifest_of(BufferGetPage(*buffer));

    if (manifest->version != VDB_FORMAT_VERSION)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("index \"%s\" has format version %u, but this vdb reads version %d",
                       RelationGetRelationName(index), manifest->version, VDB_FORMAT_VERSION),
                errhint("Upgrade vdb, or rebuild the index with REINDEX."));
    if (manifest->type >= VDB_TYPES ||
        manifest->dim - 1 >= (uint32) vdb_types[manifest->type].max_dim ||
        manifest->metric > VDB_METRIC_L1 || manifest->columns > VDB_MAX_COLUMNS ||
        manifest->run_count > VDB_MAX_RUNS || manifest->log.extents > VDB_LOG_EXTENTS)
        vdb_damaged(index, "The manifest has impossible values.");
    return manifest;
}

void
vdb_manifest_read(Relation index, VdbManifest *manifest)
{
    Buffer buffer;

    *manifest = *vdb_manifest_lock(index, BUFFER_LOCK_SHARE, &buffer);
    UnlockReleaseBuffer(buffer);
}

VdbManifest *
vdb_edit_begin(VdbEdit *edit, Relation index)
{
    edit->index = index;
    edit->manifest = *vdb_manifest_lock(index, BUFFER_LOCK_EXCLUSIVE, &edit->buffer);
    return &edit->manifest;
}

void
vdb_edit_end(VdbEdit *edit)
{
    const uint64 *old = (const uint64 *) manifest_of(BufferGetPage(edit->buffer));
    const uint64 *new = (const uint64 *) &edit->manifest;
    const size_t words = sizeof(VdbManifest) / sizeof(uint64);
    VdbChange change;

    vdb_change_begin(&change, edit->index);
    for (size_t end = 0; end < words; end++)
    {
        size_t start = end;

        while (end < words && old[end] != new[end])
            end++;
        if (end > start)
            vdb_change_put(&change, edit->buffer, old + start, new + start,
                           (end - start) * sizeof(uint64));
    }
    vdb_change_finish(&change);
    UnlockReleaseBuffer(edit->buffer);
}

size_t
vdb_view_size(const VdbManifest *manifest)
{
    return offsetof(VdbManifest, runs) + manifest->run_count * sizeof(VdbRun);
}

void
vdb_view_open(VdbView *view, Relation index)
{
    view->reader = (VdbReader){index, view->manifest.epoch, RecoveryInProgress(), NULL};
    view->type = view->manifest.type;
    view->dim = view->type == VDB_SPARSEVEC || view->manifest.dim > VDB_MAX_DIM
                    ? 0
                    : vdb_padded_dim((int) view->manifest.dim);
    view->metric = view->manifest.metric;
}

void
vdb_view_read(VdbView *view, Relation index)
{
    Buffer buffer;
    const VdbManifest *manifest = vdb_manifest_lock(index, BUFFER_LOCK_SHARE, &buffer);

    memcpy(&view->manifest, manifest, vdb_view_size(manifest));
    UnlockReleaseBuffer(buffer);
    vdb_view_open(view, index);
}

void
vdb_view_read_bulk(VdbView *view, Relation index)
{
    vdb_view_read(view, index);
    view->reader.strategy = vdb_ring_get();
}

uint64
vdb_manifest_begin_run(Relation index)
{
    VdbEdit edit;
    uint64 id = ++vdb_edit_begin(&edit, index)->epoch;

    vdb_edit_end(&edit);
    vdb_lock(index, id, ExclusiveLock);
    return id;
}

VdbRun *
vdb_manifest_find(const VdbManifest *manifest, uint64 id)
{
    for (uint32 i = 0; i <= manifest->run_count; i++)
        if (vdb_manifest_part(manifest, i)->id == id)
            return (VdbRun *) vdb_manifest_part(manifest, i);
    return NULL;
}

VdbTask *
vdb_manifest_task(const VdbManifest *manifest, uint64 id)
{
    for (int i = 0; i < VDB_MAX_TASKS; i++)
        if (manifest->tasks[i].id == id)
            return (VdbTask *) &manifest->tasks[i];
    return NULL;
}

void
vdb_manifest_add(VdbManifest *manifest, const VdbRun *run)
{
    uint32 i = manifest->run_count++;

    if (i >= VDB_MAX_RUNS)
        elog(ERROR, "too many runs");
    for (; i > 0 && manifest->runs[i - 1].rows < run->rows; i--)
        manifest->runs[i] = manifest->runs[i - 1];
    manifest->runs[i] = *run;
}
