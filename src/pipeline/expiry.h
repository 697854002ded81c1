/*
 * expiry.h
 *    A worker's periodic pass over the collections that have a ttl.
 */
#ifndef VDB_PIPELINE_EXPIRY_H
#define VDB_PIPELINE_EXPIRY_H

#include "datatype/timestamp.h"

/*
 * Drop this database's expired segments and delete its other expired rows. Call this outside a
 * transaction. Return the time of the next pass, or VDB_NEVER if no collection has a ttl.
 */
extern TimestampTz vdb_expire_collections(void);

#endif
