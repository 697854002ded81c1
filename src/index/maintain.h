/*
 * maintain.h
 *    The pipeline's work as a user's own process does it, or hands it to a worker.
 */
#ifndef VDB_MAINTAIN_H
#define VDB_MAINTAIN_H

#include "storage/manifest.h"

/*
 * Flushes a full log up to `position`, and has the new run indexed. inserted_rows, the statement's
 * count so far, bounds the merging that the caller does itself.
 */
extern void vdb_maintain_flush(Relation index, uint64 position, int64 inserted_rows);

/* For a statement's first insert: sleeps if the workers are far behind with the view's index. */
extern void vdb_maintain_delay_writer(const VdbView *view);

/* What vdb_flush, vdb_wait, vdb_compact and vdb_retry do to one index. */
extern void vdb_index_flush(Relation table, Relation index);
extern void vdb_index_wait(Relation table, Relation index);
extern void vdb_index_compact(Relation table, Relation index);
extern void vdb_index_retry(Relation table, Relation index);

/* Has the pipeline flush and compact the index, whose table will take no more new keys. */
extern void vdb_index_seal(Relation index);

#endif
