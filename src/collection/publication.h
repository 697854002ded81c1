/*
 * publication.h
 *    What logical replication requires of sealing and expiry.
 */
#ifndef VDB_PUBLICATION_H
#define VDB_PUBLICATION_H

/* Raises an error if a segment after this one would be unknown to a publication's subscribers. */
extern void vdb_segment_check_publications(Oid segment);

extern bool vdb_segment_publishes_deletes(Oid segment);

/*
 * If a deletion from `segment` would be published with no replica identity, set REPLICA IDENTITY
 * FULL on it and its ancestors. Return whether that took ACCESS EXCLUSIVE locks.
 */
extern bool vdb_ensure_replica_identity(Oid segment);

#endif
