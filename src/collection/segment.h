/*
 * segment.h
 *    The DDL on one shelf's segments. The caller has locked it, and acts as its owner.
 */
#ifndef VDB_SEGMENT_H
#define VDB_SEGMENT_H

#include "nodes/parsenodes.h"

/* Creates the growing segment after `last`, which is sealed, or InvalidOid on an empty shelf. */
extern Oid vdb_segment_open(Oid shelf, Oid last);

/* Ends a growing segment's range before this key. */
extern void vdb_segment_close(Oid shelf, Oid segment, Const *bound);

/* The next segment takes over its range, so that no insert lacks a partition. */
extern void vdb_segment_drop(Oid shelf, Oid segment, Oid next);

/* If set, vdb_segment_drop calls this before it drops a foreign segment. */
extern void (*vdb_segment_expiry_hook)(Oid segment);

/* Drops it, and leaves its range to none. */
extern void vdb_segment_remove(Oid shelf, Oid segment);

#endif
