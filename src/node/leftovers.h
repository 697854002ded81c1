/*
 * leftovers.h
 *    Tables on nodes that this database owns and no longer uses.
 */
#ifndef VDB_NODE_LEFTOVERS_H
#define VDB_NODE_LEFTOVERS_H

#include "node/site.h"

/* The sub-ID of a lock on the foreign server, held from finding a table there until its drop. */
#define VDB_DROP_LOCK_ID 1

/* Returns the names of the leftovers on `server`, qualified and quoted. */
extern List *vdb_list_leftovers(Oid server);

/* Drops them, and the dropped columns and indexes of segments. Returns the number of tables. */
extern int vdb_drop_leftovers(Oid server);

/*
 * Waits until every commit so far is flushed, and has reached the connected physical standbys.
 * Otherwise a crash or a failover could bring back a reference to what the caller will drop.
 */
extern void vdb_wait_until_durable(void);

/* Drops a table on a node if this database owns it, and ends `site`. Returns whether it did. */
extern bool vdb_drop_owned_table(const VdbSite *site);

#endif
