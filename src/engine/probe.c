/*
 * probe.c
 *    Choosing the lists of a run to scan.
 *
 * The nearest tops give estimates for their leaves; the best of those are measured against their
 * centroids; and the best of these are scanned. Each stage keeps what it passed over, so a search
 * can always go further.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "engine/heap.h"
#include "engine/lists.h"
#include "engine/probe.h"
#include "storage/prefetch.h"

/* A leaf is measured if its estimate is within this many standard errors of qualifying. */
#define LEAF_SIGMAS 1.0F

/* Flat runs are small and their codes are coarse, so they can afford and need a wider margin. */
#define FLAT_EXTRA_SIGMAS 0.7F

/* With the recall's own, the deviations by which the best of a list's rows beats the typical one.
 */
#define BEST_OF_LIST_SIGMAS 1.3

/*
 * A probe measures up to this many leaves for each that it has scanned, to find tight ones: those
 * whose own spread makes a nearer row likely, at this many deviations beyond the recall's own.
 */
#define LOOKAHEAD_PER_LEAF 1.5
#define MIN_LOOKAHEAD 64
#define TIGHT_LEAF_SIGMAS 1.4

/* The look-ahead leaves out centroids this near to the k-th distance, in median leaf spreads. */
#define LOOKAHEAD_MARGIN 0.3

/* Leaves scanned in one step, after which the k-th distance is brought up to date. */
#define MIN_STEP 2
#define MAX_STEP 256

/*
 * Each scanned leaf is chosen among at least this many estimated ones. The calibrated number of
 * tops does not hold for a probe that had to widen, so such a probe uses the second ratio.
 */
#define ESTIMATES_PER_LEAF 4
#define WIDENED_ESTIMATES_PER_LEAF 16

/*
 * The calibration allows this multiple of the miss rate, since the stopping rule of coverage.c
 * widens the probes of the queries that need it. That rule averages over rejected rows too, and
 * the accepted ones may be the hardest to find, so the multiple is 1 once rows are rejected.
 */
#define CALIBRATION_MISS_FACTOR 1.4
#define MAX_CALIBRATION_MISS_RATE 0.9

/* The fraction of that miss rate that each measure may cause among the run's own rows. */
static const double miss_shares[VDB_MEASURES] = {
    [VDB_MEASURE_TOPS] = 0.05,
    [VDB_MEASURE_LEAVES] = 0.38,
    [VDB_MEASURE_REACH] = 0.52,
};

struct VdbProbe
{
    VdbProbing *probing;
    const VdbView *view;
    const VdbRun *run;
    VdbWork *work;
    VdbCursor cursor;
    VdbTable table;
    VdbRoot root;

    /* Heap entries hold a list's key, its gap, and the address and count of its codes. */
    VdbHeap tops;
    VdbPool estimated;
    VdbHeap measured;

    int tops_scanned;
    int64 leaves_estimated;
    int leaves_scanned;
    int min_leaf_count; /* from vdb_probe_widen; 0 before */
    double reference;

    /* The tuning's answers for the latest k and miss rate. */
    double k;
    double miss_rate;
    double tuned[VDB_MEASURES];
};

VdbProbe *
vdb_probe_begin(VdbProbing *probing, const VdbView *view, const VdbRun *run, VdbWork *work)
{
    VdbProbe *probe = palloc0(sizeof(VdbProbe));

    probe->probing = probing;
    probe->view = view;
    probe->run = run;
    probe->work = work;
    vdb_cursor_begin(&probe->cursor, &view->reader, VDB_PAGE_CODES);
    vdb_table_init(&probe->table, view->dim);
    return probe;
}

/* Scans the codes of these lists into the pool, and returns how many they were. */
static int64
scan_lists(VdbProbe *probe, const VdbEntry *lists, int count, VdbPool *pool, float sigmas)
{
    size_t size = vdb_code_block_size(probe->view->dim);
    VdbAddress starts[MAX_STEP];
    uint32 blocks[MAX_STEP];
    VdbPrefetch prefetch;
    int64 codes = 0;

    if (count <= 0)
        return 0;
    for (int i = 0; i < count; i++)
    {
        starts[i] = lists[i].value;
        blocks[i] = vdb_blocks_for(lists[i].count);
        codes += lists[i].count;
    }
    vdb_prefetch_begin(&prefetch, &probe->cursor, size, starts, blocks, count);
    for (int i = 0; i < count; i++)
    {
        float gap = (float) lists[i].extra, slack = vdb_table_slack(&probe->table, gap, sigmas);

        CHECK_FOR_INTERRUPTS();
        pool->owner = vdb_owner_set_rank(pool->owner, probe->leaves_scanned + i);
        vdb_cursor_seek(&probe->cursor, starts[i]);
        for (uint32 j = 0; j < blocks[i]; j++)
        {
            vdb_prefetch_item(&prefetch);
            vdb_pool_add(pool, &probe->table, vdb_cursor_read(&probe->cursor, size), 1, gap, slack);
        }
        vdb_cursor_release(&probe->cursor);
    }
    return codes;
}

void
vdb_probe_codes(VdbProbing *probing, const VdbView *view, const float *origin, VdbEntry *lists,
                size_t count, VdbWork *work)
{
    VdbProbe *probe = vdb_probe_begin(probing, view, NULL, work);
    double gap = vdb_l2_squared(probing->point, origin, view->dim);

    vdb_quant->tabulate(probing->point, origin, &probe->table, view->dim);
    for (size_t i = 0; i < count; i++)
        lists[i].extra = gap;
    for (size_t done = 0; done < count; done += MAX_STEP)
        work->codes +=
            scan_lists(probe, lists + done, (int) Min(count - done, MAX_STEP), &probing->codes,
                       vdb_tuning_sigmas(probing->recall) + FLAT_EXTRA_SIGMAS);
}

void
vdb_probe_flat(VdbProbing *probing, const VdbView *view, VdbAddress start, uint64 codes,
               VdbWork *work)
{
    vdb_probe_codes(probing, view, palloc0(view->dim * sizeof(float)),
                    &(VdbEntry){.value = start, .count = (uint32) codes}, 1, work);

    /* In the log, another backend may be filling the rest of the last block. */
    vdb_pool_trim(&probing->codes, (int) ((codes - 1) % VDB_LANES) + 1);
}

/* Reads the list at the cursor. */
static VdbEntry
measure_list(VdbProbe *probe)
{
    int dim = probe->view->dim;
    const VdbList *list = vdb_cursor_read(&probe->cursor, vdb_list_size(dim));
    float gap = vdb_list_gap(list, probe->probing->point, dim);

    if (list->count > probe->run->coded || isnan(gap - list->lift))
        vdb_damaged(probe->cursor.reader->index, "A list in block %u has impossible values.",
                    probe->cursor.block);
    return (VdbEntry){
        .key = gap - list->lift, .extra = gap, .value = list->codes, .count = list->count};
}

static void
read_root(VdbProbe *probe)
{
    int dim = probe->view->dim;
    float *origin = palloc(dim * sizeof(float));

    vdb_cursor_seek(&probe->cursor, probe->run->root);
    probe->root = *(const VdbRoot *) vdb_cursor_read(&probe->cursor, sizeof(VdbRoot));
    vdb_list_centroid(vdb_cursor_read(&probe->cursor, vdb_list_size(dim)), origin, dim);
    vdb_quant->tabulate(probe->probing->point, origin, &probe->table, dim);

    VdbAddress tops = vdb_cursor_next(&probe->cursor, vdb_list_size(dim));
    VdbPrefetch prefetch;

    vdb_prefetch_begin(&prefetch, &probe->cursor, vdb_list_size(dim), &tops, &probe->root.tops, 1);
    for (uint32 i = 0; i < probe->root.tops; i++)
    {
        vdb_prefetch_item(&prefetch);
        vdb_heap_push(&probe->tops, measure_list(probe));
    }
    vdb_cursor_release(&probe->cursor);
}

static void
estimate_leaves(VdbProbe *probe, int step, double top_limit)
{
    int64 min_count = Max(ESTIMATES_PER_LEAF * ((int64) probe->leaves_scanned + step),
                          WIDENED_ESTIMATES_PER_LEAF * (int64) probe->min_leaf_count);
    VdbEntry tops[MAX_STEP];
    int count;

    do
    {
        for (count = 0; count < MAX_STEP && probe->tops.count > 0; probe->tops_scanned++)
        {
            if (probe->tops_scanned >= probe->tuned[VDB_MEASURE_TOPS] &&
                probe->leaves_estimated >= min_count &&
                !vdb_heap_has_at_most(&probe->tops, top_limit))
                break;
            tops[count] = vdb_heap_pop(&probe->tops);
            probe->leaves_estimated += tops[count++].count;
        }
        scan_lists(probe, tops, count, &probe->estimated, LEAF_SIGMAS);
    } while (count == MAX_STEP);
}

static int
measure_leaves(VdbProbe *probe, int want, double limit)
{
    int dim = probe->view->dim, count = vdb_pool_take(&probe->estimated, want, limit);
    VdbPrefetch prefetch;

    vdb_prefetch_begin(&prefetch, &probe->cursor,
                       vdb_list_size(dim) + offsetof(VdbCodeBlock, error), probe->estimated.taken,
                       NULL, count);
    for (int i = 0; i < count; i++)
    {
        vdb_prefetch_item(&prefetch);
        vdb_cursor_seek(&probe->cursor, probe->estimated.taken[i]);

        VdbEntry leaf = measure_list(probe);

        leaf.value = vdb_cursor_next(&probe->cursor, vdb_code_block_size(dim));
        leaf.spread = vdb_code_block_estimate_spread(
            vdb_cursor_read(&probe->cursor, vdb_code_block_size(dim)),
            (int) Min(leaf.count, VDB_LANES), dim);
        vdb_heap_push(&probe->measured, leaf);
    }
    vdb_cursor_release(&probe->cursor);
    return count;
}

static void
set_reference(VdbProbe *probe)
{
    VdbEntry best[VDB_REFERENCE_LEAVES];
    int count = (int) Min(probe->measured.count, VDB_REFERENCE_LEAVES);

    for (int i = 0; i < count; i++)
    {
        best[i] = vdb_heap_pop(&probe->measured);
        probe->reference += best[i].key / count;
    }
    for (int i = 0; i < count; i++)
        vdb_heap_push(&probe->measured, best[i]);
}

static void
scan_leaves(VdbProbe *probe, const VdbEntry *leaves, int count)
{
    VdbProbing *probing = probe->probing;

    probe->work->codes +=
        scan_lists(probe, leaves, count, &probing->codes, vdb_tuning_sigmas(probing->recall));
    probe->work->lists += count;
    probe->leaves_scanned += count;
}

static int
scan_nearest_leaves(VdbProbe *probe, int step, double limit)
{
    VdbEntry leaves[MAX_STEP];
    int count = 0;

    while (count < step && vdb_heap_has_at_most(&probe->measured, limit))
        leaves[count++] = vdb_heap_pop(&probe->measured);
    scan_leaves(probe, leaves, count);
    return count;
}

static void
tune(VdbProbe *probe, double k, double miss_rate)
{
    const VdbProbing *probing = probe->probing;

    probe->k = k;
    probe->miss_rate = miss_rate;

    /* The lifts hide how far the single best row may be, so the calibration for k = 1 is
     * unreliable. */
    if (probe->root.lifted)
        k = Max(k, VDB_MIN_SAMPLE_SIZE);
    for (int measure = 0; measure < VDB_MEASURES; measure++)
        probe->tuned[measure] =
            vdb_tuning_get(&probe->root.tunings[measure], k, miss_rate * miss_shares[measure]);
    if (probing->probes > 0)
        probe->tuned[VDB_MEASURE_LEAVES] = probing->probes;
}

/*
 * How far off a centroid can be, squared, and still be likely to have a member within `reach` of
 * the query, if its members lie at `spread` from it in random directions.
 */
static double
likely_gap(const VdbProbe *probe, double reach, double spread)
{
    double sigmas = vdb_tuning_sigmas(1 - probe->miss_rate) + BEST_OF_LIST_SIGMAS;
    double cosine = Min(sigmas / sqrt(probe->view->manifest.dim), 1);
    double rest = reach - spread * (1 - cosine * cosine);

    return rest >= 0 ? pow(cosine * sqrt(spread) + sqrt(rest), 2) : -INFINITY;
}

/* Converts `kth` from code space to a squared distance between points. The run has no lifts. */
static double
get_squared_radius(const VdbProbe *probe, double kth)
{
    return probe->view->metric == VDB_METRIC_IP ? kth + probe->run->norm * probe->run->norm : kth;
}

/*
 * A tight cluster whose centroid is within `squared_radius` can hold the nearest rows of a distant
 * query, although many diffuse leaves have nearer centroids. Neither the median spread nor those
 * leaves' yield predicts that. Scans such leaves, and returns how many.
 */
static int
scan_tight_leaves(VdbProbe *probe, double squared_radius)
{
    VdbHeap *measured = &probe->measured;
    double lookahead = Max(LOOKAHEAD_PER_LEAF * probe->leaves_scanned, MIN_LOOKAHEAD);
    double sigmas = vdb_tuning_sigmas(probe->probing->recall) + TIGHT_LEAF_SIGMAS;
    float scale = (float) (2 * sigmas / sqrt(probe->view->manifest.dim));
    double key_limit = squared_radius - LOOKAHEAD_MARGIN * probe->root.leaf_spread;
    VdbEntry leaves[MAX_STEP];
    int count = 0;

    if (measured->count > 0 && measured->entries[0].key > squared_radius)
        return 0;
    if (lookahead > (double) measured->count)
        measure_leaves(probe, (int) lookahead - (int) measured->count, key_limit);

    size_t old_count = measured->count;

    measured->count = 0;
    for (size_t i = 0; i < old_count; i++)
    {
        VdbEntry leaf = measured->entries[i];

        if (count < MAX_STEP &&
            leaf.key + leaf.spread - scale * sqrt(leaf.key * leaf.spread) <= squared_radius)
            leaves[count++] = leaf;
        else
            vdb_entries_push(measured->entries, measured->count++, leaf);
    }
    scan_leaves(probe, leaves, count);
    return count;
}

/* A few leaves cost little beside a round trip, and save the queries that lie between clusters. */
static double
least_leaves(double recall)
{
    return Max(-1.5 * log2(1 - recall), MIN_STEP);
}

/* What one step may scan. */
typedef struct Step
{
    double leaves;
    double leaf_limit; /* on their keys */
    double top_limit;  /* tops with keys up to this are scanned beyond the tuned number */
} Step;

/*
 * The tuning speaks for queries like the rows. Geometry adds the lists that a far query needs, or
 * one whose own neighbourhood has been deleted or filtered out.
 */
static Step
plan_step(const VdbProbe *probe, double kth)
{
    const VdbProbing *probing = probe->probing;
    double usual = probe->tuned[VDB_MEASURE_LEAVES], left = ceil(usual) - probe->leaves_scanned;
    Step step = {Max(probe->leaves_scanned, MIN_STEP), INFINITY, -INFINITY};

    /* A fifth of the usual work finds most neighbours, and so a k-th distance to go by. */
    if (probe->leaves_scanned == 0)
        step.leaves = probing->probes > 0 ? usual : Max(usual / 5, least_leaves(probing->recall));
    else if (isinf(kth))
        return step;
    else if (probe->leaves_scanned < probe->min_leaf_count)
        step.leaves = probe->min_leaf_count - probe->leaves_scanned;
    else if (probing->probes > 0 || (probe->root.lifted && left > 0))
        step.leaves = left;
    else if (probe->root.lifted)
        step.leaf_limit = step.top_limit = kth;
    else
    {
        kth = get_squared_radius(probe, kth);

        double likely = likely_gap(probe, kth, probe->root.leaf_spread);
        double reach = probe->tuned[VDB_MEASURE_REACH] * vdb_reach_unit(kth, probe->reference);

        step.leaves = Max(3 * step.leaves, usual);
        step.leaf_limit = Max(probe->reference + reach, likely);
        step.top_limit = likely_gap(probe, likely, probe->root.top_spread);
    }
    return step;
}

VdbStep
vdb_probe_step(VdbProbe *probe, double k, double kth, bool counts_rejected)
{
    bool first = probe->k == 0;
    double miss_rate =
        Min((1 - probe->probing->recall) * (counts_rejected ? 1 : CALIBRATION_MISS_FACTOR),
            MAX_CALIBRATION_MISS_RATE);

    if (first)
        read_root(probe);
    if (k != probe->k || miss_rate != probe->miss_rate)
        tune(probe, k, miss_rate);

    Step step = plan_step(probe, kth);

    if (!(step.leaves >= 1))
        return VDB_STEP_DONE;

    int leaves = (int) Min(step.leaves, MAX_STEP);

    estimate_leaves(probe, leaves, step.top_limit);

    /* Estimates are noisy, so measure more leaves than will be scanned. */
    int spare_count = probe->leaves_scanned < probe->min_leaf_count ? 0 : VDB_REFERENCE_LEAVES;
    int measured = measure_leaves(probe, leaves + leaves / 2 + spare_count, step.leaf_limit);

    if (first)
        set_reference(probe);
    if (scan_nearest_leaves(probe, leaves, step.leaf_limit) + measured > 0)
        return VDB_STEP_AGAIN;
    if (probe->root.lifted || probe->probing->probes > 0)
        return VDB_STEP_DONE;
    return scan_tight_leaves(probe, get_squared_radius(probe, kth)) > 0 ? VDB_STEP_AGAIN
                                                                        : VDB_STEP_DONE;
}

int
vdb_probe_get_scanned_count(const VdbProbe *probe)
{
    return probe->leaves_scanned;
}

bool
vdb_probe_widen(VdbProbe *probe, double factor)
{
    if (probe->leaves_scanned < probe->min_leaf_count)
        return false;
    probe->min_leaf_count = (int) ceil(factor * probe->leaves_scanned);
    return true;
}
