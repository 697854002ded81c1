/*
 * ring.h
 *    The buffer ring of builds and merges, which keeps them from evicting other relations' pages.
 */
#ifndef VDB_RING_H
#define VDB_RING_H

#include "storage/bufmgr.h"

/* Returns this process's ring, which lasts as long as the process. */
extern BufferAccessStrategy vdb_ring_get(void);

/*
 * Returns the strategy to pass to ReadBufferExtended now. That is `strategy`, except that the ring
 * of vdb_ring_get is bypassed while the server has free buffers.
 */
extern BufferAccessStrategy vdb_ring_choose_strategy(BufferAccessStrategy strategy);

#endif
