/*
 * expiry.h
 *    Deleting the rows of a segment that are older than the collection's ttl.
 */
#ifndef VDB_COLLECTION_EXPIRY_H
#define VDB_COLLECTION_EXPIRY_H

#include "collection/config.h"

/* Return whether all keys in the range of `segment` have expired. This takes no lock. */
extern bool vdb_range_has_expired(const VdbCollection *collection, Oid segment);

/* Return whether the range has expired, and no subscriber needs a DELETE of the segment's rows. */
extern bool vdb_segment_can_be_dropped(const VdbCollection *collection, Oid segment);

/* Return whether vdb_delete_expired_rows has a row to delete from local `segment`. */
extern bool vdb_segment_needs_expiry(Oid segment);

typedef enum VdbExpiryStatus
{
    VDB_EXPIRY_DONE, /* no expired row remains, or the error has been reported */
    VDB_EXPIRY_MORE, /* call again, preferably after a commit */
    VDB_EXPIRY_BUSY  /* a lock was not available */
} VdbExpiryStatus;

/* Raise an error unless rows can be deleted from foreign `segment` now. */
typedef void (*VdbNodeCheck)(Oid segment);

/*
 * Delete one batch from a leaf partition of a collection. A foreign segment is skipped if
 * `check_node` is NULL, as it must be in a user's transaction, which could roll the ttl back.
 */
extern VdbExpiryStatus vdb_delete_expired_rows(Oid segment, VdbNodeCheck check_node);

#endif
