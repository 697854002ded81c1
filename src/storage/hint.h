/*
 * hint.h
 *    Remembering which shared buffer a block was in.
 *
 * A search reads hundreds of scattered pages. Looking each up in the buffer table takes several
 * cache misses in a row, and the page's own misses cannot start before that ends. With a good guess
 * at the buffer they all overlap.
 */
#ifndef VDB_HINT_H
#define VDB_HINT_H

#include "storage/page.h"

/* A faster ReadBufferExtended. `known` says that the block was confirmed in this buffer before. */
extern Buffer vdb_hint_read_extended(Relation relation, BlockNumber block,
                                     BufferAccessStrategy strategy, bool *known);

static inline Buffer
vdb_hint_read(Relation relation, BlockNumber block, bool *known)
{
    return vdb_hint_read_extended(relation, block, NULL, known);
}

extern void vdb_hint_confirm(Relation relation, BlockNumber block, Buffer buffer);

/* Whether reads have lately had to wait. Otherwise announcing them costs more than it saves. */
extern bool vdb_hint_disk_is_slow(void);

/* Starts the CPU fetching the guess itself. */
extern void vdb_hint_prepare(Relation relation, BlockNumber block);

/* Starts the CPU fetching what it takes to open a page. Returns where it may be, or NULL. */
extern const char *vdb_hint_prefetch(Relation relation, BlockNumber block);

#endif
