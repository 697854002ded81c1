/*
 * page.h
 *    The pages of an index, and reading them safely.
 *
 * Block 0 is the metapage. The rest of the file is extents of VDB_EXTENT_PAGES pages, with a map
 * page before each group of them (extent.c). Pages hold items one after another, up to pd_lower.
 * A page has a checksum of its own, in pd_prune_xid, which a process verifies when it first comes
 * to the page in a buffer.
 *
 * Lock order: heavyweight locks (locks.h), the relation extension lock, the metapage, other pages.
 */
#ifndef VDB_PAGE_H
#define VDB_PAGE_H

#include "storage/bufmgr.h"
#include "storage/bufpage.h"
#include "utils/rel.h"

#define VDB_META_BLOCK 0
#define VDB_EXTENT_PAGES 16
#define VDB_PAGE_ID 0xFFDB

typedef enum VdbPageKind
{
    VDB_PAGE_META,
    VDB_PAGE_MAP,
    VDB_PAGE_ROWS,  /* rows with their vectors */
    VDB_PAGE_BARE,  /* rows that have no distance: NULLs, and zero vectors under cosine */
    VDB_PAGE_CODES, /* what a run builds over its rows */
} VdbPageKind;

/*
 * Special space of every page.
 *
 * Invariant: a page that a manifest leads to is stamped with that manifest's epoch or an earlier
 * one, and is stamped with a later one when it is reused. A stale reader can always tell.
 */
typedef struct VdbPageOpaque
{
    uint64 epoch;
    BlockNumber next; /* where the items go on */
    uint8 kind;
    uint8 continued; /* whether it starts in the middle of a row */
    uint16 page_id;  /* last, for inspection tools */
} VdbPageOpaque;

static_assert(sizeof(VdbPageOpaque) == 16, "on-disk layout changed");
static_assert(BLCKSZ == 8192, "vdb needs the default block size");

#define VDB_PAGE_START ((int) MAXALIGN(SizeOfPageHeaderData))
#define VDB_PAGE_END ((int) (BLCKSZ - sizeof(VdbPageOpaque)))

/* A block and an offset in it. No item is in block 0. */
typedef uint64 VdbAddress;

#define VDB_NO_ADDRESS 0

static inline VdbAddress
vdb_address(BlockNumber block, int offset)
{
    return (uint64) block << 16 | (uint16) offset;
}

static inline BlockNumber
vdb_address_block(VdbAddress address)
{
    return (BlockNumber) (address >> 16);
}

static inline int
vdb_address_offset(VdbAddress address)
{
    return (uint16) address;
}

static inline VdbPageOpaque *
vdb_page_opaque(char *page)
{
    return (VdbPageOpaque *) (page + VDB_PAGE_END);
}

static inline int
vdb_page_used(const char *page)
{
    return ((const PageHeaderData *) page)->pd_lower;
}

/* Whoever reads the pages that one copy of the manifest leads to. */
typedef struct VdbReader
{
    Relation index;
    uint64 epoch;

    /*
     * An item never changes once a manifest counts it, but for a row's dead flag, so on a primary
     * a pin is enough to read it. WAL replay ignores pins.
     */
    bool locking;

    BufferAccessStrategy strategy; /* NULL for a search */
} VdbReader;

extern void vdb_page_init(char *page, VdbPageKind kind, uint64 epoch);

/* Copies data into a page, and corrects its checksum for the words that this changes. */
extern void vdb_page_put(char *page, BlockNumber block, int offset, const void *data, int size);

/* Verifies the checksum of a page that is pinned, whatever its kind. */
extern void vdb_page_verify(Relation index, Buffer buffer);

/* Replaces a block with this page, and logs it. */
extern void vdb_page_write(Relation index, ForkNumber fork, BlockNumber block, const char *page,
                           BufferAccessStrategy strategy);

/* Pins and checks a page, and makes it safe to read until it is closed. */
extern Buffer vdb_page_open(const VdbReader *reader, BlockNumber block, VdbPageKind kind);
extern void vdb_page_close(const VdbReader *reader, Buffer buffer);

/* Pins, locks and checks a page. Release it with UnlockReleaseBuffer. */
extern Buffer vdb_page_lock(Relation index, BlockNumber block, VdbPageKind kind, int mode);

/* As vdb_page_lock in exclusive mode, but with the reader's buffer access strategy. */
extern Buffer vdb_page_lock_exclusive(const VdbReader *reader, BlockNumber block, VdbPageKind kind);

[[noreturn]] extern void vdb_damaged(Relation index, const char *detail, ...)
    pg_attribute_printf(2, 3);

#endif
