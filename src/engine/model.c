/*
 * model.c
 *    Laying out a build's shared memory, and what several phases do with its lists.
 */
#include "postgres.h"

#include <math.h>

#include "base/team.h"
#include "engine/model.h"

/* Of a centroid. The CPU goes on from there by itself. */
#define LINES_AHEAD 4

size_t
vdb_model_lay_out(VdbModel *model, VdbModelHead *head)
{
    size_t list = vdb_list_size(head->dim), block = vdb_code_block_size(head->dim);
    char *next = (char *) head;

    model->head = vdb_carve(&next, sizeof(VdbModelHead));
    model->extents = vdb_carve(&next, head->extents * sizeof(VdbExtent));
    model->tops = vdb_carve(&next, head->max_tops * sizeof(VdbTop));
    model->top_lists = vdb_carve(&next, head->max_tops * list);
    model->top_codes = vdb_carve(&next, vdb_blocks_for(head->max_tops) * block);
    model->leaves = vdb_carve(&next, head->max_leaves * sizeof(VdbLeaf));
    model->leaf_lists = vdb_carve(&next, head->max_leaves * list);
    model->leaf_codes =
        vdb_carve(&next, (vdb_blocks_for(head->max_leaves) + head->max_tops) * block);
    model->samples = vdb_carve(&next, head->max_samples * sizeof(VdbSampled));
    vdb_trials_lay_out(&model->trials, &head->trials, model->view, &next);
    model->sort = vdb_carve(&next, tuplesort_estimate_shared(head->participants));
    return next - (char *) head;
}

int
vdb_model_candidates(const VdbModel *model, VdbPool *pool, const VdbList *lists, int want,
                     const float *point, int *numbers, float *gaps)
{
    int dim = model->head->dim;
    int count = vdb_pool_take(pool, Min(want, VDB_MAX_CANDIDATES * 2 / 3), INFINITY);

    if (count == 0)
        vdb_damaged(model->view->reader.index, "A row has impossible values.");
    count = Min(count, VDB_MAX_CANDIDATES);
    for (int i = 0; i < count; i++)
    {
        numbers[i] = (int) vdb_address_block(pool->taken[i]);
        for (size_t line = 0; line < LINES_AHEAD; line++)
            __builtin_prefetch((char *) vdb_list_at(lists, numbers[i], dim) +
                               line * VDB_CACHE_LINE);
    }
    for (int i = 0; i < count; i++)
        gaps[i] = vdb_list_gap(vdb_list_at(lists, numbers[i], dim), point, dim);
    pool->count = 0;
    return count;
}

int
vdb_model_near_tops(const VdbModel *model, VdbPool *pool, const VdbTable *table, int want,
                    const float *point, int *numbers, float *gaps)
{
    /* They share one centroid, whose distance changes nothing in their order. */
    pool->count = 0;
    vdb_pool_add(pool, table, model->top_codes, vdb_blocks_for(model->head->tops), 0, 0);
    return vdb_model_candidates(model, pool, model->top_lists, want, point, numbers, gaps);
}
