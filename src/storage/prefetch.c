/*
 * prefetch.c
 *    Following sequences of items through the pages that they are probably in.
 */
#include "postgres.h"

#include "base/resize.h"
#include "storage/extent.h"
#include "storage/hint.h"
#include "storage/prefetch.h"

/* Enough to cover the latency of memory, and little enough to stay in the nearest cache. */
#define LEAD_BYTES 10000

/* Has the disk read all the sequences' pages at once, as far as their extents go. */
static void
start_reads(const VdbPrefetch *prefetch)
{
    for (int i = 0; i < prefetch->count; i++)
    {
        BlockNumber first = vdb_address_block(prefetch->starts[i]);
        size_t bytes = vdb_address_offset(prefetch->starts[i]) +
                       prefetch->size * (prefetch->lengths ? prefetch->lengths[i] : 1);
        BlockNumber end = Min(first + bytes / BLCKSZ + 1,
                              vdb_extent_block(vdb_extent_of(first)) + VDB_EXTENT_PAGES);

        for (BlockNumber block = first; block < end; block++)
            PrefetchBuffer(prefetch->index, MAIN_FORKNUM, block);
    }
}

void
vdb_prefetch_begin(VdbPrefetch *prefetch, const VdbCursor *cursor, size_t size,
                   const VdbAddress *starts, const uint32 *lengths, int count)
{
    *prefetch = (VdbPrefetch){.index = cursor->reader->index,
                              .kind = cursor->kind,
                              .size = size,
                              .starts = starts,
                              .lengths = lengths,
                              .count = count};
    if (count > 0 && vdb_hint_disk_is_slow())
        start_reads(prefetch);
    for (int i = 0; i < count; i++)
        vdb_hint_prepare(prefetch->index, vdb_address_block(starts[i]));
    for (size_t lead = 0; lead < LEAD_BYTES; lead += size)
        vdb_prefetch_item(prefetch);
}

static void
move_to(VdbPrefetch *prefetch, BlockNumber block, int offset)
{
    prefetch->block = block;
    prefetch->offset = offset;
    prefetch->page = vdb_hint_prefetch(prefetch->index, block);
}

/* Returns how many of the bytes lie past the page. */
static inline int
fetch_lines(VdbPrefetch *prefetch, int size)
{
    int end = Min(prefetch->offset + size, VDB_PAGE_END), over = prefetch->offset + size - end;

    if (prefetch->page != NULL)
        for (int offset = prefetch->offset & -VDB_CACHE_LINE; offset < end;
             offset += VDB_CACHE_LINE)
            __builtin_prefetch(prefetch->page + offset, 0, 2);
    prefetch->offset = vdb_item_align(prefetch->kind, end);
    return over;
}

void
vdb_prefetch_item(VdbPrefetch *prefetch)
{
    if (prefetch->left == 0)
    {
        if (prefetch->count == 0)
            return;
        move_to(prefetch, vdb_address_block(*prefetch->starts),
                vdb_address_offset(*prefetch->starts));
        prefetch->left = prefetch->lengths ? *prefetch->lengths++ : 1;
        prefetch->starts++;
        prefetch->count--;
    }
    else if (prefetch->offset + prefetch->size > VDB_PAGE_END)
        move_to(prefetch, prefetch->block + 1, vdb_item_align(prefetch->kind, VDB_PAGE_START));

    int over = fetch_lines(prefetch, (int) prefetch->size);

    if (over > 0 && prefetch->kind == VDB_PAGE_ROWS)
    {
        move_to(prefetch, prefetch->block + 1, VDB_PAGE_START);
        fetch_lines(prefetch, over);
    }
    prefetch->left -= prefetch->left > 0;
}
