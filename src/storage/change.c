/*
 * change.c
 *    Generic WAL records, without the copying and comparing of whole pages.
 *
 * GenericXLogFinish finds a change by comparing two images of each page, which takes several times
 * as long as the rest of an insert. Our callers know what they change, so we write the record's
 * fragments (offset, length, bytes) ourselves, and apply them just as generic_redo will. It also
 * leaves all other bytes alone, for the readers that hold only a pin.
 */
#include "postgres.h"

#include "access/xloginsert.h"
#include "miscadmin.h"

#include "storage/change.h"

typedef struct Fragment
{
    OffsetNumber offset;
    OffsetNumber length;
} Fragment;

void
vdb_change_begin(VdbChange *change, Relation index)
{
    change->index = index;
    change->pages = 0;
}

static void
add_fragment(VdbPageChange *page, size_t offset, const void *data, size_t size)
{
    char *end = page->delta + page->length;

    memcpy(end, &(Fragment){(OffsetNumber) offset, (OffsetNumber) size}, sizeof(Fragment));
    memcpy(end + sizeof(Fragment), data, size);
    page->length += (int) (sizeof(Fragment) + size);
}

void
vdb_change_put(VdbChange *change, Buffer buffer, const void *place, const void *data, size_t size)
{
    ptrdiff_t offset = (const char *) place - BufferGetPage(buffer);
    int i = 0;

    /* Places are computed from what pages say. */
    if (offset < 0 || offset + size > BLCKSZ)
        vdb_damaged(change->index, "A write would fall outside block %u.",
                    BufferGetBlockNumber(buffer));

    while (i < change->pages && change->page[i].buffer != buffer)
        i++;
    if (i == MAX_GENERIC_XLOG_PAGES)
        elog(ERROR, "too many pages in one change");
    if (i == change->pages)
    {
        change->page[i].buffer = buffer;
        change->page[i].length = 0;
        change->pages++;
    }

    /* Leave room for the checksum. */
    if (change->page[i].length + 2 * sizeof(Fragment) + size + sizeof(uint32) >
        sizeof(change->page[i].delta))
        elog(ERROR, "too many bytes in one change");
    add_fragment(&change->page[i], offset, data, size);
}

static void
apply(Buffer buffer, const char *delta, int length)
{
    BlockNumber block = BufferGetBlockNumber(buffer);
    Fragment fragment;

    for (const char *end = delta + length; delta < end; delta += fragment.length)
    {
        memcpy(&fragment, delta, sizeof(fragment));
        delta += sizeof(fragment);
        vdb_page_put(BufferGetPage(buffer), block, fragment.offset, delta, fragment.length);
    }
}

void
vdb_change_finish(VdbChange *change)
{
    START_CRIT_SECTION();
    for (int i = 0; i < change->pages; i++)
    {
        Buffer buffer = change->page[i].buffer;
        PageHeader page = (PageHeader) BufferGetPage(buffer);

        apply(buffer, change->page[i].delta, change->page[i].length);
        add_fragment(&change->page[i], offsetof(PageHeaderData, pd_prune_xid), &page->pd_prune_xid,
                     sizeof(uint32));
        MarkBufferDirty(buffer);
    }
    if (change->pages > 0 && RelationNeedsWAL(change->index))
    {
        XLogBeginInsert();
        for (int i = 0; i < change->pages; i++)
        {
            XLogRegisterBuffer(i, change->page[i].buffer, REGBUF_STANDARD);
            XLogRegisterBufData(i, change->page[i].delta, change->page[i].length);
        }

        XLogRecPtr lsn = XLogInsert(RM_GENERIC_ID, 0);

        for (int i = 0; i < change->pages; i++)
            PageSetLSN(BufferGetPage(change->page[i].buffer), lsn);
    }
    END_CRIT_SECTION();
}
