/*
 * flush.h
 *    Turning the log into a run.
 */
#ifndef VDB_FLUSH_H
#define VDB_FLUSH_H

#include "storage/manifest.h"

/*
 * Sees that the checkpoint is at or past this position, by sealing the log if it is not. Returns
 * false if the manifest has no room for another run.
 */
extern bool vdb_flush_log(Relation index, uint64 position, VdbFlushReason reason);

/* When the log, if nothing is added to it, will have been idle or open for too long. */
extern TimestampTz vdb_flush_due(const VdbManifest *manifest, VdbFlushReason *reason);

/* When the writers will count as having paused. */
extern TimestampTz vdb_idle_from(const VdbManifest *manifest);

#endif
