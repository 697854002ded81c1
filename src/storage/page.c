/*
 * page.c
 *    Writing whole pages, and checking every page that is read.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xloginsert.h"
#include "miscadmin.h"

#include "kernel/packed.h"
#include "storage/hint.h"
#include "storage/ring.h"

void
vdb_damaged(Relation index, const char *detail, ...)
{
    char text[256];
    va_list args;

    va_start(args, detail);
    vsnprintf(text, sizeof(text), detail, args);
    va_end(args);
    ereport(ERROR, errcode(ERRCODE_INDEX_CORRUPTED),
            errmsg("index \"%s\" is damaged", RelationGetRelationName(index)),
            errdetail_internal("%s", text), errhint("Rebuild the index with REINDEX."));
    pg_unreachable();
}

void
vdb_page_init(char *page, VdbPageKind kind, uint64 epoch)
{
    PageInit(page, BLCKSZ, sizeof(VdbPageOpaque));
    *vdb_page_opaque(page) = (VdbPageOpaque){epoch, InvalidBlockNumber, kind, false, VDB_PAGE_ID};
}

/* The word after the items. From there to the special space, WAL leaves a page out. */
static int
gap_word(const char *page)
{
    return Min(Max(vdb_page_used(page), VDB_PAGE_START), VDB_PAGE_END) / 4;
}

/* Of the special space, and of the header but for the fields that PostgreSQL sets. */
static uint32
frame_checksum(const char *page, BlockNumber block)
{
    const uint32 *words = (const uint32 *) page;
    uint32 sum = vdb_packed->checksum(words + offsetof(PageHeaderData, pd_lower) / 4, 2, block);

    return vdb_packed->checksum(words + VDB_PAGE_END / 4, sizeof(VdbPageOpaque) / 4, sum);
}

/* Of the items' words from `first` up to `end`. */
static uint32
items_checksum(const char *page, int first, int end)
{
    first = Max(first, VDB_PAGE_START / 4);
    return vdb_packed->checksum((const uint32 *) page + first, end - first,
                                (first - VDB_PAGE_START / 4) * VDB_CHECKSUM_STEP);
}

static uint32
page_checksum(const char *page, BlockNumber block)
{
    return frame_checksum(page, block) + items_checksum(page, 0, gap_word(page));
}

void
vdb_page_put(char *page, BlockNumber block, int offset, const void *data, int size)
{
    uint32 *sum = &((PageHeader) page)->pd_prune_xid;
    int gap = gap_word(page), end = Min((offset + size + 3) / 4, gap);
    bool in_frame = offset < VDB_PAGE_START || offset + size > VDB_PAGE_END;

    *sum -= items_checksum(page, offset / 4, end) + (in_frame ? frame_checksum(page, block) : 0);
    memcpy(page + offset, data, size);
    *sum += items_checksum(page, offset / 4, end);
    if (in_frame)
        *sum += frame_checksum(page, block) + items_checksum(page, gap, gap_word(page)) -
                items_checksum(page, gap_word(page), gap);
}

void
vdb_page_verify(Relation index, Buffer buffer)
{
    const char *page = BufferGetPage(buffer);
    BlockNumber block = BufferGetBlockNumber(buffer);

    LockBuffer(buffer, BUFFER_LOCK_SHARE);

    bool sound = ((const PageHeaderData *) page)->pd_prune_xid == page_checksum(page, block);

    LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
    if (!sound)
        vdb_damaged(index, "Block %u does not match its checksum.", block);
}

void
vdb_page_write(Relation index, ForkNumber fork, BlockNumber block, const char *page,
               BufferAccessStrategy strategy)
{
    Buffer buffer = ReadBufferExtended(index, fork, block, RBM_ZERO_AND_LOCK,
                                       vdb_ring_choose_strategy(strategy));

    START_CRIT_SECTION();
    memcpy(BufferGetPage(buffer), page, BLCKSZ);
    ((PageHeader) BufferGetPage(buffer))->pd_prune_xid =
        page_checksum(page, BufferGetBlockNumber(buffer));
    MarkBufferDirty(buffer);
    if (RelationNeedsWAL(index) || fork == INIT_FORKNUM)
        log_newpage_buffer(buffer, true);
    END_CRIT_SECTION();
    UnlockReleaseBuffer(buffer);
}

static void
check_page(Relation index, Buffer buffer, VdbPageKind kind, uint64 epoch)
{
    const VdbPageOpaque *opaque = vdb_page_opaque(BufferGetPage(buffer));

    if (likely(opaque->page_id == VDB_PAGE_ID && opaque->kind == kind && opaque->epoch <= epoch))
        return;

    if (opaque->epoch > epoch && TransactionStartedDuringRecovery())
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("canceling statement due to conflict with recovery"),
                errdetail("The primary has reused pages of index \"%s\" that the search needed.",
                          RelationGetRelationName(index)),
                errhint("Retry the statement, or turn on hot_standby_feedback."));
    vdb_damaged(index,
                "Block %u should be of kind %d, but is of kind %d and epoch " UINT64_FORMAT ".",
                BufferGetBlockNumber(buffer), kind, opaque->kind, opaque->epoch);
}

static Buffer
read_block(Relation index, BlockNumber block, BufferAccessStrategy strategy)
{
    bool known;

    /* To the buffer manager this would mean "extend the file". */
    if (unlikely(block == P_NEW))
        vdb_damaged(index, "A chain of pages ends early.");

    Buffer buffer = vdb_hint_read_extended(index, block, strategy, &known);

    if (unlikely(!known))
    {
        vdb_page_verify(index, buffer);
        vdb_hint_confirm(index, block, buffer);
    }
    return buffer;
}

Buffer
vdb_page_open(const VdbReader *reader, BlockNumber block, VdbPageKind kind)
{
    Buffer buffer = read_block(reader->index, block, reader->strategy);

    if (reader->locking)
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
    check_page(reader->index, buffer, kind, reader->epoch);
    return buffer;
}

void
vdb_page_close(const VdbReader *reader, Buffer buffer)
{
    if (reader->locking)
        LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
    ReleaseBuffer(buffer);
}

static Buffer
lock_page(Relation index, Buffer buffer, VdbPageKind kind, int mode)
{
    LockBuffer(buffer, mode);
    check_page(index, buffer, kind, PG_UINT64_MAX);
    return buffer;
}

Buffer
vdb_page_lock(Relation index, BlockNumber block, VdbPageKind kind, int mode)
{
    return lock_page(index, read_block(index, block, NULL), kind, mode);
}

Buffer
vdb_page_lock_exclusive(const VdbReader *reader, BlockNumber block, VdbPageKind kind)
{
    return lock_page(reader->index, read_block(reader->index, block, reader->strategy), kind,
                     BUFFER_LOCK_EXCLUSIVE);
}
