/*
 * share.c
 *    Laying out and updating a parallel search's shared memory.
 */
#include "postgres.h"

#include <math.h>

#include "engine/share.h"
#include "storage/extent.h"

size_t
vdb_share_size(uint64 k)
{
    return MAXALIGN(sizeof(VdbShare) + k * sizeof(VdbEntry));
}

void
vdb_share_init(VdbShare *share, uint64 k)
{
    SpinLockInit(&share->mutex);
    share->capacity = k;
    share->count = 0;
    share->kth = INFINITY;
    pg_atomic_init_u32(&share->groups, 0);
}

void
vdb_share_offer(VdbShare *share, uint64 k, double high)
{
    VdbEntry negated = {.key = -high};

    if (k > share->capacity || high >= share->kth)
        return;
    SpinLockAcquire(&share->mutex);
    if (share->count < k)
        vdb_entries_push(share->nearest, share->count++, negated);
    else if (negated.key > share->nearest[0].key)
        vdb_entries_replace_top(share->nearest, share->count, negated);
    if (share->count == k)
        share->kth = -share->nearest[0].key;
    SpinLockRelease(&share->mutex);
}

static VdbSharedSource
measure(const VdbView *view, bool exact)
{
    uint32 row_size = vdb_fixed_size(view), rows_per_page = BLCKSZ / row_size + 1;
    uint64 slots = (uint64) vdb_extent_block(view->manifest.extents) * rows_per_page;

    return (VdbSharedSource){view->manifest.run_count + 1, row_size, rows_per_page,
                             vdb_view_size(&view->manifest), exact ? 0 : slots / 64 + 1};
}

static char *
manifest_of(const VdbSharedSource *shared)
{
    return (char *) vdb_shared_run(shared, shared->runs);
}

static pg_atomic_uint64 *
words_of(const VdbSharedSource *shared)
{
    return (pg_atomic_uint64 *) (manifest_of(shared) + shared->manifest_size);
}

size_t
vdb_shared_source_size(const VdbView *view, bool exact)
{
    VdbSharedSource sizes = measure(view, exact);

    return sizeof(sizes) + sizes.runs * sizeof(VdbSharedRun) + sizes.manifest_size +
           sizes.words * sizeof(pg_atomic_uint64);
}

void
vdb_shared_source_init(VdbSharedSource *shared, const VdbView *view, bool exact)
{
    *shared = measure(view, exact);
    memcpy(manifest_of(shared), &view->manifest, shared->manifest_size);
    vdb_shared_source_reset(shared);
}

void
vdb_shared_source_reset(VdbSharedSource *shared)
{
    for (uint32 i = 0; i < shared->runs; i++)
    {
        pg_atomic_init_u32(&vdb_shared_run(shared, i)->next_extent, 0);
        pg_atomic_init_u64(&vdb_shared_run(shared, i)->accepted, 0);
        pg_atomic_init_u64(&vdb_shared_run(shared, i)->rejected, 0);
    }
    for (uint64 i = 0; i < shared->words; i++)
        pg_atomic_init_u64(&words_of(shared)[i], 0);
}

void
vdb_shared_source_view(const VdbSharedSource *shared, Relation index, VdbView *view)
{
    memcpy(&view->manifest, manifest_of(shared), shared->manifest_size);
    vdb_view_open(view, index);
}

bool
vdb_shared_source_claim(VdbSharedSource *shared, VdbAddress row)
{
    uint64 slot = (uint64) vdb_address_block(row) * shared->rows_per_page +
                  vdb_address_offset(row) / shared->row_size;
    uint64 bit = UINT64CONST(1) << slot % 64;

    return slot / 64 >= shared->words ||
           !(pg_atomic_fetch_or_u64(&words_of(shared)[slot / 64], bit) & bit);
}
