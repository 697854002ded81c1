/*
 * strategy.c
 *    Choosing the way to a run's nearest rows, by what the filter has turned out to reject.
 *
 *     probe      its lists or shards, for as many rows as it has proved to hold within the k-th
 *                distance, rejected ones included
 *     postings   the codes of the rows whose filter column fits
 *     list       the rows whose ids the table's side can list, through another index or a scan
 *     scan       every row
 *
 * Only the first misses rows by design. The choice is made again at each turn, so a wrong estimate
 * costs at most a few times what the right one would have. Costs are rough nanoseconds.
 */
#include "postgres.h"

#include "engine/finder.h"
#include "engine/postings.h"
#include "engine/shard_probe.h"
#include "engine/terms.h"

/* Fetching a row from the table, without its filter. */
#define FETCH 600

/* Codes that a probe scans, beside the root of the run's rows times the rows that it is for. */
#define CODES_PER_ROOT 13

/* Rows that are refined for each that is within the k-th distance. */
#define REFINES_PER_ROW 4
#define POSTED_REFINES_PER_ROW 20

/* The planner's estimate is doubted once it would have had this many times the rows pass. */
#define DOUBT 4

#define SPARSE 0.25

/* The way of one part, for one turn. */
typedef struct Turn
{
    VdbFinder *finder;
    uint32 number;
    VdbPart *part;
    const VdbView *view;
    double wanted; /* how many of its nearest rows to probe for */
    double met;    /* how many it will take to find k that pass */
    bool doubtful;
} Turn;

/* The dimensions of a dense row that takes as long. */
static double
row_width(const Turn *turn)
{
    return (double) (turn->view->type == VDB_SPARSEVEC
                         ? vdb_mean_row_size(turn->part->run)
                         : vdb_fixed_size(turn->view) / sizeof(int16));
}

/* Whether a code says anything about its row's distance. */
static bool
codes_estimate(const Turn *turn)
{
    return turn->finder->probed && turn->view->dim > 0 && turn->view->metric != VDB_METRIC_L1;
}

static double
refine_cost(const Turn *turn)
{
    return 60 + row_width(turn) / 6;
}

static double
test_cost(const Turn *turn)
{
    return FETCH + turn->part->source->test_cost;
}

static double
probe_cost(const Turn *turn)
{
    double rows = (double) turn->part->run->coded;
    double codes = Min(CODES_PER_ROOT * sqrt(rows * turn->met), 2 * rows);

    return codes * (2 + turn->view->dim / 110.0) +
           turn->met * (REFINES_PER_ROW * refine_cost(turn) + test_cost(turn));
}

static double
scan_cost(const Turn *turn)
{
    return (double) turn->part->run->coded * (15 + row_width(turn) / 13) +
           turn->met * 2 * test_cost(turn);
}

static double
postings_cost(const Turn *turn)
{
    double codes = (double) turn->part->postings->codes;
    double refines = POSTED_REFINES_PER_ROW * (double) turn->finder->candidates.k;

    if (!codes_estimate(turn))
        return codes * refine_cost(turn);
    return codes * (1 + turn->view->dim / 160.0) + Min(refines, codes) * refine_cost(turn);
}

/* Finds the filter column that leaves the fewest rows, if the search tests any. */
static void
choose_postings(VdbPart *part)
{
    const VdbSource *source = part->source;

    if (source->tested == 0 || vdb_run_is_flat(part->run))
        return;

    VdbPostingsRoot root = vdb_postings_read(source->view, part->run, NULL);

    part->postings = palloc(sizeof(VdbPostings));
    part->postings->codes = PG_UINT64_MAX;
    for (int i = 0; i < source->tested; i++)
    {
        VdbPostings postings = vdb_postings_codes(source->view, &root, source->tests[i].column,
                                                  &source->tests[i].keys);

        if (postings.codes < part->postings->codes)
            *part->postings = postings;
    }
}

static void
estimate(Turn *turn)
{
    const VdbCandidates *candidates = &turn->finder->candidates;
    const VdbPart *part = turn->part;
    VdbSharedRun *shared = part->shared;
    double k = (double) candidates->k, rows = (double) part->run->coded;
    double accepted = (double) (shared ? pg_atomic_read_u64(&shared->accepted) : part->nearest);
    double rejected = (double) (shared ? pg_atomic_read_u64(&shared->rejected) : part->passed);
    double share = k * rows / Max((double) turn->finder->near, rows),
           passing = part->source->selectivity;
    bool lacking = isinf(vdb_candidates_kth(candidates));

    if (part->postings != NULL)
        passing = Min(passing, ((double) part->postings->codes + 1) / rows);
    if (lacking && candidates->hopeful)
        rejected += (double) part->hidden;

    turn->wanted = accepted + 1;
    if (part->stage == VDB_PART_FRESH || lacking)
        turn->wanted = Max(turn->wanted, share);
    turn->wanted = Min(turn->wanted, k) + rejected;

    turn->met = turn->wanted;
    if (part->stage == VDB_PART_FRESH)
        turn->met = share / passing;
    else if (lacking)
        turn->met = Max(turn->met, rejected * k / ((double) candidates->nearest_count + 1));
    turn->met = Min(turn->met, rows);
    turn->doubtful = rejected * passing > DOUBT * (accepted + 1);
}

static void
refine_addresses(void *state, VdbAddresses rows)
{
    const Turn *turn = state;

    vdb_refine_these(turn->finder, turn->number, rows);
}

static void
finish_part(const Turn *turn)
{
    vdb_candidates_accept(&turn->finder->candidates);
    turn->part->stage = VDB_PART_DONE;
}

/* Returns false unless the source has listed the rows that may pass. */
static bool
follow_list(Turn *turn, double budget)
{
    VdbFinder *finder = turn->finder;
    const VdbPart *part = turn->part;
    const VdbSource *source = part->source;
    const VdbRanges **listed = &finder->listed[vdb_source_number(finder, part)];

    /* The largest run asks for all. */
    if (*listed == NULL && part->run == vdb_manifest_part(&turn->view->manifest, 0))
        *listed = finder->candidates.request->list(source->caller, budget, refine_cost(turn),
                                                   turn->doubtful);
    if (*listed == NULL)
        return false;

    if (vdb_run_is_flat(part->run))
        vdb_refine_all(finder, turn->number, true);
    else
    {
        VdbPostingsRoot root = vdb_postings_read(turn->view, part->run, NULL);

        vdb_postings_visit_rows(turn->view, &root, *listed, refine_addresses, turn);
        finish_part(turn);
    }
    return true;
}

static void
follow_postings(Turn *turn)
{
    VdbFinder *finder = turn->finder;
    VdbPart *part = turn->part;

    part->source->work->postings += part->postings->codes;
    if (!finder->probed || turn->view->dim == 0)
    {
        vdb_postings_visit_targets(turn->view, part->postings, refine_addresses, turn);
        finish_part(turn);
        return;
    }

    float *origin = palloc(turn->view->dim * sizeof(float));

    vdb_postings_read(turn->view, part->run, origin);
    vdb_probe_codes(&finder->probing, turn->view, origin, part->postings->lists.entries,
                    part->postings->lists.count, part->source->work);
    part->stage = VDB_PART_POOLED;
}

static VdbStep
probe(const Turn *turn)
{
    const VdbCandidates *candidates = &turn->finder->candidates;
    VdbProbing *probing = &turn->finder->probing;
    VdbPart *part = turn->part;
    const VdbRun *run = part->run;
    VdbWork *work = part->source->work;
    double kth = vdb_finder_kth(turn->finder);

    if (vdb_run_is_flat(run))
    {
        vdb_probe_flat(probing, turn->view, run->root, run->coded, work);
        part->stage = VDB_PART_POOLED;
        return VDB_STEP_AGAIN;
    }
    if (part->stage == VDB_PART_FRESH && turn->view->dim == 0)
        part->terms = vdb_term_probe_begin(probing, &candidates->query, turn->view, run, work);
    else if (part->stage == VDB_PART_FRESH && run->shards > 0)
        part->shards = vdb_shard_probe_begin(probing, turn->view, run, work);
    else if (part->stage == VDB_PART_FRESH)
        part->lists = vdb_probe_begin(probing, turn->view, run, work);
    part->stage = VDB_PART_PROBING;
    if (part->terms != NULL)
        return vdb_term_probe_step(part->terms, turn->wanted, vdb_candidates_kth(candidates));
    return part->shards ? vdb_shard_probe_step(part->shards, turn->wanted, kth)
                        : vdb_probe_step(part->lists, turn->wanted, kth,
                                         turn->wanted > (double) candidates->k);
}

/* Whether the run's codes can say anything. */
static bool
has_use_for_codes(const Turn *turn)
{
    const VdbRun *run = turn->part->run;

    if (vdb_run_is_flat(run))
        return codes_estimate(turn);
    return turn->finder->probed &&
           (turn->view->dim == 0 ? run->lists > 0 : vdb_norm_is_moderate(run->norm));
}

/* An exact search may go on past its k-th distance without another batch, so it has only a radius.
 */
static bool
is_out_of_range(const VdbFinder *finder, const VdbPart *part)
{
    return part->least > 0 &&
           part->least >
               (finder->probed
                    ? vdb_finder_kth(finder)
                    : vdb_finder_map_distance(finder, finder->candidates.request->radius));
}

bool
vdb_finder_step(VdbFinder *finder, uint32 number)
{
    VdbPart *part = &finder->candidates.parts[number];
    Turn turn = {.finder = finder, .number = number, .part = part, .view = part->source->view};

    if (part->stage == VDB_PART_DONE || is_out_of_range(finder, part))
        return false;
    if (part->stage == VDB_PART_FRESH)
        choose_postings(part);
    estimate(&turn);
    finder->probing.codes.owner = number;

    bool coded = has_use_for_codes(&turn), pooled = coded && part->stage == VDB_PART_POOLED;
    double scanning = scan_cost(&turn);
    double probing = coded && part->stage != VDB_PART_TO_SCAN ? probe_cost(&turn) : INFINITY;
    double posting = part->postings && !pooled ? postings_cost(&turn) : INFINITY;

    /* A search that meets no rejected row stays with its probes, which the tuning speaks for. */
    if (coded && turn.met <= (double) finder->candidates.k && part->stage != VDB_PART_TO_SCAN)
        scanning = INFINITY;

    if (follow_list(&turn, Min(Min(probing, posting), scanning)))
        return true;
    if (pooled)
        return false;
    if (posting <= Min(probing, scanning) && (coded || !finder->probed || turn.view->dim == 0))
    {
        follow_postings(&turn);
        return true;
    }

    VdbStep step = probing <= scanning ? probe(&turn) : VDB_STEP_SCAN;

    if (step != VDB_STEP_SCAN)
        return step == VDB_STEP_AGAIN;

    /* A hopeful scan would have to keep every row. Another turn may yet find a better way. */
    bool reconsider = part->stage == VDB_PART_PROBING && probing <= scanning;

    part->stage = VDB_PART_TO_SCAN;
    if (reconsider || finder->candidates.hopeful)
        return reconsider;
    vdb_refine_all(finder, number, part->source->tested > 0 && part->source->selectivity < SPARSE);
    return true;
}
