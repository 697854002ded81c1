/*
 * term_build.c
 *    Inverting a run's rows, a window at a time: one pass counts each term's hits, and a second
 *    puts them in place.
 */
#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"

#include "base/interrupt.h"
#include "engine/terms.h"
#include "storage/keytree.h"

typedef struct Tally
{
    int32 index;
    char status;
    uint32 hits;
    uint32 next; /* the place of its next hit */
    double largest;
} Tally;

#define SH_PREFIX tallies
#define SH_ELEMENT_TYPE Tally
#define SH_KEY_TYPE int32
#define SH_KEY index
#define SH_HASH_KEY(table, key) murmurhash32(key)
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* While the table of tallies doubles, or they are sorted. */
#define BYTES_PER_TERM (4 * sizeof(Tally))

#define ST_SORT sort_tallies
#define ST_ELEMENT_TYPE Tally
#define ST_COMPARE(a, b) (((a)->index > (b)->index) - ((a)->index < (b)->index))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

typedef struct Build
{
    const VdbView *view;
    VdbWriter *writer;
    VdbKeyTreeWriter terms;
    VdbKeyTreeWriter rows;
    VdbTermsRoot root;
    uint64 lists;
    uint64 coded;

    /* The window in hand. */
    tallies_hash *tallies;
    VdbAddresses members;
    uint32 hits;
} Build;

static double
row_scale(const Build *build, const VdbRow *row)
{
    return build->view->metric == VDB_METRIC_COSINE ? 1 / sqrt(row->squares) : 1;
}

static void
count_row(Build *build, const VdbRow *row, VdbAddress address)
{
    VdbElements elements = vdb_row_elements(row);
    double scale = row_scale(build, row);

    for (int i = 0; i < elements.count; i++)
    {
        bool found;
        Tally *tally = tallies_insert(build->tallies, elements.indices[i], &found);
        double size = scale * fabsf(elements.x[i]);

        tally->hits = found ? tally->hits + 1 : 1;
        tally->largest = found ? Max(tally->largest, size) : size;
    }
    build->hits += elements.count;
    vdb_addresses_add(&build->members, address);
}

static void
place_hits(const Build *build, VdbHit *hits)
{
    VdbCursor cursor;

    vdb_cursor_begin(&cursor, &build->view->reader, VDB_PAGE_ROWS);
    for (size_t number = 0; number < build->members.count; number++)
    {
        vdb_check_interrupts();

        const VdbRow *row = vdb_row_read(&cursor, build->view, build->members.each[number]);
        VdbElements elements = vdb_row_elements(row);
        double scale = INT16_MAX * row_scale(build, row);

        for (int i = 0; i < elements.count; i++)
        {
            Tally *tally = tallies_lookup(build->tallies, elements.indices[i]);
            double steps = scale * elements.x[i] / tally->largest;

            hits[tally->next++] = (VdbHit){(uint16) number, (int16) (steps + copysign(0.5, steps))};
        }
    }
    vdb_cursor_end(&cursor);
}

static void
write_term(Build *build, const Tally *tally, const VdbHit *hits)
{
    char line[VDB_LINE_SIZE];
    const char *next = (const char *) (hits + tally->next - tally->hits);
    size_t left = tally->hits * sizeof(VdbHit), start = sizeof(VdbTerm);
    VdbAddress first = VDB_NO_ADDRESS;

    vdb_check_interrupts();
    memcpy(line, &(VdbTerm){tally->index, tally->hits, tally->largest / INT16_MAX}, start);
    for (; left > 0; start = 0)
    {
        size_t size = Min(left, sizeof(line) - start);

        memcpy(line + start, next, size);
        memset(line + start + size, 0, sizeof(line) - start - size);

        VdbAddress address = vdb_writer_put(build->writer, line, sizeof(line));

        first = start > 0 ? address : first;
        next += size;
        left -= size;
    }
    vdb_keytree_add(&build->terms, vdb_window_key(build->root.windows, tally->index), first);
}

static void
write_window(Build *build)
{
    VdbHit *hits = vdb_resize(NULL, build->hits, sizeof(VdbHit));
    Tally *sorted = vdb_resize(NULL, build->tallies->members, sizeof(Tally)), *tally;
    tallies_iterator iterator;
    uint32 count = 0, place = 0;

    tallies_start_iterate(build->tallies, &iterator);
    for (; (tally = tallies_iterate(build->tallies, &iterator)) != NULL; place += tally->hits)
        tally->next = place;
    place_hits(build, hits);

    tallies_start_iterate(build->tallies, &iterator);
    while ((tally = tallies_iterate(build->tallies, &iterator)) != NULL)
        sorted[count++] = *tally;
    sort_tallies(sorted, count);
    for (uint32 i = 0; i < count; i++)
        write_term(build, &sorted[i], hits);
    for (uint32 row = 0; row < build->members.count; row++)
        vdb_keytree_add(&build->rows, vdb_window_key(build->root.windows, row),
                        build->members.each[row]);

    build->lists += count;
    build->coded += build->members.count;
    build->root.windows++;
    build->root.widest = Max(build->root.widest, build->members.count);
    build->members.count = build->hits = 0;
    tallies_reset(build->tallies);
    pfree(hits);
    pfree(sorted);
}

void
vdb_build_terms(const VdbView *view, const VdbDirectory *rows, VdbWriter *writer, VdbRun *run)
{
    Build build = {.view = view,
                   .writer = writer,
                   .terms.writer = writer,
                   .rows.writer = writer,
                   .tallies = tallies_create(CurrentMemoryContext, 1024, NULL)};
    VdbBatch *batch = vdb_batch_create();
    size_t memory = vdb_build_memory() / 8 * 7;

    for (uint32 i = 0; i < rows->count; i++)
    {
        vdb_batch_read(batch, view, rows->extents[i], NULL);
        for (int j = 0; j < batch->count; j++)
        {
            if (vdb_batch_row(batch, j)->flags & VDB_ROW_DEAD)
                continue;
            count_row(&build, vdb_batch_row(batch, j), batch->addresses[j]);
            if (build.members.count == VDB_WINDOW_ROWS ||
                build.hits * sizeof(VdbHit) + build.tallies->members * BYTES_PER_TERM > memory)
                write_window(&build);
        }
    }
    if (build.members.count > 0)
        write_window(&build);
    tallies_destroy(build.tallies);

    build.root.terms = vdb_keytree_finish(&build.terms);
    build.root.rows = vdb_keytree_finish(&build.rows);
    run->root = vdb_writer_put(writer, &build.root, sizeof(build.root));
    run->coded = build.coded;
    run->lists = (uint32) Min(build.lists, PG_UINT32_MAX);
}
