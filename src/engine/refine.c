/*
 * refine.c
 *    Reading rows: those that the pool proposes, those of a list, or all of a run's.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/settings.h"
#include "engine/coverage.h"
#include "storage/directory.h"
#include "storage/prefetch.h"

/* Codes are taken from the pool this many at a time, or k at a time within these limits. */
#define MIN_TAKE 16
#define MAX_TAKE 256

/* A scan tests the nearest of its rows each time it has gathered this many. */
#define MAX_WAITING 16384

/* Nanoseconds to queue a row, against which a scan weighs testing a costly filter early. */
#define QUEUE_COST 50

/* While it has fewer than k rows, a search thinks again each time its rejections have doubled. */
#define FEW_REJECTIONS 32

static uint64
make_row_key(const VdbFinder *finder, const VdbPart *part, VdbAddress address)
{
    return address | (uint64) vdb_source_number(finder, part) << 48;
}

/*
 * Returns whether the row is new to this search, and this process's to refine. `owner` is the row's
 * in the pool, or NULL for a row from elsewhere, which is not proposed again.
 */
static bool
claim_row(VdbFinder *finder, VdbPart *part, VdbAddress address, const uint64 *owner)
{
    VdbVisitedSet *visited = &finder->probing.visited;
    uint64 key = make_row_key(finder, part, address);
    bool is_new = owner != NULL ? vdb_visited_add_row(visited, key, *owner)
                                : !part->refined || vdb_visited_lookup(visited->rows, key) == NULL;

    part->refined |= owner != NULL;
    return is_new &&
           (part->source->shared == NULL || vdb_shared_source_claim(part->source->shared, address));
}

/* Overwrites the addresses. `owners` is NULL unless they are from the pool. */
static void
refine_rows(VdbFinder *finder, uint32 number, VdbAddress *addresses, int count,
            const uint64 *owners)
{
    VdbPart *part = &finder->candidates.parts[number];
    const VdbView *view = part->source->view;
    size_t size = view->type == VDB_SPARSEVEC ? vdb_mean_row_size(part->run) : vdb_fixed_size(view);
    VdbPrefetch prefetch;
    int fresh = 0;

    for (int i = 0; i < count; i++)
    {
        addresses[fresh] = addresses[i];
        fresh += claim_row(finder, part, addresses[i], owners ? &owners[i] : NULL);
    }
    part->source->work->refines += fresh;
    vdb_cursor_begin(&finder->cursor, &view->reader, VDB_PAGE_ROWS);
    vdb_prefetch_begin(&prefetch, &finder->cursor, size, addresses, NULL, fresh);
    CHECK_FOR_INTERRUPTS();
    for (int i = 0; i < fresh; i++)
    {
        vdb_prefetch_item(&prefetch);

        double distance = vdb_candidates_refine(&finder->candidates, number,
                                                vdb_row_read(&finder->cursor, view, addresses[i]));

        if (owners != NULL)
            vdb_visited_set_distance(&finder->probing.visited,
                                     make_row_key(finder, part, addresses[i]), distance);
    }
    vdb_cursor_end(&finder->cursor);
}

/* The hash table doubles when it is 90% full, so leave room for one more take from the pool. */
static bool
is_visited_set_full(const VdbFinder *finder)
{
    return finder->probing.visited.rows->members >
           vdb_search_memory_limit() / sizeof(VdbVisitedRow) / 8 * 5;
}

/* In code space. Rows that only tie with the last of the stopping rule's sample are not needed. */
static double
get_take_limit(const VdbFinder *finder)
{
    double sample_limit = vdb_coverage_get_sample_limit(finder);

    if (!isinf(sample_limit))
        sample_limit = nextafter(sample_limit, -INFINITY);
    return vdb_finder_map_distance(finder,
                                   Max(vdb_candidates_kth(&finder->candidates), sample_limit));
}

bool
vdb_refine_pool(VdbFinder *finder)
{
    VdbCandidates *candidates = &finder->candidates;
    VdbPool *pool = &finder->probing.codes;
    uint64 patience = 2 * (candidates->passed + candidates->hidden) + FEW_REJECTIONS;
    int want = (int) Min(Max(candidates->k, MIN_TAKE), MAX_TAKE), taken;

    if (finder->probing.visited.rows == NULL && pool->count > 0)
        finder->probing.visited.rows = vdb_visited_create(CurrentMemoryContext, 200, NULL);
    while (pool->count > 0 && (taken = vdb_pool_take(pool, want, get_take_limit(finder))) > 0)
    {
        for (int first = 0, end = 0; first < taken; first = end)
        {
            uint32 part = (uint32) pool->taken_owners[first];

            while (end < taken && end < first + MAX_TAKE &&
                   (uint32) pool->taken_owners[end] == part)
                end++;
            if (candidates->parts[part].stage < VDB_PART_TO_SCAN)
                refine_rows(finder, part, pool->taken + first, end - first,
                            pool->taken_owners + first);
        }
        vdb_candidates_accept(candidates);
        if (is_visited_set_full(finder))
        {
            vdb_finder_stop_probing(finder);
            return true;
        }
        if (candidates->passed + candidates->hidden > patience &&
            isinf(vdb_candidates_kth(candidates)))
            return true;
        want = Min(2 * want, MAX_TAKE);
    }
    if (!finder->probed || !pool->is_lossy || pool->least_discarded > vdb_finder_kth(finder))
        return false;
    vdb_finder_stop_probing(finder);
    return true;
}

void
vdb_refine_these(VdbFinder *finder, uint32 number, VdbAddresses rows)
{
    for (size_t done = 0; done < rows.count; done += MAX_TAKE)
        refine_rows(finder, number, rows.each + done, (int) Min(rows.count - done, MAX_TAKE), NULL);
}

typedef struct Scan
{
    VdbFinder *finder;
    uint32 part;
    const VdbRanges *listed;
} Scan;

static void
scan_row(void *state, const VdbRow *row, VdbAddress address)
{
    const Scan *scan = state;
    VdbPart *part = &scan->finder->candidates.parts[scan->part];

    if (!vdb_row_may_pass(part->source, row) ||
        (scan->listed != NULL && !vdb_ranges_contain(scan->listed, vdb_row_id(row))) ||
        !claim_row(scan->finder, part, address, NULL))
        return;
    vdb_candidates_refine(&scan->finder->candidates, scan->part, row);
    part->source->work->refines++;
}

void
vdb_refine_all(VdbFinder *finder, uint32 number, bool sparse)
{
    VdbPart *part = &finder->candidates.parts[number];
    Scan scan = {finder, number, finder->listed[vdb_source_number(finder, part)]};
    VdbDirectory directory = {0};
    double testing_rows = (double) finder->candidates.k * part->source->test_cost / QUEUE_COST;
    double enough = Max(MAX_TAKE, testing_rows);

    vdb_directory_add_run(&directory, part->source->view, part->run);
    for (uint32 i = 0;; i++)
    {
        if (part->shared != NULL)
            i = pg_atomic_fetch_add_u32(&part->shared->next_extent, 1);
        if (i >= directory.count)
            break;
        if (directory.extents[i].kind == VDB_PAGE_ROWS)
            vdb_rows_visit(part->source->view, part->run, directory.extents[i], sparse, scan_row,
                           &scan);

        /* An early k-th distance lets us forget most rows, at the cost of some needless tests. */
        if ((double) finder->candidates.contender_count >= enough)
        {
            vdb_candidates_accept(&finder->candidates);
            enough = Max(MAX_WAITING, testing_rows);
        }
    }
    vdb_candidates_accept(&finder->candidates);
    part->stage = VDB_PART_DONE;
}
