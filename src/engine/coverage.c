/*
 * coverage.c
 *    The stopping rule for inverted lists.
 *
 * A run's calibration holds only for queries that resemble its rows, so it sets only the minimum
 * work. The nearest rows that the search has found then show how well centroid distances predict,
 * for this query, where its neighbours are. Each of those rows scores:
 *
 * - 1 if only one of its two lists has been scanned. This is capture-recapture: the more rows were
 *   found once, the more were not found at all.
 * - Up to 1 for how late its first list was scanned. Where recent lists still yield neighbours,
 *   the next ones will.
 *
 * The search widens until the mean score is under a limit that follows from the recall. The rows
 * of all runs form one sample, since each run may have too few of its own.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "engine/coverage.h"

/* At DEFAULT_MISS_RATE, the limit on the mean score of VDB_MIN_SAMPLE_SIZE rows. */
#define DEFAULT_MISS_RATE 0.05
#define DEFAULT_MAX_SCORE 0.55

/* The limit is proportional to this power of the miss rate. */
#define MISS_RATE_EXPONENT 0.5

/*
 * A small sample can be under the limit by chance, so the limit also grows by this power of the
 * sample size, up to a size of MAX_EFFECTIVE_SAMPLE_SIZE.
 */
#define SAMPLE_SIZE_EXPONENT 0.05
#define MAX_EFFECTIVE_SAMPLE_SIZE 100

/* Bounds on the factor by which one widening multiplies the scanned list counts. */
#define MIN_WIDENING 1.25
#define MAX_WIDENING 2

double
vdb_coverage_get_sample_limit(const VdbFinder *finder)
{
    /* An inverted index of sparse vectors misses no row. */
    if (finder->candidates.request->sources->view->dim == 0)
        return -INFINITY;
    return Min(vdb_visited_get_nearest_limit(&finder->probing.visited),
               finder->candidates.request->radius);
}

static bool
is_scanning_lists(const VdbPart *part)
{
    return part->stage == VDB_PART_PROBING && part->lists != NULL &&
           (uint64) vdb_probe_get_scanned_count(part->lists) < part->run->lists;
}

static double
score_row(const VdbVisitedRow *row, const VdbPart *part)
{
    if (!is_scanning_lists(part))
        return 0;
    return !row->is_found_twice +
           Min(2.0 * row->probe_rank / vdb_probe_get_scanned_count(part->lists), 1);
}

/* Returns the sample's mean score divided by its limit. */
static double
compute_score_ratio(const VdbFinder *finder)
{
    const VdbVisitedSet *visited = &finder->probing.visited;
    double limit =
        Max(vdb_candidates_kth(&finder->candidates), vdb_coverage_get_sample_limit(finder));
    double score = 0, sample_size = 0;

    /* Few rows are within the limit, so this test predicts better than the table's iterator. */
    limit = Min(limit, DBL_MAX);
    for (const VdbVisitedRow *row = visited->rows->data;
         row < visited->rows->data + visited->rows->size; row++)
        if ((row->status == vdb_visited_SH_IN_USE) & (row->distance <= limit))
        {
            score += score_row(row, &finder->candidates.parts[row->part]);
            sample_size++;
        }
    sample_size = Max(sample_size, VDB_MIN_SAMPLE_SIZE);

    double max_score = DEFAULT_MAX_SCORE *
                       pow((1 - finder->probing.recall) / DEFAULT_MISS_RATE, MISS_RATE_EXPONENT) *
                       pow(Min(sample_size, MAX_EFFECTIVE_SAMPLE_SIZE) / VDB_MIN_SAMPLE_SIZE,
                           SAMPLE_SIZE_EXPONENT);

    return score / sample_size / max_score;
}

bool
vdb_coverage_widen_probes(VdbFinder *finder)
{
    const VdbVisitedSet *visited = &finder->probing.visited;
    bool is_widened = false;

    if (!finder->probed || visited->rows == NULL || finder->probing.probes > 0)
        return false;

    double ratio = compute_score_ratio(finder);

    for (uint32 i = 0; ratio > 1 && i < finder->parts; i++)
        if (is_scanning_lists(&finder->candidates.parts[i]))
            is_widened |= vdb_probe_widen(finder->candidates.parts[i].lists,
                                          Min(Max(ratio, MIN_WIDENING), MAX_WIDENING));
    return is_widened;
}
