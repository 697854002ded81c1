/*
 * targets.h
 *    From the argument of a vdb_ function to the indexes that it means.
 */
#ifndef VDB_TARGETS_H
#define VDB_TARGETS_H

#include "utils/rel.h"

typedef void (*VdbIndexAction)(Relation table, Relation index);

/*
 * Acts on a vdb index, or on those of a table, and in either case on those of its partitions. The
 * user must own the relation. Each table and index is locked only for its turn.
 */
extern void vdb_for_each_index(Oid relation, LOCKMODE mode, VdbIndexAction action);

extern void vdb_require_owner(Oid relation);

/* Whether the user may see figures about the table. */
extern bool vdb_table_is_visible(Oid table);

#endif
