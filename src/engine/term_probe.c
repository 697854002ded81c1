/*
 * term_probe.c
 *    Summing a query's products with a window's rows, a term at a time, and proposing the best.
 *
 * Every sum is an upper bound, so no row is missed. Once there is a k-th product to beat, the long
 * lists of light terms are left unread, and the most that they could add is allowed for instead
 * (MaxScore: Turtle and Flood, 1995).
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "miscadmin.h"

#include "engine/terms.h"
#include "storage/hint.h"
#include "storage/keytree.h"

/* Refining a row takes as long as adding up this many hits. */
#define HITS_PER_ROW 500

/* Counting the rows that are left takes as long as adding up one hit for this many of them. */
#define ROWS_PER_HIT 16

/* Keeps a row that has a term apart from those that have none, whatever underflows. */
#define LEAST_PRODUCT 1e-30F

/* The rows that one step aims to propose. */
#define MIN_PROPOSED 24
#define MAX_PROPOSED 4096

typedef struct Term
{
    VdbAddress address;
    uint32 hits;
    double weight; /* of a step */
    double most;   /* that it adds to a row's product */
} Term;

typedef struct Window
{
    double floor; /* every row whose product may reach this has been proposed */
    uint32 proposed;
} Window;

struct VdbTermProbe
{
    VdbProbing *probing;
    const VdbQuery *query;
    const VdbView *view;
    VdbWork *work;
    VdbTermsRoot root;
    VdbRanges keys;
    VdbAddresses found;
    Window *windows;
    int height; /* of the sums, as a matrix */

    /* The window in hand. The sums are negated, in units, and infinite once they are proposed. */
    uint32 window;
    float *sums; /* NULL until it is opened */
    double unit;
    Term *lists;
    int count;
    int read;
};

VdbTermsRoot
vdb_terms_read(const VdbView *view, const VdbRun *run)
{
    VdbCursor cursor;

    vdb_cursor_begin(&cursor, &view->reader, VDB_PAGE_CODES);
    vdb_cursor_seek(&cursor, run->root);

    VdbTermsRoot root = *(const VdbTermsRoot *) vdb_cursor_read(&cursor, sizeof(root));

    vdb_cursor_end(&cursor);
    return root;
}

VdbTermProbe *
vdb_term_probe_begin(VdbProbing *probing, const VdbQuery *query, const VdbView *view,
                     const VdbRun *run, VdbWork *work)
{
    VdbTermProbe *probe = palloc(sizeof(VdbTermProbe));

    *probe = (VdbTermProbe){probing, query, view, work, .root = vdb_terms_read(view, run)};
    probe->height = (int) (probe->root.widest - 1) / VDB_COLUMNS + 1;
    probe->lists = palloc(query->value->elements.count * sizeof(Term));
    probe->windows = palloc(probe->root.windows * sizeof(Window));
    for (uint32 i = 0; i < probe->root.windows; i++)
        probe->windows[i] = (Window){.floor = INFINITY};
    return probe;
}

static void
look_up(VdbTermProbe *probe, VdbAddress tree)
{
    probe->found.count = 0;
    vdb_keytree_search(&probe->view->reader, tree, &probe->keys, false, vdb_addresses_add_all,
                       &probe->found);
    probe->keys.count = 0;
}

static void
add_key(VdbTermProbe *probe, uint32 number)
{
    uint64 key = vdb_window_key(probe->window, number);

    vdb_ranges_add(&probe->keys, key, key);
}

/* The most telling for their length come first. */
#define ST_SORT sort_lists
#define ST_ELEMENT_TYPE Term
#define ST_COMPARE(a, b)                                                                           \
    (((a)->most * (b)->hits < (b)->most * (a)->hits) -                                             \
     ((a)->most * (b)->hits > (b)->most * (a)->hits))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* For the rounding of an element to steps, and of the sums to floats. */
static double
spare_steps(const VdbTermProbe *probe)
{
    return 1 + (probe->count + 4) * 0x1p-8;
}

static void
open_window(VdbTermProbe *probe)
{
    const VdbElements *query = &probe->query->value->elements;
    VdbCursor cursor;

    for (int i = 0; i < query->count; i++)
        add_key(probe, query->indices[i]);
    look_up(probe, probe->root.terms);
    probe->count = (int) probe->found.count;
    probe->read = 0;
    probe->unit = DBL_MIN;
    for (int i = 0; i < probe->count; i++)
    {
        const char *page =
            vdb_hint_prefetch(probe->view->reader.index, vdb_address_block(probe->found.each[i]));

        if (page != NULL)
            __builtin_prefetch(page + vdb_address_offset(probe->found.each[i]));
    }

    vdb_cursor_begin(&cursor, &probe->view->reader, VDB_PAGE_CODES);
    for (int i = 0, own = 0; i < probe->count; i++)
    {
        vdb_cursor_seek(&cursor, probe->found.each[i]);

        const VdbTerm *term = vdb_cursor_read(&cursor, sizeof(VdbTerm));

        while (own + 1 < query->count && query->indices[own] < term->index)
            own++;

        double weight = query->x[own] * term->step;

        probe->lists[i] = (Term){probe->found.each[i], term->hits, weight,
                                 fabs(weight) * (INT16_MAX + spare_steps(probe))};
        probe->unit += probe->lists[i].most;
    }
    vdb_cursor_end(&cursor);
    sort_lists(probe->lists, probe->count);
    probe->sums = palloc0(sizeof(float) * VDB_COLUMNS * probe->height);
}

static void
leave_window(VdbTermProbe *probe)
{
    if (probe->sums != NULL)
        pfree(probe->sums);
    probe->sums = NULL;
    probe->window = (probe->window + 1) % probe->root.windows;
}

static void
add_list(VdbTermProbe *probe, const Term *list)
{
    float weight = (float) (list->weight / probe->unit), *sums = probe->sums;
    float spare = (float) (fabsf(weight) * spare_steps(probe)) + LEAST_PRODUCT;
    size_t left = sizeof(VdbTerm) + list->hits * sizeof(VdbHit), skip = sizeof(VdbTerm);
    VdbCursor cursor;

    CHECK_FOR_INTERRUPTS();
    vdb_cursor_begin(&cursor, &probe->view->reader, VDB_PAGE_CODES);
    vdb_cursor_seek(&cursor, list->address);
    for (size_t size; left > 0; left -= size, skip = 0)
    {
        const char *lines = vdb_cursor_read_lines(&cursor, VDB_LINE_SIZE, left, &size);

#pragma GCC unroll 4
        for (const VdbHit *hit = (const VdbHit *) (lines + skip);
             hit < (const VdbHit *) (lines + size); hit++)
            sums[hit->row] -= weight * (float) hit->steps + spare;
    }
    vdb_cursor_end(&cursor);
    probe->work->lists++;
    probe->work->codes += list->hits;
}

/* The sum that a row needs, in order to reach this product with `unread` added to it. */
static float
limit_for(const VdbTermProbe *probe, double product, double unread)
{
    float limit = (float) Max(Min((unread - product) / probe->unit, 2), -2);

    return product > unread ? Min(limit, -FLT_MIN) : limit;
}

/* Reads lists until refining the rows that are left is quicker. Returns what the rest may add. */
static double
read_lists(VdbTermProbe *probe, double product)
{
    for (int rows = (int) probe->root.widest;;)
    {
        double unread = 0, hits = 0;

        for (int i = probe->read; i < probe->count; i++)
        {
            unread += probe->lists[i].most;
            hits += probe->lists[i].hits;
        }
        if (hits == 0 ||
            (unread < product && hits * ROWS_PER_HIT > rows &&
             hits > HITS_PER_ROW * (double) vdb_quant->count_at_most(
                                       probe->sums, rows, limit_for(probe, product, unread))))
            return unread;

        /* As much again as looking costs, and at least enough for a look to be of use. */
        for (double done = 0;
             probe->read < probe->count && (done * ROWS_PER_HIT < rows || unread >= product);)
        {
            const Term *list = &probe->lists[probe->read++];

            add_list(probe, list);
            done += list->hits;
            unread -= list->most;
        }
    }
}

/*
 * Proposes about `want` of the best rows at or below the limit. Returns a sum that no row is now
 * left at or below, which is minus infinity if too many tie.
 */
static float
propose(VdbTermProbe *probe, int want, float limit)
{
    float least[VDB_COLUMNS];
    int size = probe->height * VDB_COLUMNS, column = 0;

    vdb_quant->minima(probe->sums, probe->height, least);

    float cut = want < VDB_COLUMNS / 4 ? vdb_quant->cut(least, VDB_COLUMNS, want, limit)
                                       : vdb_quant->cut(probe->sums, size, want, limit);

    for (; column < VDB_COLUMNS && probe->keys.count < 3 * (size_t) want; column++)
        for (int row = least[column] <= cut ? column : size; row < size; row += VDB_COLUMNS)
            if (probe->sums[row] <= cut)
            {
                probe->sums[row] = INFINITY;
                add_key(probe, row);
            }
    probe->windows[probe->window].proposed += probe->keys.count;
    vdb_ranges_normalize(&probe->keys);
    look_up(probe, probe->root.rows);
    vdb_pool_add_targets(&probe->probing->codes, probe->found.each, (int) probe->found.count,
                         VDB_LEAST_BOUND);
    return column == VDB_COLUMNS ? cut : -INFINITY;
}

VdbStep
vdb_term_probe_step(VdbTermProbe *probe, double k, double kth)
{
    double product = probe->view->metric == VDB_METRIC_IP ? -kth : (1 - kth) * probe->query->norm;

    for (uint32 passed = 0; probe->windows[probe->window].floor <= product; passed++)
    {
        leave_window(probe);
        if (passed == probe->root.windows)
            return VDB_STEP_DONE;
    }
    if (probe->sums == NULL)
        open_window(probe);

    Window *window = &probe->windows[probe->window];

    /* The rows that have none of the terms all tie, so leave them until the others are not enough.
     */
    double sought = window->floor > DBL_MIN ? Max(product, DBL_MIN) : product;
    double unread = read_lists(probe, sought);
    int want = (int) Min(Max(2 * k, MIN_PROPOSED) + 2 * window->proposed, MAX_PROPOSED);
    float limit = limit_for(probe, sought, unread);
    float cut = propose(probe, want, limit);

    window->floor = Min(window->floor, cut == limit ? sought : unread - cut * probe->unit);

    /* A filter may pass none of this window's rows. */
    if (isinf(kth) || window->floor <= product)
        leave_window(probe);
    return VDB_STEP_AGAIN;
}
