/*
 * rows.c
 *    Reading extents of rows, and marking rows dead.
 */
#include "postgres.h"

#include "base/interrupt.h"
#include "storage/change.h"
#include "storage/extent.h"
#include "storage/hint.h"
#include "storage/rows.h"

#define MAX_EXTENT_ROWS ((size_t) VDB_EXTENT_PAGES * BLCKSZ / VDB_BARE_SIZE)

void
vdb_addresses_add_all(void *addresses, const uint64 *keys, const VdbAddress *each, int count)
{
    for (int i = 0; i < count; i++)
        vdb_addresses_add(addresses, each[i]);
}

VdbBatch *
vdb_batch_create(void)
{
    VdbBatch *batch = palloc0(sizeof(VdbBatch));

    batch->addresses = palloc(MAX_EXTENT_ROWS * sizeof(VdbAddress));
    batch->starts = palloc(MAX_EXTENT_ROWS * sizeof(uint32));
    batch->rows = palloc((size_t) VDB_EXTENT_PAGES * BLCKSZ);
    return batch;
}

void
vdb_batch_free(VdbBatch *batch)
{
    pfree(batch->addresses);
    pfree(batch->starts);
    pfree(batch->rows);
    pfree(batch);
}

/* Moves the cursor to where a row could start, and returns whether one does. */
static inline bool
seek_row(VdbCursor *cursor, VdbAddress address)
{
    vdb_cursor_seek(cursor, address);
    return cursor->offset < vdb_page_used(cursor->page) &&
           (cursor->offset > VDB_PAGE_START || !vdb_page_opaque(cursor->page)->continued);
}

static inline size_t
size_at(const VdbCursor *cursor, const VdbView *view)
{
    return cursor->kind == VDB_PAGE_BARE
               ? VDB_BARE_SIZE
               : vdb_row_size((const VdbRow *) (cursor->page + cursor->offset), view);
}

/* Where the next row of the extent would be, or VDB_NO_ADDRESS. */
static inline VdbAddress
next_row(VdbCursor *cursor, const VdbView *view, VdbAddress address, size_t size)
{
    VdbAddress end = vdb_item_end(cursor->kind, address, size);

    /* Its size is not known yet, but the page says whether it is there. */
    if (view->type == VDB_SPARSEVEC && cursor->kind == VDB_PAGE_ROWS)
        return seek_row(cursor, end)
                   ? end
                   : vdb_item_place(cursor->kind, vdb_address(cursor->block, VDB_PAGE_END),
                                    sizeof(VdbRow));
    return vdb_item_place(cursor->kind, end, size);
}

static void
read_rows(VdbBatch *batch, const VdbView *view, VdbExtent extent, const VdbSample *sample,
          bool whole)
{
    /* The log's pages may be growing, and we go by what they say they hold. */
    VdbReader reader = {view->reader.index, view->reader.epoch, .locking = true,
                        .strategy = view->reader.strategy};
    size_t size = extent.kind == VDB_PAGE_BARE ? VDB_BARE_SIZE : vdb_fixed_size(view);
    BlockNumber first = vdb_extent_block(extent.number);
    VdbCursor cursor;

    Assert(sample == NULL || view->type != VDB_SPARSEVEC);
    vdb_check_interrupts();
    vdb_cursor_begin(&cursor, &reader, extent.kind);
    batch->count = batch->pages = 0;
    batch->starts[0] = 0;
    for (VdbAddress address = vdb_address(first, VDB_PAGE_START); address != VDB_NO_ADDRESS;
         address = next_row(&cursor, view, address, size))
    {
        if (sample != NULL && !vdb_is_sampled(sample, address))
            continue;
        if (!seek_row(&cursor, address))
            break;
        size = size_at(&cursor, view);

        size_t copied = whole ? size : VDB_BARE_SIZE;

        memcpy(vdb_batch_row(batch, batch->count), vdb_cursor_read(&cursor, copied), copied);
        batch->addresses[batch->count++] = address;
        batch->starts[batch->count] = batch->starts[batch->count - 1] + copied;
        batch->pages =
            (int) (vdb_address_block(vdb_item_end(extent.kind, address, size)) - first) + 1;
    }
    vdb_cursor_end(&cursor);
}

void
vdb_batch_read(VdbBatch *batch, const VdbView *view, VdbExtent extent, const VdbSample *sample)
{
    read_rows(batch, view, extent, sample, true);
}

void
vdb_batch_read_ids(VdbBatch *batch, const VdbView *view, VdbExtent extent)
{
    read_rows(batch, view, extent, NULL, false);
}

static pg_attribute_always_inline void
fetch_row(const char *page, int start, int end, bool sparse)
{
    for (int line = start & -64; line < end; line += sparse ? BLCKSZ : 64)
        __builtin_prefetch(page + line, 0, 2);
    __builtin_prefetch(page + end - 1, 0, 2);
}

void
vdb_rows_visit(const VdbView *view, const VdbRun *run, VdbExtent extent, bool sparse,
               VdbRowVisitor visit, void *state)
{
    VdbReader reader = view->reader;

    BlockNumber first = vdb_extent_block(extent.number);
    const char *guesses[VDB_EXTENT_PAGES + 1] = {0};
    VdbCursor cursor;

    reader.locking |= run == &view->manifest.log;
    vdb_check_interrupts();
    vdb_cursor_begin(&cursor, &reader, VDB_PAGE_ROWS);
    for (int page = 0; page <= VDB_EXTENT_PAGES; page++)
        guesses[page] = vdb_hint_prefetch(reader.index, first + page);
    for (VdbAddress address = vdb_address(first, VDB_PAGE_START);
         address != VDB_NO_ADDRESS && seek_row(&cursor, address);)
    {
        int size = (int) size_at(&cursor, view);
        const char *ahead = guesses[cursor.block - first + 1];

        /* The CPU does not read ahead across pages by itself. */
        if (ahead != NULL)
            fetch_row(ahead, cursor.offset, Min(cursor.offset + size, BLCKSZ), sparse);
        visit(state, vdb_cursor_read(&cursor, size), address);
        address = next_row(&cursor, view, address, size);
    }
    vdb_cursor_end(&cursor);
}

void
vdb_rows_mark_dead(const VdbReader *reader, VdbPageKind kind, const VdbAddress *addresses,
                   int count)
{
    for (int i = 0; i < count;)
    {
        BlockNumber block = vdb_address_block(addresses[i]);
        Buffer buffer = vdb_page_lock_exclusive(reader, block, kind);
        VdbChange change;

        vdb_change_begin(&change, reader->index);
        for (; i < count && vdb_address_block(addresses[i]) == block; i++)
        {
            VdbRow *row = (VdbRow *) (BufferGetPage(buffer) + vdb_address_offset(addresses[i]));

            VDB_CHANGE_SET(&change, buffer, row->flags, row->flags | VDB_ROW_DEAD);
        }
        vdb_change_finish(&change);
        UnlockReleaseBuffer(buffer);
    }
}
