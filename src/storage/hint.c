/*
 * hint.c
 *    A direct-mapped table of guesses, shared by all the relations that a backend reads.
 *
 * ReadRecentBuffer checks each guess, so a wrong one costs only time.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "port/pg_bitutils.h"
#include "storage/buf_internals.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "storage/hint.h"
#include "storage/ring.h"

/* Four bytes each. Only the parts of the table that are used take memory. */
#define MAX_HINTS (1 << 20)

/* A read from the kernel's cache is several times quicker. One that is not counts this many times.
 */
#define SLOW_MICROSECONDS 25
#define SLOW_ANSWERS 32

static Buffer *hints; /* negative until they are confirmed */
static uint32 hint_mask;
static int slow_answers;

static Buffer *
hint_for(Relation relation, BlockNumber block)
{
    if (unlikely(hints == NULL))
    {
        uint32 count = pg_nextpower2_32(Min(Max(NBuffers, 1024), MAX_HINTS));

        /* Unlike palloc0, calloc leaves fresh pages untouched. */
        hints = calloc(2 * (size_t) count, sizeof(Buffer));
        if (hints == NULL)
            ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
        hint_mask = count - 1;
    }

    /* Tables have a half of their own, since a forgotten index page is verified again. */
    Buffer *half = relation->rd_indam != NULL ? hints : hints + hint_mask + 1;

    return &half[(block + relation->rd_locator.relNumber * 0x9E3779B0U) & hint_mask];
}

/* ReadRecentBuffer leaves this out, and the hottest pages would be evicted first. */
static void
count_use(Buffer buffer)
{
    BufferDesc *descriptor = GetBufferDescriptor(buffer - 1);

    if (BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&descriptor->state)) < BM_MAX_USAGE_COUNT)
    {
        uint32 state = LockBufHdr(descriptor);

        if (BUF_STATE_GET_USAGECOUNT(state) < BM_MAX_USAGE_COUNT)
            state += BUF_USAGECOUNT_ONE;
        UnlockBufHdr(descriptor, state);
    }
}

/* Adjacent blocks are mostly read or written together, and so get adjacent buffers. */
static void
guess_neighbours(Relation relation, BlockNumber block, Buffer buffer)
{
    for (int step = -VDB_EXTENT_PAGES / 2; step <= VDB_EXTENT_PAGES / 2; step++)
    {
        Buffer *hint = hint_for(relation, block + step);

        if ((step == 0 || *hint == InvalidBuffer) && buffer + step > 0 && buffer + step <= NBuffers)
            *hint = -(buffer + step);
    }
}

Buffer
vdb_hint_read_extended(Relation relation, BlockNumber block, BufferAccessStrategy strategy,
                       bool *known)
{
    *known = false;
    if (RelationUsesLocalBuffers(relation))
        return ReadBuffer(relation, block);

    Buffer hint = *hint_for(relation, block), buffer = abs(hint);

    if (buffer != InvalidBuffer &&
        ReadRecentBuffer(relation->rd_locator, MAIN_FORKNUM, block, buffer))
    {
        if (strategy == NULL) /* a ring reuses only buffers with a low usage count */
            count_use(buffer);
        pgstat_count_buffer_read(relation);
        pgstat_count_buffer_hit(relation);
        *known = hint > 0;
        return buffer;
    }

    TimestampTz start = GetCurrentTimestamp();

    buffer = ReadBufferExtended(relation, MAIN_FORKNUM, block, RBM_NORMAL,
                                vdb_ring_choose_strategy(strategy));
    if (GetCurrentTimestamp() - start > SLOW_MICROSECONDS)
        slow_answers = SLOW_ANSWERS;
    guess_neighbours(relation, block, buffer);
    return buffer;
}

bool
vdb_hint_disk_is_slow(void)
{
    slow_answers -= slow_answers > 0;
    return slow_answers > 0;
}

void
vdb_hint_confirm(Relation relation, BlockNumber block, Buffer buffer)
{
    if (!BufferIsLocal(buffer))
        *hint_for(relation, block) = buffer;
}

void
vdb_hint_prepare(Relation relation, BlockNumber block)
{
    __builtin_prefetch(hint_for(relation, block));
}

const char *
vdb_hint_prefetch(Relation relation, BlockNumber block)
{
    Buffer buffer = abs(*hint_for(relation, block));

    if (buffer == InvalidBuffer)
        return NULL;

    char *page = BufferBlocks + (size_t) (buffer - 1) * BLCKSZ;

    __builtin_prefetch(GetBufferDescriptor(buffer - 1), 1);
    __builtin_prefetch(vdb_page_opaque(page));
    return page;
}
