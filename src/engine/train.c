/*
 * train.c
 *    Two levels of k-means, each on a sample.
 *
 * FAISS expands squared distances into products, which lose everything when the points are far
 * from zero and close together. So it only ever sees points less their centre, over a typical
 * length.
 */
#include "postgres.h"

#include <math.h>

#include "utils/memutils.h"

#include "base/interrupt.h"
#include "engine/row.h"
#include "engine/survey.h"
#include "engine/train.h"
#include "faiss/kmeans.h"

#define ROWS_PER_TOP 96
#define TOP_ITERATIONS 8
#define TOP_CANDIDATES 6
#define LEAF_ITERATIONS 5

/* How many points fit in a participant's memory, beside what FAISS needs. */
static int
points_that_fit(const VdbModelHead *head)
{
    return (int) Max(Min(head->memory / 2, MaxAllocSize) / (head->dim * sizeof(float)), 16);
}

/* Clusters points, overwriting them, into the centroids of k adjacent lists. */
static void
cluster(const VdbModelHead *head, float *points, int count, const float *centre, VdbList *lists,
        int k, int iterations)
{
    int dim = head->dim;
    float norm = (float) head->trials.norm, per_norm = 1 / norm;

    for (float *point = points; point < points + (size_t) count * dim; point += dim)
        for (int j = 0; j < dim; j++)
            point[j] = (point[j] - centre[j]) * per_norm;

    float *centroids =
        count > 0 ? vdb_kmeans(points, count, dim, k, iterations) : palloc0(dim * sizeof(float));

    for (int i = 0; i < k; i++, centroids += dim)
    {
        for (int j = 0; j < dim; j++)
            centroids[j] = centroids[j] * norm + centre[j];
        vdb_list_set_centroid(vdb_list_at(lists, i, dim), centroids, dim);
    }
}

void
vdb_train_tops(const VdbModel *model)
{
    VdbModelHead *head = model->head;
    const float *origin = model->trials.origin;
    int capacity = Min(ROWS_PER_TOP * head->max_tops, points_that_fit(head));
    VdbSurvey survey = vdb_survey(&model->trials, model->extents, head->extents, capacity,
                                  Min(0.9 * capacity / (double) head->rows, head->sampled.to));

    head->tops = Max(Min(head->max_tops, survey.count), 1);
    cluster(head, survey.points, survey.count, origin, model->top_lists, head->tops,
            TOP_ITERATIONS);
    vdb_code_lists(model->top_lists, 0, head->tops, origin, origin, model->top_codes, head->dim);
    pfree(survey.points);
}

static int
nearest_top(const VdbModel *model, const float *point, VdbTable *table, VdbPool *pool)
{
    int tops[VDB_MAX_CANDIDATES];
    float gaps[VDB_MAX_CANDIDATES];

    vdb_quant->tabulate(point, model->trials.origin, table, model->head->dim);
    return tops[vdb_least_of(
        gaps, vdb_model_near_tops(model, pool, table, TOP_CANDIDATES, point, tops, gaps))];
}

void
vdb_train_sample(const VdbModel *model)
{
    VdbModelHead *head = model->head;
    VdbMetric metric = model->view->metric;
    VdbBatch *batch = vdb_batch_create();
    float *point = vdb_point_alloc(head->dim);
    VdbPool pool = {0};
    VdbTable table;
    uint32 task;

    vdb_table_init(&table, head->dim);
    while (vdb_model_next_task(model, head->extents, &task))
    {
        vdb_batch_read(batch, model->view, model->extents[task], &head->sampled);
        for (int i = 0; i < batch->count; i++)
        {
            const VdbRow *row = vdb_batch_row(batch, i);

            if ((row->flags & VDB_ROW_DEAD) ||
                vdb_is_outlier(&model->trials, vdb_row_length(row, metric)))
                continue;

            uint32 slot = pg_atomic_fetch_add_u32(&head->samples, 1);

            if (slot >= head->max_samples)
                break;
            vdb_row_point(row, model->view, point);
            model->samples[slot] =
                (VdbSampled){batch->addresses[i], nearest_top(model, point, &table, &pool)};
        }

        /* Queries are rows that no centroid has been fitted to. */
        vdb_batch_read(batch, model->view, model->extents[task], &head->queried);
        vdb_trials_add(&model->trials, batch, point);
    }
}

static uint32
sample_count(VdbModelHead *head)
{
    return Min(pg_atomic_read_u32(&head->samples), head->max_samples);
}

void
vdb_train_share_leaves(const VdbModel *model)
{
    VdbModelHead *head = model->head;
    uint32 samples = sample_count(head);
    int *counts = palloc0(head->tops * sizeof(int));
    int spare = head->max_leaves - head->tops, blocks = 0;

    for (uint32 i = 0; i < samples; i++)
        counts[model->samples[i].top]++;
    for (int i = 0; i < head->tops; i++)
    {
        int leaves = 1 + (int) ((double) spare * counts[i] / Max(samples, 1));

        leaves = Max(Min(leaves, Min(counts[i], points_that_fit(head)) / 4), 1);
        model->tops[i] = (VdbTop){head->leaves, leaves, blocks};
        blocks += vdb_blocks_for(leaves);
        while (leaves-- > 0)
        {
            VdbLeaf *leaf = &model->leaves[head->leaves++];

            leaf->top = i;
            SpinLockInit(&leaf->mutex);
        }
    }
}

static int
compare_addresses(const void *a, const void *b)
{
    return (*(const VdbAddress *) a > *(const VdbAddress *) b) -
           (*(const VdbAddress *) a < *(const VdbAddress *) b);
}

/* Returns the points of a top's sample, or as many as fit, spread evenly. */
static float *
read_leaf_sample(const VdbModel *model, int top, int *count)
{
    VdbModelHead *head = model->head;
    uint32 samples = sample_count(head);
    size_t members = 0, size = vdb_fixed_size(model->view);
    VdbCursor cursor;

    for (uint32 i = 0; i < samples; i++)
        members += model->samples[i].top == top;

    VdbAddress *addresses = palloc(members * sizeof(VdbAddress));

    for (size_t i = 0, found = 0; found < members; i++)
        if (model->samples[i].top == top)
            addresses[found++] = model->samples[i].address;
    qsort(addresses, members, sizeof(VdbAddress), compare_addresses);

    *count = (int) Min(members, (size_t) points_that_fit(head));

    float *points = palloc((size_t) *count * head->dim * sizeof(float));

    vdb_cursor_begin(&cursor, &model->view->reader, VDB_PAGE_ROWS);
    for (int i = 0; i < *count; i++)
    {
        vdb_check_interrupts();
        vdb_cursor_seek(&cursor, addresses[i * members / *count]);
        vdb_row_point(vdb_cursor_read(&cursor, size), model->view, points + (size_t) i * head->dim);
    }
    vdb_cursor_release(&cursor);
    return points;
}

void
vdb_train_leaves(const VdbModel *model)
{
    VdbModelHead *head = model->head;
    int dim = head->dim, count;
    float *centre = palloc(dim * sizeof(float));
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "vdb top", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(memory);
    uint32 task;

    while (vdb_model_next_task(model, head->tops, &task))
    {
        const VdbTop *top = &model->tops[task];
        float *points = read_leaf_sample(model, (int) task, &count);

        vdb_list_centroid(vdb_list_at(model->top_lists, (int) task, dim), centre, dim);
        cluster(head, points, count, centre, vdb_list_at(model->leaf_lists, top->first_leaf, dim),
                top->leaves, LEAF_ITERATIONS);
        vdb_code_lists(model->leaf_lists, top->first_leaf, top->leaves, centre,
                       model->trials.origin, vdb_block_at(model->leaf_codes, top->first_block, dim),
                       dim);
        MemoryContextReset(memory);
    }
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(memory);
}
