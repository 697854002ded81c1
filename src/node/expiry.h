/*
 * expiry.h
 *    Dropping the tables of expired segments on nodes, after the expiry has committed.
 */
#ifndef VDB_NODE_EXPIRY_H
#define VDB_NODE_EXPIRY_H

/* Records in the current transaction that the table of foreign partition `segment` has expired. */
extern void vdb_node_record_expiry(Oid segment);

/*
 * Drops the recorded tables that this database owns. The transaction must not have recorded any.
 * A failure is a warning. Returns whether there was one, so that the caller retries later.
 */
extern bool vdb_node_drop_expired(void);

#endif
