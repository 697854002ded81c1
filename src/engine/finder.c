/*
 * finder.c
 *    Setting up a search's runs, and letting them take turns. They share the k-th distance.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/settings.h"
#include "engine/coverage.h"
#include "engine/shards.h"
#include "engine/terms.h"

/* When it wants one row in this many, a search is exact. */
#define EXACT_SHARE 16

/* A batch's k candidates may take this fraction of the memory limit. Its probes refine more. */
#define BATCH_MEMORY_DIVISOR 4

/* The k of an exact search that returns more rows than one batch can hold. */
#define STREAMING_BATCH_SIZE 64

void
vdb_finder_stop_probing(VdbFinder *finder)
{
    finder->probed = false;
    finder->probing.codes.count = 0;
    if (!finder->candidates.hopeful)
        return;
    vdb_candidates_hope(&finder->candidates, false);
    vdb_candidates_accept(&finder->candidates);
}

uint64
vdb_finder_limit_batch(VdbFinder *finder, uint64 row_count)
{
    bool fits =
        row_count <= vdb_search_memory_limit() / (BATCH_MEMORY_DIVISOR * sizeof(VdbCandidate));

    if (!fits)
        vdb_finder_stop_probing(finder);
    return fits ? row_count : STREAMING_BATCH_SIZE;
}

/* Goes on until no part has anything more that could be among the k nearest. */
static void
take_turns(VdbFinder *finder)
{
    vdb_refine_pool(finder);
    for (bool again = true; again;)
    {
        again = false;
        CHECK_FOR_INTERRUPTS();
        for (uint32 i = 0; i < finder->parts; i++)
        {
            again |= vdb_finder_step(finder, i);

            /* Each pass over the pool costs more, and moves the k-th distance less. */
            if (i + 1 == finder->parts || (again && (i & (i + 1)) == 0))
                again |= vdb_refine_pool(finder);
        }
        again = again || vdb_coverage_widen_probes(finder);
    }
}

static bool
any_to_scan(const VdbFinder *finder)
{
    for (uint32 i = 0; i < finder->parts; i++)
        if (finder->candidates.parts[i].stage == VDB_PART_TO_SCAN)
            return true;
    return false;
}

void
vdb_finder_gather(VdbFinder *finder)
{
    VdbCandidates *candidates = &finder->candidates;
    bool hopeful = finder->probed && candidates->passed == 0;

    if (hopeful)
    {
        vdb_candidates_hope(candidates, true);
        take_turns(finder);
        hopeful = candidates->hopeful;
    }
    vdb_candidates_hope(candidates, false);
    vdb_candidates_accept(candidates);
    if (!hopeful || candidates->passed > 0 || any_to_scan(finder))
        take_turns(finder);

    /* The probes stop at a radius, but only an exact search can say that no more rows are in it. */
    if (finder->probed && !isinf(candidates->request->radius) &&
        candidates->nearest_count < candidates->k)
    {
        vdb_finder_stop_probing(finder);
        take_turns(finder);
    }
}

static void
list_parts(VdbFinder *finder)
{
    const VdbSource *sources = finder->candidates.request->sources,
                    *end = sources + finder->candidates.request->source_count;
    size_t most = 0;

    for (const VdbSource *source = sources; source < end; source++)
        most += source->view->manifest.run_count + 1;
    finder->candidates.parts = palloc(most * sizeof(VdbPart));
    finder->listed = palloc0((end - sources) * sizeof(VdbRanges *));

    for (const VdbSource *source = sources; source < end; source++)
        for (uint32 i = 0; i <= source->view->manifest.run_count; i++)
        {
            const VdbRun *run = vdb_manifest_part(&source->view->manifest, i);

            if (run->coded == 0)
                continue;
            finder->candidates.parts[finder->parts++] =
                (VdbPart){.source = source,
                          .run = run,
                          .shared = source->shared ? vdb_shared_run(source->shared, i) : NULL};
            finder->coded += run->coded;
            source->work->runs++;
        }
}

static double
length_in_code_space(const VdbFinder *finder, VdbMetric metric)
{
    /* Any length gives the same order of products, and the rows' own gives the best estimates. */
    for (uint32 i = 0; i < finder->parts && metric == VDB_METRIC_IP; i++)
        if (vdb_norm_is_moderate(finder->candidates.parts[i].run->norm))
            return finder->candidates.parts[i].run->norm;
    return metric == VDB_METRIC_COSINE ? 1 : finder->candidates.query.norm;
}

static int
compare_gaps(const void *a, const void *b)
{
    const VdbPart *x = a, *y = b;

    return (x->gap > y->gap) - (x->gap < y->gap);
}

/* The nearest segment then sets a k-th distance that may rule the others out at a glance. */
static void
put_nearest_first(VdbFinder *finder, const float *point)
{
    for (VdbPart *part = finder->candidates.parts; part < finder->candidates.parts + finder->parts;
         part++)
    {
        const VdbView *view = part->source->view;
        VdbCursor cursor;

        part->gap = INFINITY;
        if (vdb_run_is_flat(part->run) || !vdb_norm_is_moderate(part->run->norm))
            continue;
        vdb_cursor_begin(&cursor, &view->reader, VDB_PAGE_CODES);
        vdb_cursor_seek(&cursor, part->run->root);
        vdb_cursor_read(&cursor, part->run->shards > 0 ? sizeof(VdbShardRoot) : sizeof(VdbRoot));
        part->gap =
            vdb_list_gap(vdb_cursor_read(&cursor, vdb_list_size(view->dim)), point, view->dim);
        vdb_cursor_end(&cursor);
        part->least = pow(Max(0.999 * sqrt(part->gap) - sqrtf(part->run->radius), 0), 2);
    }
    qsort(finder->candidates.parts, finder->parts, sizeof(VdbPart), compare_gaps);
    for (uint32 i = 1; i < finder->parts; i++)
        if (finder->candidates.parts[i].least > 0)
            finder->near -= finder->candidates.parts[i].run->coded;
}

void
vdb_finder_begin(VdbFinder *finder)
{
    const VdbRequest *request = finder->candidates.request;
    const VdbView *view = request->sources->view;

    list_parts(finder);
    finder->near = finder->coded;

    double length = length_in_code_space(finder, view->metric);

    finder->probed =
        request->recall < 1 && request->page_size < finder->coded / EXACT_SHARE &&
        (view->dim == 0 ? vdb_has_terms(view) : length == 0 || vdb_norm_is_moderate(length));
    if (!finder->probed)
        return;

    float *point = vdb_point_alloc(view->dim);

    vdb_quant->scale(finder->candidates.query.x, length, point, view->dim);
    finder->probing =
        (VdbProbing){.point = point,
                     .length = length,
                     .recall = request->recall,
                     .probes = request->probes,
                     .ef_search = request->ef_search,
                     .codes.max_count = (int) Min(vdb_search_memory_limit() / sizeof(VdbBounds),
                                                  INT_MAX / (4 * VDB_LANES))};
    if (request->source_count > 1 && view->metric != VDB_METRIC_IP && view->dim > 0)
        put_nearest_first(finder, point);
}
