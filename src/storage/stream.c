/*
 * stream.c
 *    Writing and reading sequences of items.
 */
#include "postgres.h"

#include "base/resize.h"
#include "storage/extent.h"
#include "storage/ring.h"
#include "storage/stream.h"

static int
first_offset(VdbPageKind kind)
{
    return vdb_item_align(kind, VDB_PAGE_START);
}

/* Rows of 1,536 dimensions would leave a quarter of each page empty. */
#define MAX_WASTE 1024

static bool
starts_at(VdbPageKind kind, int offset, size_t size)
{
    return offset + size <= VDB_PAGE_END || offset == first_offset(kind) ||
           (kind == VDB_PAGE_ROWS && VDB_PAGE_END - offset > MAX_WASTE);
}

VdbAddress
vdb_item_end(VdbPageKind kind, VdbAddress address, size_t size)
{
    int over = vdb_address_offset(address) + (int) size - VDB_PAGE_END, room = vdb_item_room(kind);

    if (over <= 0)
        return address + size;
    return vdb_address(vdb_address_block(address) + 1 + (over - 1) / room,
                       first_offset(kind) + 1 + (over - 1) % room);
}

VdbAddress
vdb_item_place(VdbPageKind kind, VdbAddress end, size_t size)
{
    BlockNumber block = vdb_address_block(end);
    int offset = vdb_item_align(kind, vdb_address_offset(end));

    if (offset + size <= VDB_PAGE_END)
        return vdb_address(block, offset);

    VdbAddress place = starts_at(kind, offset, size) ? vdb_address(block, offset)
                                                     : vdb_address(block + 1, first_offset(kind));
    BlockNumber limit = vdb_extent_block(vdb_extent_of(block)) + VDB_EXTENT_PAGES;

    return vdb_address_block(vdb_item_end(kind, place, size)) < limit ? place : VDB_NO_ADDRESS;
}

void
vdb_writer_begin(VdbWriter *writer, Relation index, uint64 owner, VdbPageKind kind)
{
    *writer = (VdbWriter){.index = index,
                          .owner = owner,
                          .kind = kind,
                          .memory = CurrentMemoryContext,
                          .strategy = vdb_ring_get()};
}

static char *
staged_page(const VdbWriter *writer, BlockNumber block)
{
    return writer->pages[block - writer->first].data;
}

static void
write_staged(const VdbWriter *writer)
{
    for (int i = 0; i < VDB_EXTENT_PAGES; i++)
        vdb_page_write(writer->index, MAIN_FORKNUM, writer->first + i, writer->pages[i].data,
                       writer->strategy);
}

static void
next_extent(VdbWriter *writer)
{
    uint64 epoch;
    BlockNumber first =
        vdb_extent_block(vdb_extent_allocate(writer->index, writer->owner, writer->kind, &epoch));

    if (writer->pages == NULL)
        writer->pages =
            MemoryContextAlloc(writer->memory, VDB_EXTENT_PAGES * sizeof(PGAlignedBlock));
    else
    {
        vdb_page_opaque(staged_page(writer, vdb_address_block(writer->end)))->next = first;
        write_staged(writer);
    }

    for (int i = 0; i < VDB_EXTENT_PAGES; i++)
    {
        vdb_page_init(writer->pages[i].data, writer->kind, epoch);
        if (i + 1 < VDB_EXTENT_PAGES)
            vdb_page_opaque(writer->pages[i].data)->next = first + i + 1;
    }
    writer->extents++;
    writer->first = first;
    writer->end = vdb_address(first, first_offset(writer->kind));
}

VdbAddress
vdb_writer_put(VdbWriter *writer, const void *item, size_t size)
{
    VdbAddress address =
        writer->pages ? vdb_item_place(writer->kind, writer->end, size) : VDB_NO_ADDRESS;

    if (address == VDB_NO_ADDRESS)
    {
        next_extent(writer);
        address = writer->end;
    }

    BlockNumber block = vdb_address_block(address);
    int offset = vdb_address_offset(address);

    for (size_t done = 0; done < size; block++, offset = first_offset(writer->kind))
    {
        size_t piece = Min(size - done, (size_t) (VDB_PAGE_END - offset));
        char *page = staged_page(writer, block);

        memcpy(page + offset, (const char *) item + done, piece);
        ((PageHeader) page)->pd_lower = offset + piece;
        vdb_page_opaque(page)->continued |= done > 0 && writer->kind == VDB_PAGE_ROWS;
        done += piece;
    }
    writer->end = vdb_item_end(writer->kind, address, size);
    return address;
}

void
vdb_writer_finish(VdbWriter *writer)
{
    if (writer->pages == NULL)
        return;
    write_staged(writer);
    pfree(writer->pages);
    writer->pages = NULL;
}

BlockNumber
vdb_write_empty_extent(Relation index, uint64 owner, VdbPageKind kind)
{
    VdbWriter writer;

    vdb_writer_begin(&writer, index, owner, kind);
    writer.strategy = NULL; /* inserts and searches are about to use these pages */
    next_extent(&writer);
    vdb_writer_finish(&writer);
    return writer.first;
}

void
vdb_cursor_begin(VdbCursor *cursor, const VdbReader *reader, VdbPageKind kind)
{
    *cursor = (VdbCursor){.reader = reader, .kind = kind, .buffer = InvalidBuffer};
}

void
vdb_cursor_release(VdbCursor *cursor)
{
    if (cursor->buffer != InvalidBuffer)
        vdb_page_close(cursor->reader, cursor->buffer);
    cursor->buffer = InvalidBuffer;
}

void
vdb_cursor_end(VdbCursor *cursor)
{
    vdb_cursor_release(cursor);
    if (cursor->joined != NULL)
        pfree(cursor->joined);
}

void
vdb_cursor_seek(VdbCursor *cursor, VdbAddress address)
{
    BlockNumber block = vdb_address_block(address);

    cursor->offset = vdb_address_offset(address);
    if (cursor->buffer != InvalidBuffer && block == cursor->block)
        return;
    vdb_cursor_release(cursor);
    cursor->block = block;
    cursor->buffer = vdb_page_open(cursor->reader, block, cursor->kind);
    cursor->page = BufferGetPage(cursor->buffer);
}

VdbAddress
vdb_cursor_next(const VdbCursor *cursor, size_t size)
{
    int offset = vdb_item_align(cursor->kind, cursor->offset);

    if (starts_at(cursor->kind, offset, size))
        return vdb_address(cursor->block, offset);
    return vdb_address(vdb_page_opaque(cursor->page)->next, first_offset(cursor->kind));
}

static inline const void *
read_piece(VdbCursor *cursor, size_t size)
{
    cursor->offset = vdb_item_align(cursor->kind, cursor->offset);
    if (unlikely(cursor->offset + size > VDB_PAGE_END))
        vdb_cursor_seek(
            cursor, vdb_address(vdb_page_opaque(cursor->page)->next, first_offset(cursor->kind)));
    cursor->offset += (int) size;
    return cursor->page + cursor->offset - size;
}

static const void *
join_pieces(VdbCursor *cursor, size_t size)
{
    if (cursor->joined_size < size)
    {
        cursor->joined = vdb_resize(cursor->joined, size, 1);
        cursor->joined_size = size;
    }
    for (size_t done = 0, piece = VDB_PAGE_END - cursor->offset; done < size;)
    {
        memcpy(cursor->joined + done, read_piece(cursor, piece), piece);
        done += piece;
        piece = Min(size - done, (size_t) vdb_item_room(cursor->kind));
    }
    return cursor->joined;
}

const void *
vdb_cursor_read(VdbCursor *cursor, size_t size)
{
    if (unlikely(vdb_item_align(cursor->kind, cursor->offset) + size > VDB_PAGE_END))
    {
        vdb_cursor_seek(cursor, vdb_cursor_next(cursor, size));
        if (cursor->offset + size > VDB_PAGE_END)
            return join_pieces(cursor, size);
    }
    return read_piece(cursor, size);
}

const void *
vdb_cursor_read_lines(VdbCursor *cursor, size_t line, size_t most, size_t *size)
{
    const void *first = read_piece(cursor, line);
    size_t rest = (VDB_PAGE_END - cursor->offset) / line * line;

    *size = Min(most, line + rest);
    cursor->offset += (int) rest;
    return first;
}
