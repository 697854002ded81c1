/*
 * horizon.h
 *    When retired pages can be reused, on a primary and on its standbys.
 */
#ifndef VDB_HORIZON_H
#define VDB_HORIZON_H

#include "access/transam.h"
#include "utils/rel.h"

/* Returns a transaction id that is at most the xmin of every snapshot that could search `index`. */
extern FullTransactionId vdb_horizon_compute(Relation index);

/*
 * Makes a standby's replay wait for the snapshots in this database whose xmin is at most `xid`, and
 * cancel them after max_standby_streaming_delay or max_standby_archive_delay.
 */
extern void vdb_horizon_log_conflict(Relation index, FullTransactionId xid);

#endif
