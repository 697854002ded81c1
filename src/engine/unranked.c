/*
 * unranked.c
 *    One pass over the row ids for each group.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "engine/unranked.h"
#include "storage/directory.h"
#include "storage/rows.h"

struct VdbUnranked
{
    const VdbRequest *request;
    VdbGroup group;
    int source;
    VdbDirectory directory; /* of that source */
    uint32 next_extent;
    VdbBatch *batch; /* NULL until there is an extent to read */
    int next_row;
};

VdbUnranked *
vdb_unranked_begin(const VdbRequest *request, VdbGroup group)
{
    VdbUnranked *unranked = palloc(sizeof(VdbUnranked));

    *unranked = (VdbUnranked){.request = request, .group = group, .source = -1};

    /* One process of a parallel search returns the whole group. */
    if (request->share != NULL &&
        (pg_atomic_fetch_or_u32(&request->share->groups, 1U << group) & 1U << group))
        unranked->source = request->source_count - 1;
    return unranked;
}

static void
list_extents(VdbUnranked *unranked, const VdbView *view)
{
    unranked->next_extent = unranked->directory.count = 0;
    for (uint32 i = 0; i <= view->manifest.run_count; i++)
    {
        const VdbRun *run = vdb_manifest_part(&view->manifest, i);

        if (unranked->group >= VDB_GROUP_VECTORS || run->rows > run->coded)
            vdb_directory_add_run(&unranked->directory, view, run);
    }
}

/* Returns false at the end of the pass. */
static bool
read_extent(VdbUnranked *unranked)
{
    const VdbSource *sources = unranked->request->sources;

    for (;;)
    {
        if (unranked->next_extent == unranked->directory.count)
        {
            if (unranked->source + 1 == unranked->request->source_count)
                return false;
            list_extents(unranked, sources[++unranked->source].view);
            continue;
        }

        VdbExtent extent = unranked->directory.extents[unranked->next_extent++];

        if (extent.kind == VDB_PAGE_BARE || unranked->group >= VDB_GROUP_VECTORS)
        {
            unranked->batch = unranked->batch ? unranked->batch : vdb_batch_create();
            vdb_batch_read_ids(unranked->batch, sources[unranked->source].view, extent);
            unranked->next_row = 0;
            return true;
        }
    }
}

static bool
is_in_group(const VdbRow *row, VdbGroup group)
{
    return !(row->flags & VDB_ROW_DEAD) &&
           (group == VDB_GROUP_ALL ||
            ((row->flags & VDB_ROW_NULL) != 0) == (group == VDB_GROUP_NULLS));
}

const VdbSource *
vdb_unranked_next(VdbUnranked *unranked, ItemPointer tid)
{
    const VdbRequest *request = unranked->request;

    do
        while (unranked->batch != NULL && unranked->next_row < unranked->batch->count)
        {
            const VdbRow *row = vdb_batch_row(unranked->batch, unranked->next_row++);
            const VdbSource *source = &request->sources[unranked->source];

            CHECK_FOR_INTERRUPTS();
            *tid = row->tid;
            if (!is_in_group(row, unranked->group) || !request->accept(source->caller, tid))
                continue;

            /* The operator would refuse a query of the wrong size only now. */
            if (unranked->group == VDB_GROUP_VECTORS)
                vdb_check_same_dims(source->view->type, (int) source->view->manifest.dim,
                                    request->query->dim);
            return source;
        }
    while (read_extent(unranked));
    return NULL;
}
