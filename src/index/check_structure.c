/*
 * check_structure.c
 *    Verifying that extents have one owner, that counts are right and that codes lead to rows.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/resize.h"
#include "engine/cache.h"
#include "engine/postings.h"
#include "engine/terms.h"
#include "index/check.h"
#include "storage/directory.h"
#include "storage/extent.h"
#include "storage/keytree.h"
#include "storage/rows.h"

/* A bit for each place in an extent where a row could start. */
typedef struct Slots
{
    uint64 run;
    uint8 *rows;
    uint8 *live;
    uint8 *uncoded; /* live rows that no code has led to yet */
    size_t bytes;
} Slots;

typedef struct Checker
{
    const VdbView *view;
    const VdbRun *run;
    const VdbMapEntry *map; /* NULL if a merge has outdated the view */
    Slots *slots;           /* by extent */
    uint64 live;
    uint64 uncoded;
    uint64 codes;
} Checker;

static const VdbRanges all_keys = {.each = &(VdbRange){0, PG_UINT64_MAX}, .count = 1};

typedef void (*Visit)(Checker *checker, VdbAddress target);

static void
require(const Checker *checker, bool holds, const char *problem)
{
    if (!holds)
        vdb_damaged(checker->view->reader.index, "Run " UINT64_FORMAT " %s.", checker->run->id,
                    problem);
}

/* Returns -1 unless a row could start there. */
static int
slot_of(const Checker *checker, VdbAddress address)
{
    int size = (int) vdb_fixed_size(checker->view);
    int offset = vdb_address_offset(address) - VDB_PAGE_START;
    BlockNumber block = vdb_address_block(address), first = vdb_extent_block(vdb_extent_of(block));

    if (offset < 0 || offset >= BLCKSZ || offset % 8 != 0 || block - first >= VDB_EXTENT_PAGES)
        return -1;
    return (int) (block - first) * (BLCKSZ / size + 1) + offset / size;
}

static void
note_rows(Checker *checker, Slots *slots, const VdbBatch *batch, const float *zero)
{
    int dim = checker->view->dim;
    size_t bytes = VDB_EXTENT_PAGES * (BLCKSZ / vdb_fixed_size(checker->view) + 1) / 8;

    slots->bytes = bytes;
    slots->rows = palloc0(3 * bytes);
    slots->live = slots->rows + bytes;
    slots->uncoded = slots->live + bytes;
    for (int i = 0; i < batch->count; i++)
    {
        const VdbRow *row = vdb_batch_row(batch, i);
        uint32 slot = slot_of(checker, batch->addresses[i]);
        bool dense = vdb_type_is_dense(checker->view->type);
        float length = dense ? sqrtf(vdb_quant->gap(zero, row->steps, row->step, dim)) : 0;

        require(checker,
                !dense || (fabsf(length - (float) (row->norm > 0)) < 1e-3 && row->error < 1e-3),
                "has a damaged vector");
        slots->rows[slot / 8] |= 1 << slot % 8;
        if (!(row->flags & VDB_ROW_DEAD))
        {
            slots->live[slot / 8] |= 1 << slot % 8;
            checker->live++;
        }
    }
}

static void
check_rows(Checker *checker)
{
    const VdbView *view = checker->view;
    VdbBatch *batch = vdb_batch_create();
    float *zero = palloc0(view->dim * sizeof(float));
    VdbDirectory directory = {0};
    uint64 rows = 0, dead = 0;

    vdb_directory_add_run(&directory, view, checker->run);
    for (uint32 i = 0; i < directory.count; i++)
    {
        VdbExtent extent = directory.extents[i];
        Slots *slots = &checker->slots[extent.number];

        require(checker, slots->run == 0, "lists an extent that is listed already");
        require(checker,
                checker->map == NULL || vdb_map_kind(checker->map[extent.number]) == extent.kind,
                "lists an extent that is free or holds something else");
        slots->run = checker->run->id;
        vdb_batch_read(batch, view, extent, NULL);
        if (extent.kind == VDB_PAGE_ROWS)
            note_rows(checker, slots, batch, zero);
        rows += batch->count;
        for (int j = 0; j < batch->count; j++)
            dead += vdb_batch_row(batch, j)->flags & VDB_ROW_DEAD;
    }

    /* Since the view, the log may have grown and rows may have died. */
    bool grown = checker->run == &view->manifest.log && rows > checker->run->rows;

    require(checker, (rows == checker->run->rows || grown) && dead >= checker->run->dead,
            "does not have the rows that the manifest counts");
    vdb_batch_free(batch);
}

static void
check_owner(const Checker *checker, const VdbCursor *cursor)
{
    uint32 extent = vdb_extent_of(cursor->block);

    require(checker,
            extent < checker->view->manifest.extents &&
                (checker->map == NULL || (!vdb_map_retired(checker->map[extent]) &&
                                          vdb_map_owner(checker->map[extent]) == checker->run->id)),
            "has codes in an extent that it does not own");
}

/* Visits the targets of the codes at the cursor, which it releases. */
static void
visit_codes(Checker *checker, VdbCursor *cursor, uint64 count, Visit visit)
{
    size_t size = vdb_code_block_size(checker->view->dim);

    for (uint64 done = 0; done < count; done += VDB_LANES)
    {
        VdbCodeBlock block;

        memcpy(&block, vdb_cursor_read(cursor, size), sizeof(block));
        check_owner(checker, cursor);

        VdbAddress next = vdb_cursor_next(cursor, size);

        vdb_cursor_release(cursor);
        CHECK_FOR_INTERRUPTS();
        for (int lane = 0; lane < (int) Min(count - done, VDB_LANES); lane++)
        {
            require(checker, isfinite(block.add[lane]) && isfinite(block.scale[lane]),
                    "has a damaged code");
            visit(checker, vdb_address(block.targets.block[lane], block.targets.offset[lane]));
        }
        if (done + VDB_LANES < count)
            vdb_cursor_seek(cursor, next);
    }
    vdb_cursor_release(cursor);
}

static void
visit_row(Checker *checker, VdbAddress target)
{
    uint32 extent = vdb_extent_of(vdb_address_block(target));
    int slot = slot_of(checker, target);
    Slots *slots = extent < checker->view->manifest.extents ? &checker->slots[extent] : NULL;

    if (slot < 0 || slots == NULL || slots->run != checker->run->id || slots->rows == NULL ||
        !(slots->rows[slot / 8] >> slot % 8 & 1))
        require(checker, false, "has a code that leads to none of its rows");
    else
    {
        checker->uncoded -= slots->uncoded[slot / 8] >> slot % 8 & 1;
        slots->uncoded[slot / 8] &= ~(1 << slot % 8);
        checker->codes++;
    }
}

static void
open_cursor(const Checker *checker, VdbCursor *cursor, VdbAddress address)
{
    vdb_cursor_begin(cursor, &checker->view->reader, VDB_PAGE_CODES);
    vdb_cursor_seek(cursor, address);
    check_owner(checker, cursor);
}

typedef struct Codes
{
    VdbAddress address;
    uint32 count;
} Codes;

static Codes
read_list(const Checker *checker, VdbCursor *cursor)
{
    const VdbList *list = vdb_cursor_read(cursor, vdb_list_size(checker->view->dim));
    Codes codes = {list->codes, list->count};

    require(checker, isfinite(list->step) && isfinite(list->lift), "has a damaged list");
    return codes;
}

static void
visit_leaf(Checker *checker, VdbAddress target)
{
    VdbCursor cursor;

    open_cursor(checker, &cursor, target);
    visit_codes(checker, &cursor, read_list(checker, &cursor).count, visit_row);
    vdb_cursor_end(&cursor);
}

static void
check_lists(Checker *checker)
{
    VdbCursor cursor;

    open_cursor(checker, &cursor, checker->run->root);

    uint32 count = ((const VdbRoot *) vdb_cursor_read(&cursor, sizeof(VdbRoot)))->tops;
    uint64 leaves = 0;

    require(checker, count <= checker->run->lists, "has a damaged root");

    Codes *tops = palloc(count * sizeof(Codes));

    read_list(checker, &cursor);
    for (uint32 i = 0; i < count; i++)
        tops[i] = read_list(checker, &cursor);
    vdb_cursor_release(&cursor);

    for (uint32 i = 0; i < count; i++)
    {
        open_cursor(checker, &cursor, tops[i].address);
        visit_codes(checker, &cursor, tops[i].count, visit_leaf);
        leaves += tops[i].count;
    }
    require(checker, leaves == checker->run->lists,
            "does not have the lists that the manifest counts");
}

/* Collects the addresses at the end of a shard's file. */
typedef struct Tail
{
    uint64 skip;
    char *next;
} Tail;

static void
keep_tail(void *state, const char *data, size_t size)
{
    Tail *tail = state;
    size_t skipped = Min(tail->skip, size);

    memcpy(tail->next, data + skipped, size - skipped);
    tail->next += size - skipped;
    tail->skip -= skipped;
}

static void
check_shards(Checker *checker)
{
    VdbShards shards;
    VdbCursor cursor;

    open_cursor(checker, &cursor, checker->run->root);
    vdb_cursor_release(&cursor);
    vdb_shards_read(&shards, checker->view, checker->run);
    for (int i = 0; i < (int) checker->run->shards; i++)
    {
        const VdbShard *shard = &shards.each[i];
        VdbAddress *addresses = vdb_resize(NULL, shard->rows, sizeof(VdbAddress));

        vdb_shard_copy_file(
            &shards, i, keep_tail,
            &(Tail){shard->bytes - shard->rows * sizeof(VdbAddress), (char *) addresses});
        for (uint32 label = 0; label < shard->rows; label++)
            visit_row(checker, addresses[label]);
        pfree(addresses);
        if (shard->strays > 0)
        {
            open_cursor(checker, &cursor, shard->stray_codes);
            visit_codes(checker, &cursor, shard->strays, visit_row);
        }
        vdb_cache_verify(&shards, i);
    }
}

static VdbAddresses
read_tree(const Checker *checker, VdbAddress root)
{
    VdbAddresses found = {0};

    vdb_keytree_search(&checker->view->reader, root, &all_keys, false, vdb_addresses_add_all,
                       &found);
    return found;
}

static void
check_terms(Checker *checker)
{
    VdbTermsRoot root = vdb_terms_read(checker->view, checker->run);
    VdbAddresses rows = read_tree(checker, root.rows), terms = read_tree(checker, root.terms);
    VdbCursor cursor;

    for (size_t i = 0; i < rows.count; i++)
        visit_row(checker, rows.each[i]);
    require(checker, Min(terms.count, PG_UINT32_MAX) == checker->run->lists,
            "does not have the lists that the manifest counts");
    for (size_t i = 0, size = 0; i < terms.count; i++)
    {
        CHECK_FOR_INTERRUPTS();
        open_cursor(checker, &cursor, terms.each[i]);

        uint32 hits = ((const VdbTerm *) (cursor.page + cursor.offset))->hits;

        require(checker, hits <= root.widest, "has a damaged list");
        for (size_t left = sizeof(VdbTerm) + hits * sizeof(VdbHit); left > 0; left -= size)
            vdb_cursor_read_lines(&cursor, VDB_LINE_SIZE, left, &size);
        vdb_cursor_end(&cursor);
    }
}

/* Begins a pass in which something must lead to every live row of the run. */
static void
begin_pass(Checker *checker)
{
    for (Slots *slots = checker->slots; slots < checker->slots + checker->view->manifest.extents;
         slots++)
        if (slots->run == checker->run->id && slots->rows != NULL)
            memcpy(slots->uncoded, slots->live, slots->bytes);
    checker->uncoded = checker->live;
    checker->codes = 0;
}

static void
check_postings(Checker *checker)
{
    const VdbView *view = checker->view;
    VdbPostingsRoot root = vdb_postings_read(view, checker->run, NULL);

    for (int column = -1; column < (int) view->manifest.columns; column++)
    {
        VdbPostings codes =
            column < 0 ? (VdbPostings){0} : vdb_postings_codes(view, &root, column, &all_keys);
        VdbAddresses rows = column < 0 ? vdb_postings_rows(view, &root, &all_keys)
                                       : vdb_postings_targets(view, &codes);

        begin_pass(checker);
        for (size_t i = 0; i < rows.count; i++)
            visit_row(checker, rows.each[i]);
        require(checker, checker->uncoded == 0, "has a row that its postings lack");
        if (rows.each != NULL)
            pfree(rows.each);
    }
}

static void
check_run(Checker *checker)
{
    const VdbRun *run = checker->run;
    VdbCursor cursor;

    checker->live = 0;
    check_rows(checker);
    if (!vdb_run_is_flat(run))
        check_postings(checker);
    if (run->root == VDB_NO_ADDRESS && !vdb_run_is_flat(run))
        return; /* it is searched exactly */
    begin_pass(checker);
    if (vdb_has_terms(checker->view) && !vdb_run_is_flat(run))
        check_terms(checker);
    else if (run->shards > 0)
        check_shards(checker);
    else if (run->lists > 0)
        check_lists(checker);
    else if (run->coded > 0)
    {
        open_cursor(checker, &cursor, run->root);
        visit_codes(checker, &cursor, run->coded, visit_row);
    }
    require(checker, checker->codes >= run->coded && checker->codes <= 2 * run->coded,
            "does not have the codes that the manifest counts");

    /* The log's newest rows have codes that the view does not count. */
    require(checker, checker->uncoded == 0 || run == &checker->view->manifest.log,
            "has a row that no code leads to");
}

/* Whatever their owner, pages are either whole or were never written. */
static void
check_pages(Relation index)
{
    BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);

    for (BlockNumber block = 0, end = RelationGetNumberOfBlocks(index); block < end; block++)
    {
        Buffer buffer = ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_NORMAL, strategy);

        CHECK_FOR_INTERRUPTS();
        if (!PageIsNew(BufferGetPage(buffer)))
            vdb_page_verify(index, buffer);
        ReleaseBuffer(buffer);
    }
}

void
vdb_check_structure(const VdbView *view)
{
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "vdb check", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(memory);
    Checker checker = {
        .view = view,
        .map = vdb_map_read(view),
        .slots = palloc_extended(view->manifest.extents * sizeof(Slots),
                                 MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO),
    };
    VdbView later;

    vdb_view_read(&later, view->reader.index);
    check_pages(view->reader.index);
    if (later.manifest.merges != view->manifest.merges)
        checker.map = NULL;
    for (uint32 i = 0; i <= view->manifest.run_count; i++)
    {
        checker.run = vdb_manifest_part(&view->manifest, i);
        check_run(&checker);
    }
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(memory);
}
