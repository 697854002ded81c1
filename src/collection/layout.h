/*
 * layout.h
 *    A collection's partitions.
 *
 * A shelf is a table that is partitioned by range, directly into segments: the collection itself,
 * or one of its LIST or HASH partitions. The segment whose range has no end is the growing one.
 */
#ifndef VDB_LAYOUT_H
#define VDB_LAYOUT_H

#include "nodes/parsenodes.h"
#include "utils/rel.h"

/* The OIDs of a table's shelves, or an error that says how to make it a collection. */
extern List *vdb_shelves(Oid table);

/* The OIDs of a shelf's segments, in the order of their keys. */
extern List *vdb_shelf_segments(Relation shelf);

/* The OIDs of all leaf partitions under `table`, whatever its layout. This takes no lock. */
extern List *vdb_list_segments(Oid table);

/* A table and the partitioned tables above it. Those that it merely inherits from do not count. */
extern List *vdb_lineage(Oid table);

/* NULL unless the table is a partition by range, and not the default one. */
extern PartitionBoundSpec *vdb_segment_bound(Oid table);

/* Any table whose range has an end, in a collection or not. */
extern bool vdb_segment_is_sealed(Oid table);

/* The caller must have locked shelf and segment exclusively, and know that every row fits. */
extern void vdb_segment_set_bound(Oid shelf, Oid segment, const PartitionBoundSpec *bound);

#endif
