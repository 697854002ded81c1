/*
 * stream.h
 *    Sequences of items over chained pages.
 *
 * An item that does not fit in what is left of a page starts the next one, unless it is a row and
 * that would waste much. One that spans pages takes adjacent ones of one extent. Items carry no
 * size: whoever reads one knows it.
 */
#ifndef VDB_STREAM_H
#define VDB_STREAM_H

#include "storage/page.h"

/* Blocks of codes start on cache lines. */
static inline int
vdb_item_align(VdbPageKind kind, int offset)
{
    return (int) (kind == VDB_PAGE_CODES ? TYPEALIGN(64, offset) : TYPEALIGN(8, offset));
}

/* How much one page holds. */
static inline int
vdb_item_room(VdbPageKind kind)
{
    return VDB_PAGE_END - vdb_item_align(kind, VDB_PAGE_START);
}

/* Where an item at this address ends. */
extern VdbAddress vdb_item_end(VdbPageKind kind, VdbAddress address, size_t size);

/* Where an item goes that follows one ending at `end`; VDB_NO_ADDRESS if not in that extent. */
extern VdbAddress vdb_item_place(VdbPageKind kind, VdbAddress end, size_t size);

/* Writes extents that nobody else can reach yet. */
typedef struct VdbWriter
{
    Relation index;
    uint64 owner;
    VdbPageKind kind;
    BlockNumber first; /* of the extent being filled */
    VdbAddress end;    /* of the last item */
    uint32 extents;
    MemoryContext memory; /* the one that it was begun in */
    PGAlignedBlock *pages;
    BufferAccessStrategy strategy;
} VdbWriter;

extern void vdb_writer_begin(VdbWriter *writer, Relation index, uint64 owner, VdbPageKind kind);
extern VdbAddress vdb_writer_put(VdbWriter *writer, const void *item, size_t size);
extern void vdb_writer_finish(VdbWriter *writer);

/* Allocates an extent and fills it with empty, chained pages. Returns its first block. */
extern BlockNumber vdb_write_empty_extent(Relation index, uint64 owner, VdbPageKind kind);

typedef struct VdbCursor
{
    const VdbReader *reader;
    VdbPageKind kind;
    BlockNumber block;
    int offset;
    Buffer buffer; /* open, or InvalidBuffer */
    char *page;
    char *joined; /* for items that span pages */
    size_t joined_size;
} VdbCursor;

extern void vdb_cursor_begin(VdbCursor *cursor, const VdbReader *reader, VdbPageKind kind);
extern void vdb_cursor_seek(VdbCursor *cursor, VdbAddress address);

/* The next item. It is valid until the cursor is used again. */
extern const void *vdb_cursor_read(VdbCursor *cursor, size_t size);

/* As many of the next `most` bytes, in items of `line` bytes, as one page has. Sets *size. */
extern const void *vdb_cursor_read_lines(VdbCursor *cursor, size_t line, size_t most, size_t *size);

/* Where the next item will be read, if it has this size. */
extern VdbAddress vdb_cursor_next(const VdbCursor *cursor, size_t size);

/* Lets go of the page. The cursor can seek again. */
extern void vdb_cursor_release(VdbCursor *cursor);

/* Frees its memory too. */
extern void vdb_cursor_end(VdbCursor *cursor);

#endif
