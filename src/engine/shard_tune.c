/*
 * shard_tune.c
 *    Searching a shard ever wider, and noting when each true neighbour turns up.
 *
 * In a neighbour's entry, `extra` is the width that it needed and `count` its place in FAISS's
 * answer, or 0 if it never came.
 */
#include "postgres.h"

#include <math.h>

#include "base/interrupt.h"
#include "engine/shard_tune.h"
#include "kernel/random.h"

#define WIDENING 1.5
#define LEAST_GRAPH_WIDTH 6

/* Searches stop widening when they miss this share, which is too little to measure well. */
#define FEW_MISSES 0.002
#define FEW_STRANGE_MISSES (VDB_STRANGE_MISSES / 2)

/* Labels asked for, of codes that keep the order of distances nearly or only roughly. */
#define FINE_DEPTH 192
#define ROUGH_DEPTH 2048

/* The share of the run's own rows that are not remote at all. */
#define HOMELY 0.85

/* The share of the strangers that are less than wholly so. */
#define STRANGE 0.15

#define ROWS_IN_A_BLEND 3

/* The searches for the trials from `first` to before `end`. */
typedef struct Ladder
{
    const VdbShardTrial *shard;
    const float *queries; /* of all trials, as FAISS sees them */
    int first;
    int end;
    double few_misses;
    VdbFaissEffort effort;
    int narrower; /* the width before */
    int64 labels[ROUGH_DEPTH];
    float distances[ROUGH_DEPTH];
    uint64 random;
} Ladder;

int
vdb_shards_add_strangers(const VdbTrials *trials, bool even)
{
    int dim = trials->view->dim, rows = vdb_trials_count(trials);
    float *point = palloc(2 * sizeof(float) * dim), *row = point + dim;
    uint64 random = 0;

    while (rows > 0 && vdb_trials_count(trials) < trials->head->capacity)
    {
        float weight =
            vdb_trials_count(trials) % 2 ? 1.0F / ROWS_IN_A_BLEND : 1 / sqrtf(ROWS_IN_A_BLEND);

        memcpy(point, trials->origin, dim * sizeof(float));
        for (int i = 0; i < ROWS_IN_A_BLEND; i++)
        {
            vdb_list_centroid(
                vdb_list_at(trials->lists, (int) (vdb_random_next(&random) % rows), dim), row, dim);
            for (int j = 0; j < dim; j++)
                point[j] += weight * (row[j] - trials->origin[j]);
        }

        double length = vdb_norm(point, dim);
        bool scaled = (even || trials->view->metric == VDB_METRIC_IP) && length > 0;

        vdb_quant->scale(point, scaled ? trials->head->norm / length : 1, row, dim);
        vdb_trials_add_point(trials, row);
    }
    return rows;
}

static bool
is_rough(const VdbFrame *frame, VdbMetric metric)
{
    VdbCoding coding = frame->factory.coding;

    return coding == VDB_CODING_PQ || coding == VDB_CODING_RABITQ || coding == VDB_CODING_SQ4 ||
           (frame->metric != metric && !frame->even);
}

static int
count_missing(const VdbTrial *trial, int k)
{
    int missing = 0;

    for (int i = 0; i < Min(trial->count, k); i++)
        missing += trial->nearest[i].count == 0;
    return missing;
}

static void
search(Ladder *ladder, const float *query, VdbTrial *trial)
{
    int found = vdb_faiss_search(ladder->shard->index, query, ladder->effort, NULL, ladder->labels,
                                 ladder->distances);

    if (found > 0)
        trial->closest = Min(trial->closest, ladder->distances[0]);
    for (int place = 0; place < found; place++)
        ladder->labels[place] = (int64) ladder->shard->addresses[ladder->labels[place]];
    for (VdbEntry *entry = trial->nearest; entry < trial->nearest + trial->count; entry++)
    {
        uint32 place = 0;

        while (place < (uint32) found && ladder->labels[place] != (int64) entry->value)
            place++;
        if (place == (uint32) found)
            continue;

        /* It needed something between the two widths. */
        if (entry->count == 0)
            entry->extra =
                (double) (ladder->effort.width - vdb_random_next(&ladder->random) %
                                                     (ladder->effort.width - ladder->narrower));
        entry->count = place + 1;
    }
}

/* Returns whether so many neighbours are still missing that a wider search is worth it. */
static bool
search_all(Ladder *ladder)
{
    double missing[VDB_TUNED_KS] = {0}, wanted[VDB_TUNED_KS] = {0};
    bool again = false;

    for (int i = ladder->first; i < ladder->end; i++)
    {
        VdbTrial *trial = &ladder->shard->own->each[i];

        vdb_check_interrupts();
        if (count_missing(trial, VDB_TUNED_MAX_K) > 0)
            search(ladder, ladder->queries + (size_t) i * ladder->shard->frame->dim, trial);
        for (int t = 1; t < VDB_TUNED_KS; t++)
        {
            missing[t] += count_missing(trial, vdb_tuned_ks[t]);
            wanted[t] += Min(trial->count, vdb_tuned_ks[t]);
        }
    }
    for (int t = 1; t < VDB_TUNED_KS; t++)
        again |= missing[t] > ladder->few_misses * wanted[t];
    return again;
}

/* Tries the trials from `first` to before `end`, for the run's k nearest rows. */
static void
climb(const VdbShardTrial *shard, const float *queries, int first, int end, int k,
      double few_misses)
{
    const VdbFrame *frame = shard->frame;
    int most = vdb_shard_max_width(frame, shard->shard);
    Ladder ladder = {
        .shard = shard, .queries = queries, .first = first, .end = end, .few_misses = few_misses};

    /* The rest are unlikely to be among those. */
    for (VdbTrial *trial = shard->own->each + first; trial < shard->own->each + end; trial++)
        trial->count = Min(trial->count, Min((int) (1.3 * k / shard->shards) + 8, k));

    ladder.effort.depth = Min(is_rough(frame, shard->own->view->metric) ? ROUGH_DEPTH : FINE_DEPTH,
                              vdb_shard_max_depth(shard->shard));
    ladder.effort.width = Min(vdb_factory_is_graph(&frame->factory) ? LEAST_GRAPH_WIDTH : 1, most);
    while (search_all(&ladder) && ladder.effort.width < most)
    {
        ladder.narrower = ladder.effort.width;
        ladder.effort.width = (int) Min(ceil(WIDENING * ladder.narrower), most);
    }
}

void
vdb_shard_try(const VdbShardTrial *shard, const VdbTrials *all)
{
    const VdbTrials *own = shard->own;
    int dim = own->view->dim, count = vdb_trials_count(own);
    float *queries = palloc(sizeof(float) * count * shard->frame->dim);
    float *point = palloc(dim * sizeof(float));

    for (int i = 0; i < count; i++)
    {
        vdb_list_centroid(vdb_list_at(own->lists, i, dim), point, dim);
        vdb_frame_map(shard->frame, shard->origin, point, queries + (size_t) i * shard->frame->dim,
                      dim);
    }
    vdb_trials_sort(own);
    climb(shard, queries, 0, shard->first_stranger, VDB_TUNED_MAX_K, FEW_MISSES);
    climb(shard, queries, shard->first_stranger, count, VDB_STRANGE_K, FEW_STRANGE_MISSES);

    for (int i = 0; i < count; i++)
    {
        for (int j = 0; j < own->each[i].count; j++)
            vdb_trials_offer(all, i, own->each[i].nearest[j]);
        SpinLockAcquire(&all->each[i].mutex);
        all->each[i].closest = Min(all->each[i].closest, own->each[i].closest);
        SpinLockRelease(&all->each[i].mutex);
    }
}

static void
fit(const VdbTrials *all, int first, int end, VdbTuning *width, VdbTuning *depth)
{
    VdbNeeds widths, depths;

    vdb_needs_init(&widths, end - first);
    vdb_needs_init(&depths, end - first);
    for (const VdbTrial *trial = all->each + first; trial < all->each + end; trial++)
        for (int t = 0; t < VDB_TUNED_KS; t++)
            for (int i = 0; i < Min(trial->count, vdb_tuned_ks[t]); i++)
            {
                const VdbEntry *entry = &trial->nearest[i];

                vdb_needs_add(&widths, t, entry->count > 0 ? entry->extra : INFINITY);
                if (entry->count > 0)
                    vdb_needs_add(&depths, t, entry->count);
            }
    vdb_tuning_fit(width, &widths);
    vdb_tuning_fit(depth, &depths);
}

void
vdb_shards_tune(const VdbTrials *all, int first_stranger, VdbShardRoot *root)
{
    int dim = all->view->dim, count = vdb_trials_count(all);
    float *gaps = palloc(count * sizeof(float)), *values = palloc(count * sizeof(float));

    vdb_trials_sort(all);
    fit(all, 0, first_stranger, &root->width, &root->depth);
    fit(all, first_stranger, count, &root->strange_width, &root->strange_depth);

    for (int i = 0; i < count; i++)
        gaps[i] = values[i] = vdb_list_gap(vdb_list_at(all->lists, i, dim), all->origin, dim);
    root->spread = vdb_quantile(values, first_stranger, 0.5);
    for (int i = 0; i < count; i++)
        values[i] = vdb_shards_remoteness(root, all->each[i].closest, gaps[i]);
    root->homely = vdb_quantile(values, first_stranger, HOMELY);
    root->strange = vdb_quantile(values + first_stranger, count - first_stranger, STRANGE);
}
