/*
 * listing.c
 *    Row ids from a B-tree, from any bitmap, or from a scan of the table.
 *
 * An index knows a row by the id at the head of its HOT chain, as ours does.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "base/settings.h"
#include "delegator/listing.h"

/* Nanoseconds for each id. */
#define BTREE_COST 30
#define BITMAP_COST 100

#define PAGES_AHEAD 3

void
vdb_listing_reset(VdbListing *listing)
{
    listing->ids = (VdbRanges){0};
    listing->id_mask = 0;
    listing->rows = 0;
    listing->begun = listing->whole = false;
}

void
vdb_listing_end(VdbListing *listing)
{
    if (listing->btree_scan != NULL)
        index_endscan(listing->btree_scan);
    ExecEndNode(listing->bitmap);
}

/* Widens the ranges to whole pages, and then to ever more pages, until at most `max_count` are
 * left. */
static void
coarsen_ids(VdbListing *listing, size_t max_count)
{
    VdbRanges *ids = &listing->ids;

    for (vdb_ranges_normalize(ids); ids->count > max_count; vdb_ranges_normalize(ids))
    {
        listing->id_mask = listing->id_mask << 1 | vdb_address(0, PG_UINT16_MAX);
        for (size_t i = 0; i < ids->count; i++)
            ids->each[i] = (VdbRange){ids->each[i].low & ~listing->id_mask,
                                      ids->each[i].high | listing->id_mask};
    }
}

/* As in a lossy bitmap, extra ids do no harm: the filter is tested on every row. */
static void
add_range(VdbListing *listing, VdbAddress low, VdbAddress high)
{
    VdbRanges *ids = &listing->ids;

    /* Growing the array doubles it, and sorting takes a copy. */
    if (ids->count == ids->capacity &&
        2 * ids->count * sizeof(VdbRange) > vdb_search_memory_limit())
        coarsen_ids(listing, ids->count / 2);
    vdb_ranges_add(ids, low & ~listing->id_mask, high | listing->id_mask);
}

static void
add_id(VdbListing *listing, BlockNumber block, OffsetNumber offset)
{
    add_range(listing, vdb_address(block, offset), vdb_address(block, offset));
    listing->rows++;
}

static void
add_page(VdbListing *listing, BlockNumber block)
{
    const FormData_pg_class *table = listing->scan->ss_currentRelation->rd_rel;

    add_range(listing, vdb_address(block, 0), vdb_address(block, PG_UINT16_MAX));
    listing->rows += Max(table->reltuples / (double) Max(table->relpages, 1), 1);
}

/* What another index's scan keeps must outlive this search's memory. */
static MemoryContext
enter_plan(const VdbListing *listing)
{
    return MemoryContextSwitchTo(listing->scan->ps.state->es_query_cxt);
}

/* A lone B-tree can be read an id at a time, which is quicker than a bitmap and can leave off. */
static bool
is_single_btree(const VdbListing *listing)
{
    const BitmapIndexScanState *node = (const BitmapIndexScanState *) listing->bitmap;

    return IsA(node, BitmapIndexScanState) &&
           node->biss_RelationDesc->rd_rel->relam == BTREE_AM_OID;
}

/* The bitmap node evaluates the scan keys, but its own descriptor supports only amgetbitmap. */
static void
restart_index_scan(VdbListing *listing)
{
    BitmapIndexScanState *node = (BitmapIndexScanState *) listing->bitmap;
    MemoryContext memory = enter_plan(listing);

    ExecReScan(listing->bitmap);
    if (is_single_btree(listing))
    {
        if (listing->btree_scan == NULL)
            listing->btree_scan = vdb_index_beginscan_like(listing->scan->ss_currentRelation, node,
                                                           listing->scan->ps.state->es_snapshot);
        index_rescan(listing->btree_scan, node->biss_ScanKeys, node->biss_NumScanKeys, NULL, 0);
    }
    MemoryContextSwitchTo(memory);
}

static void
read_btree(VdbListing *listing, double most)
{
    Instrumentation *instrument = listing->bitmap->instrument;
    double before = listing->rows;

    if (instrument != NULL)
        InstrStartNode(instrument);
    while (listing->rows <= most && !listing->whole)
    {
        MemoryContext memory = enter_plan(listing);
        ItemPointer tid = index_getnext_tid(listing->btree_scan, ForwardScanDirection);

        MemoryContextSwitchTo(memory);
        listing->whole = tid == NULL;
        if (tid != NULL)
            add_id(listing, ItemPointerGetBlockNumber(tid), ItemPointerGetOffsetNumber(tid));
    }
    if (instrument != NULL)
        InstrStopNode(instrument, listing->rows - before);
}

static void
add_bitmap_page(void *listing, BlockNumber block, const OffsetNumber *offsets, int count)
{
    CHECK_FOR_INTERRUPTS();
    if (count < 0)
        add_page(listing, block);
    for (int i = 0; i < count; i++)
        add_id(listing, block, offsets[i]);
}

static void
read_bitmap(VdbListing *listing)
{
    MemoryContext memory = enter_plan(listing);
    TIDBitmap *bitmap = (TIDBitmap *) MultiExecProcNode(listing->bitmap);

    MemoryContextSwitchTo(memory);
    vdb_visit_bitmap(bitmap, add_bitmap_page, listing);
    tbm_free(bitmap);
    listing->whole = true;
}

static void
read_index(VdbListing *listing, double budget, double per_row, bool doubtful)
{
    double most = budget / (per_row + (is_single_btree(listing) ? BTREE_COST : BITMAP_COST));

    if (listing->expected > most && !doubtful)
        return;
    if (!listing->begun)
        restart_index_scan(listing);
    listing->begun = true;

    double before = listing->rows;

    if (is_single_btree(listing))
        read_btree(listing, most);
    else
        read_bitmap(listing);
    listing->work->listed += (uint64) (listing->rows - before);
}

/*
 * A scan of wide rows mostly waits for memory. The next pages tend to be in the next buffers, with
 * their rows in the same places. A wrong guess is only a wasted hint to the CPU.
 */
static pg_attribute_always_inline void
fetch_ahead(const HeapTupleData *tuple, Buffer buffer)
{
    size_t lead = (size_t) PAGES_AHEAD * BLCKSZ;

    __builtin_prefetch(BufferGetPage(buffer) + lead);
    __builtin_prefetch((const char *) tuple->t_data + lead);
    __builtin_prefetch((const char *) tuple->t_data + tuple->t_len - 1 + lead);
}

static void
read_table(VdbListing *listing)
{
    ScanState *node = listing->scan;
    TupleTableSlot *slot = node->ss_ScanTupleSlot;
    TableScanDesc scan =
        table_beginscan(node->ss_currentRelation, node->ps.state->es_snapshot, 0, NULL);

    vdb_listing_reset(listing);
    node->ps.ps_ExprContext->ecxt_scantuple = slot;
    while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
    {
        BlockNumber block = ItemPointerGetBlockNumber(&slot->tts_tid);
        const HeapTupleData *tuple =
            TTS_IS_BUFFERTUPLE(slot) ? ((BufferHeapTupleTableSlot *) slot)->base.tuple : NULL;

        CHECK_FOR_INTERRUPTS();
        if (tuple != NULL)
            fetch_ahead(tuple, ((BufferHeapTupleTableSlot *) slot)->buffer);
        if (!ExecQualAndReset(listing->filter, node->ps.ps_ExprContext))
            continue;
        if (tuple != NULL && HeapTupleIsHeapOnly(tuple))
            add_page(listing, block);
        else
            add_id(listing, block, ItemPointerGetOffsetNumber(&slot->tts_tid));
    }
    table_endscan(scan);
    listing->whole = true;
    listing->rows = 0; /* having paid for it, we use it however long it is */
    listing->work->table_scans++;
}

const VdbRanges *
vdb_listing_get(VdbListing *listing, double budget, double per_row, bool doubtful)
{
    if (listing->bitmap != NULL && !listing->whole)
        read_index(listing, budget, per_row, doubtful);

    bool useful = listing->whole && listing->rows * per_row <= budget;

    if (!useful && listing->scan_cost > budget)
        return NULL;
    if (!useful)
        read_table(listing);
    vdb_ranges_normalize(&listing->ids);
    return &listing->ids;
}
