/*
 * ring.c
 *    One BAS_BULKWRITE ring for each process.
 *
 * A free buffer costs no other relation a page, and saves a build from reading its own pages again.
 */
#include "postgres.h"

#include "storage/buf_internals.h"
#include "utils/memutils.h"

#include "storage/ring.h"

static BufferAccessStrategy ring;

BufferAccessStrategy
vdb_ring_get(void)
{
    if (ring == NULL)
    {
        MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);

        ring = GetAccessStrategy(BAS_BULKWRITE);
        MemoryContextSwitchTo(outer);
    }
    return ring;
}

BufferAccessStrategy
vdb_ring_choose_strategy(BufferAccessStrategy strategy)
{
    return strategy == ring && have_free_buffer() ? NULL : strategy;
}
