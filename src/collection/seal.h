/*
 * seal.h
 *    The life of a collection's segments: opened, sealed, and dropped when empty or expired.
 */
#ifndef VDB_SEAL_H
#define VDB_SEAL_H

#include "utils/rel.h"

#include "collection/config.h"

/* The caller of these two has checked that the user owns the table. */
extern void vdb_collection_create(const VdbCollection *collection);

/* Seals the growing segments under a table that have rows, and drops those that are due. */
extern void vdb_collection_seal(const VdbCollection *collection, Oid table);

/* Drop `segment` if it has expired whole. Return when to retry a lock conflict, or VDB_NEVER. */
extern TimestampTz vdb_drop_expired_segment(Oid segment);

/* What the pipeline knows of a segment from one of its indexes. */
typedef struct VdbSegmentNews
{
    Oid segment;
    uint64 rows;
    bool grown;  /* since the index was built */
    bool shrunk; /* likewise */
} VdbSegmentNews;

/*
 * Seal a collection's segment if it is full, or drop it if it is empty, without waiting for a lock.
 * Returns when to try again. The caller must hold no lock on the segment.
 */
extern TimestampTz vdb_collection_tend(const VdbSegmentNews *news);

#endif
