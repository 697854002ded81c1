/*
 * trials.c
 *    Finding the queries' neighbours on the side, while a build goes through the rows.
 *
 * With roles swapped, each row's table scans the codes of the queries, so that few pairs need their
 * distance computed.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "base/team.h"
#include "engine/row.h"
#include "engine/trials.h"

/* A neighbour that this misses gives its place to a further row, which errs on the safe side. */
#define SIGMAS 1.7F

void
vdb_trials_lay_out(VdbTrials *trials, VdbTrialsHead *head, const VdbView *view, char **next)
{
    trials->head = head;
    trials->view = view;
    trials->origin_list = vdb_carve(next, vdb_list_size(view->dim));
    trials->origin = vdb_carve(next, view->dim * sizeof(float));
    trials->each = vdb_carve(next, head->capacity * sizeof(VdbTrial));
    trials->lists = vdb_carve(next, head->capacity * vdb_list_size(view->dim));
    trials->codes =
        vdb_carve(next, vdb_blocks_for(head->capacity) * vdb_code_block_size(view->dim));
}

int
vdb_trials_count(const VdbTrials *trials)
{
    return (int) Min(pg_atomic_read_u32(&trials->head->count), (uint32) trials->head->capacity);
}

void
vdb_trials_add_point(const VdbTrials *trials, const float *point)
{
    int dim = trials->view->dim;
    uint32 slot = pg_atomic_fetch_add_u32(&trials->head->count, 1);

    if (slot < (uint32) trials->head->capacity)
        vdb_list_set_centroid(vdb_list_at(trials->lists, (int) slot, dim), point, dim);
}

void
vdb_trials_add(const VdbTrials *trials, const VdbBatch *batch, float *point)
{
    const VdbView *view = trials->view;

    for (int i = 0; i < batch->count; i++)
    {
        const VdbRow *row = vdb_batch_row(batch, i);

        if ((row->flags & VDB_ROW_DEAD) || row->norm == 0)
            continue;
        if (view->metric == VDB_METRIC_IP)
            vdb_quant->expand(row->steps, row->step * (float) trials->head->norm, point, view->dim);
        else
            vdb_row_point(row, view, point);
        vdb_trials_add_point(trials, point);
    }
}

static float *
add_of(const VdbTrials *trials, int query)
{
    return &vdb_block_at(trials->codes, query / VDB_LANES, trials->view->dim)
                ->add[query % VDB_LANES];
}

/* A query's code has its limit taken off, so a row that could be near enough scans below zero. */
static void
set_limit(const VdbTrials *trials, int query, float limit)
{
    trials->each[query].limit = limit;
    *add_of(trials, query) = trials->each[query].add - limit;
}

void
vdb_trials_prepare(const VdbTrials *trials, int deep)
{
    int count = vdb_trials_count(trials);

    vdb_code_lists(trials->lists, 0, count, trials->origin, trials->origin, trials->codes,
                   trials->view->dim);
    for (int i = 0; i < count; i++)
    {
        SpinLockInit(&trials->each[i].mutex);
        trials->each[i].k = vdb_tuned_ks[VDB_TUNED_KS - 1 - (i % deep > 0)];
        trials->each[i].closest = FLT_MAX;
        trials->each[i].add = *add_of(trials, i);
        set_limit(trials, i, FLT_MAX / 2);
    }
}

void
vdb_trials_offer(const VdbTrials *trials, int query, VdbEntry entry)
{
    VdbTrial *trial = &trials->each[query];

    SpinLockAcquire(&trial->mutex);
    if (trial->count < trial->k)
        vdb_entries_push(trial->nearest, trial->count++, entry);
    else if (entry.key > trial->nearest[0].key)
        vdb_entries_replace_top(trial->nearest, trial->count, entry);

    /* Read without the lock: a stale limit is only looser. */
    if (trial->count == trial->k)
        set_limit(trials, query, (float) -trial->nearest[0].key);
    SpinLockRelease(&trial->mutex);
}

static inline void
measure(const VdbTrials *trials, int query, const float *point, float own, float copy,
        VdbEntry entry)
{
    int dim = trials->view->dim;
    const VdbList *list = vdb_list_at(trials->lists, query, dim);
    float distance;

    if (trials->view->metric == VDB_METRIC_L1)
    {
        distance = vdb_quant->l1_gap(point, 1, list->steps, list->step, dim);
        distance *= distance;
    }
    else
        distance = vdb_list_gap(list, point, dim);

    entry.key = own - distance;
    if (distance - own < trials->each[query].limit && distance >= copy)
        vdb_trials_offer(trials, query, entry);
}

/* Floats that are not negative order as their bits do. */
float
vdb_trials_enclose(const VdbTrials *trials, const float *point)
{
    float gap = vdb_list_gap(trials->origin_list, point, trials->view->dim);
    uint32 most = pg_atomic_read_u32(&trials->head->radius), bits;

    memcpy(&bits, &gap, sizeof(bits));
    while (bits > most && !pg_atomic_compare_exchange_u32(&trials->head->radius, &most, bits))
        ;
    return gap;
}

float
vdb_trials_radius(const VdbTrials *trials)
{
    uint32 bits = pg_atomic_read_u32(&trials->head->radius);
    float radius;

    memcpy(&radius, &bits, sizeof(bits));
    return radius;
}

void
vdb_trials_observe(const VdbTrials *trials, const float *point, float length, const VdbTable *table,
                   float copy, VdbEntry entry, VdbPool *pool)
{
    int count = vdb_trials_count(trials), blocks = (int) vdb_blocks_for(count);
    float own = trials->view->metric == VDB_METRIC_IP ? length * length : 0;
    float gap = vdb_trials_enclose(trials, point);

    if (trials->view->metric == VDB_METRIC_L1)
    {
        for (int query = 0; query < count; query++)
            measure(trials, query, point, own, copy, entry);
        return;
    }

    pool->count = 0;
    vdb_pool_add(pool, table, trials->codes, blocks, gap, vdb_table_slack(table, gap, SIGMAS));
    for (int b = 0; b < blocks; b++)
    {
        if (pool->least[b] > own)
            continue;
        for (uint32 lanes = vdb_quant->take(&pool->blocks[b], own, &pool->least[b]); lanes != 0;
             lanes &= lanes - 1)
            measure(trials, b * VDB_LANES + __builtin_ctz(lanes), point, own, copy, entry);
    }
}

static int
compare_nearest_first(const void *a, const void *b)
{
    double x = ((const VdbEntry *) a)->key, y = ((const VdbEntry *) b)->key;

    return (x < y) - (x > y);
}

void
vdb_trials_sort(const VdbTrials *trials)
{
    for (int i = 0; i < vdb_trials_count(trials); i++)
        qsort(trials->each[i].nearest, trials->each[i].count, sizeof(VdbEntry),
              compare_nearest_first);
}
