/*
 * assign.c
 *    Giving each row its two leaves.
 *
 * The first is the nearest. A query misses that leaf when it lies in the direction of the row's
 * offset from the centroid, so the second is a near leaf whose offset is at right angles to the
 * first's (SOAR: Sun et al., 2023). On text embeddings that halves the codes a search must scan.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "utils/backend_progress.h"

#include "engine/assign.h"
#include "engine/row.h"

/* A row looks at the leaves of one top in this many, and measures the best few. */
#define TOP_SHARE 6
#define MAX_TOPS 12
#define MIN_TOPS 4
#define CANDIDATES 12

/* Lengths within this ratio of the median count as equal. */
#define EVEN_LENGTH 0.01

/*
 * A row this close to a trial's query, beside the row's distance from its own centroid or its
 * length, is the query itself or a copy. Finding those says nothing about other queries.
 */
#define COPY_OF_LEAF_GAP 0.1F
#define COPY_OF_LENGTH 1e-7F

typedef struct Assigner
{
    const VdbModel *model;
    VdbTable table;
    VdbPool pool;
    float *point;
    float *centroids[2];
    int leaves[2]; /* the same if there is only one */
    float gaps[2];
    VdbCode *code;
} Assigner;

static int
find_candidates(Assigner *assigner, int *leaves, float *gaps)
{
    const VdbModel *model = assigner->model;
    int tops[VDB_MAX_CANDIDATES];
    int count = vdb_model_near_tops(model, &assigner->pool, &assigner->table,
                                    Min(Max(model->head->tops / TOP_SHARE, MIN_TOPS), MAX_TOPS),
                                    assigner->point, tops, gaps);

    for (int i = 0; i < count; i++)
    {
        const VdbTop *top = &model->tops[tops[i]];

        vdb_pool_add(&assigner->pool, &assigner->table,
                     vdb_block_at(model->leaf_codes, top->first_block, model->head->dim),
                     vdb_blocks_for(top->leaves), gaps[i], 0);
    }
    return vdb_model_candidates(model, &assigner->pool, model->leaf_lists, CANDIDATES,
                                assigner->point, leaves, gaps);
}

static void
choose_leaves(Assigner *assigner)
{
    const VdbList *lists = assigner->model->leaf_lists;
    int dim = assigner->model->head->dim, leaves[VDB_MAX_CANDIDATES];
    float gaps[VDB_MAX_CANDIDATES], untried[VDB_MAX_CANDIDATES];
    int count = find_candidates(assigner, leaves, gaps), first = vdb_least_of(gaps, count);

    vdb_list_centroid(vdb_list_at(lists, leaves[first], dim), assigner->centroids[0], dim);

    int second = first;
    double least = INFINITY;

    /* A loss is at least its gap, so going by rising gap ends soonest. */
    memcpy(untried, gaps, count * sizeof(float));
    untried[first] = INFINITY;
    for (int i; untried[i = vdb_least_of(untried, count)] < least; untried[i] = INFINITY)
    {
        /* The product of the two offsets, by the law of cosines. */
        float between =
            vdb_list_gap(vdb_list_at(lists, leaves[i], dim), assigner->centroids[0], dim);
        double product = ((double) gaps[first] + gaps[i] - between) / 2;
        double loss = gaps[i] + (gaps[first] > 0 ? product * product / gaps[first] : 0);

        if (loss < least)
        {
            least = loss;
            second = i;
        }
    }
    vdb_list_centroid(vdb_list_at(lists, leaves[second], dim), assigner->centroids[1], dim);
    assigner->leaves[0] = leaves[first];
    assigner->leaves[1] = leaves[second];
    assigner->gaps[0] = gaps[first];
    assigner->gaps[1] = gaps[second];
}

static void
count_in_leaf(VdbLeaf *leaf, float gap)
{
    SpinLockAcquire(&leaf->mutex);
    leaf->count++;
    leaf->radius = Max(leaf->radius, gap);
    leaf->spread += gap;
    SpinLockRelease(&leaf->mutex);
}

static void
assign_row(Assigner *assigner, const VdbRow *row, VdbAddress address, VdbSorter *sorter)
{
    const VdbModel *model = assigner->model;
    VdbModelHead *head = model->head;
    VdbMetric metric = model->view->metric;
    float length = vdb_row_length(row, metric);

    if (fabs(length - head->trials.norm) > EVEN_LENGTH * head->trials.norm &&
        !pg_atomic_read_u32(&head->uneven))
        pg_atomic_write_u32(&head->uneven, true);

    vdb_row_point(row, model->view, assigner->point);
    vdb_quant->tabulate(assigner->point, model->trials.origin, &assigner->table, head->dim);
    choose_leaves(assigner);
    for (int i = 0; i < (assigner->leaves[0] == assigner->leaves[1] ? 1 : 2); i++)
    {
        vdb_row_code(row, model->view, assigner->point, assigner->centroids[i],
                     model->trials.origin, assigner->code);
        assigner->code->block = vdb_address_block(address);
        assigner->code->offset = vdb_address_offset(address);
        vdb_sorter_put(sorter, assigner->leaves[i], assigner->code);
        count_in_leaf(&model->leaves[assigner->leaves[i]], assigner->gaps[i]);
    }
    vdb_trials_observe(
        &model->trials, assigner->point, length, &assigner->table,
        fmaxf(COPY_OF_LEAF_GAP * assigner->gaps[0], COPY_OF_LENGTH * length * length + FLT_MIN),
        (VdbEntry){.value = assigner->leaves[0], .count = assigner->leaves[1]}, &assigner->pool);
}

void
vdb_assign_rows(const VdbModel *model, VdbSorter *sorter, int progress)
{
    VdbModelHead *head = model->head;
    VdbBatch *batch = vdb_batch_create();
    Assigner assigner = {
        .model = model,
        .point = vdb_point_alloc(head->dim),
        .centroids = {vdb_point_alloc(head->dim), vdb_point_alloc(head->dim)},
        .code = palloc(vdb_code_size(head->dim)),
    };
    uint32 task;

    vdb_table_init(&assigner.table, head->dim);
    while (vdb_model_next_task(model, head->extents, &task))
    {
        int coded = 0;

        vdb_batch_read(batch, model->view, model->extents[task], NULL);
        for (int i = 0; i < batch->count; i++)
            if (!(vdb_batch_row(batch, i)->flags & VDB_ROW_DEAD))
            {
                assign_row(&assigner, vdb_batch_row(batch, i), batch->addresses[i], sorter);
                coded++;
            }

        uint64 done = pg_atomic_add_fetch_u64(&head->coded, coded);

        if (progress >= 0)
            pgstat_progress_update_param(progress, (int64) done);
    }
}
