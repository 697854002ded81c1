/*
 * search.c
 *    The order of a search's rows: those that have a distance, a batch at a time, and before or
 *    after them those that have none.
 */
#include "postgres.h"

#include "engine/finder.h"
#include "engine/unranked.h"

/*
 * A search of this few rows is exact. The planner may sort such a table for one page of a query and
 * search it for the next, and the two must agree.
 */
#define MAX_TRIVIAL_ROW_COUNT 512

struct VdbSearch
{
    VdbRequest request;
    VdbFinder finder;

    VdbGroup groups[VDB_GROUPS];
    int group_count;
    int group;
    uint64 returned_count;

    VdbUnranked *unranked; /* of the current group */
    uint64 batch_size;
    uint64 left;        /* to return from the current batch */
    double last;        /* the upper bound of the row last returned */
    uint64 batch_count; /* of the batches that have ended */
};

static uint64
count_missing_rows(const VdbSearch *search)
{
    return search->request.k - Min(search->returned_count, search->request.k);
}

/*
 * An approximate search goes to the end of a page first, and then doubles its batches, so that its
 * sequence of rows does not depend on which page is requested. An exact one has only one sequence.
 */
static uint64
choose_batch_size(const VdbSearch *search)
{
    uint64 page_size = search->request.page_size, previous = search->batch_size;

    if (previous > 0)
        return previous < page_size ? page_size : 2 * previous;
    if (!search->finder.probed)
        return Max(count_missing_rows(search), 1);

    uint64 offset_in_page =
        (search->returned_count + page_size - search->request.k % page_size) % page_size;

    return page_size - offset_in_page;
}

static void
start_batch(VdbSearch *search)
{
    VdbFinder *finder = &search->finder;
    VdbCandidates *candidates = &finder->candidates;
    bool more = search->request.more;

    uint64 size = choose_batch_size(search);

    /* Rows without a distance that came first do not reduce the effort of the first page. */
    uint64 k = Max(size, Min(size + search->returned_count, search->request.page_size));

    candidates->k = vdb_finder_limit_batch(finder, k);
    search->left = search->batch_size = Min(size, candidates->k);
    candidates->keeps_all = more || search->batch_size < count_missing_rows(search);
    vdb_finder_gather(finder);

    /* An exact batch refines every row, so it is the last. */
    if (!finder->probed && candidates->keeps_all)
    {
        candidates->is_streaming = true;
        search->left = more ? PG_UINT64_MAX : count_missing_rows(search);
    }
}

static const VdbSource *
next_ranked(VdbSearch *search, ItemPointer tid)
{
    VdbCandidates *candidates = &search->finder.candidates;
    bool has_started = search->batch_size > 0;

    if (search->left == 0 &&
        !(search->request.ties && vdb_candidates_reach(candidates, search->last)))
    {
        search->batch_count += has_started;
        if (count_missing_rows(search) == 0 && !search->request.more)
            return NULL;
        start_batch(search);
    }
    search->left -= search->left > 0;
    return vdb_candidates_pop(candidates, tid, &search->last);
}

static const VdbSource *
next_unranked(VdbSearch *search, ItemPointer tid)
{
    if (count_missing_rows(search) == 0 && !search->request.ties && !search->request.more)
        return NULL;
    if (search->unranked == NULL)
        search->unranked = vdb_unranked_begin(&search->request, search->groups[search->group]);
    return vdb_unranked_next(search->unranked, tid);
}

const VdbSource *
vdb_search_next(VdbSearch *search, ItemPointer tid)
{
    const VdbShare *share = search->request.share;

    for (; search->group < search->group_count; search->group++)
    {
        /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the group is never negative */
        bool ranked = search->groups[search->group] == VDB_GROUP_RANKED;
        const VdbSource *source = ranked ? next_ranked(search, tid) : next_unranked(search, tid);

        if (source != NULL)
        {
            search->returned_count++;
            return source;
        }
        search->unranked = NULL;
        if ((count_missing_rows(search) == 0 && !search->request.more) ||
            (ranked && share != NULL && !isinf(share->kth)))
            search->group_count = 0;
    }
    return NULL;
}

uint64
vdb_search_count_batches(const VdbSearch *search)
{
    return search->batch_count;
}

void
vdb_search_end(VdbSearch *search)
{
    vdb_candidates_end(&search->finder.candidates);
}

static void
add_group(VdbSearch *search, bool wanted, VdbGroup group)
{
    search->groups[search->group_count] = group;
    search->group_count += wanted;
}

static uint64
count_coded_rows(const VdbRequest *request)
{
    uint64 row_count = 0;

    for (int source = 0; source < request->source_count; source++)
    {
        const VdbManifest *manifest = &request->sources[source].view->manifest;

        for (uint32 i = 0; i <= manifest->run_count; i++)
            row_count += vdb_manifest_part(manifest, i)->coded;
    }
    return row_count;
}

VdbSearch *
vdb_search_begin(const VdbRequest *request)
{
    VdbSearch *search = palloc0(sizeof(VdbSearch));
    VdbQuery *query = &search->finder.candidates.query;
    const VdbView *view = request->sources->view;

    search->request = *request;
    if (count_coded_rows(request) <= MAX_TRIVIAL_ROW_COUNT)
        search->request.recall = 1;
    search->finder.candidates.request = &search->request;
    for (int i = 1; i < request->source_count; i++)
        vdb_check_same_dims(view->type, (int) view->manifest.dim,
                            (int) request->sources[i].view->manifest.dim);

    if (request->query == NULL)
    {
        add_group(search, true, VDB_GROUP_ALL);
        return search;
    }
    if (request->query->dim == (int) view->manifest.dim)
        vdb_query_init(query, view, request->query, request->foreign);

    bool ranks = query->value != NULL && (query->norm > 0 || view->metric == VDB_METRIC_L2 ||
                                          view->metric == VDB_METRIC_L1);

    add_group(search, request->nulls_first, VDB_GROUP_NULLS);
    add_group(search, ranks && request->nans_first, VDB_GROUP_NANS);
    add_group(search, true, ranks ? VDB_GROUP_RANKED : VDB_GROUP_VECTORS);
    add_group(search, ranks && !request->nans_first, VDB_GROUP_NANS);
    add_group(search, !request->nulls_first, VDB_GROUP_NULLS);
    if (ranks)
        vdb_finder_begin(&search->finder);
    return search;
}
