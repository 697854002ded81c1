/*
 * protect.h
 *    The catalog objects that keep a moved segment immutable.
 *
 * They are catalog objects rather than hooks because the library may not be loaded when a
 * statement begins, and because dumps and physical copies of the leader must have them too.
 */
#ifndef VDB_NODE_PROTECT_H
#define VDB_NODE_PROTECT_H

#include "nodes/pg_list.h"
#include "utils/snapshot.h"

#define VDB_IMMUTABLE_TRIGGER "vdb_immutable"
#define VDB_MOVE_MARK_PREFIX "vdb_moved_"
#define VDB_MOVE_BACK_HINT "Move the segment back with vdb_move_segment(%s, 'local')."

/* The setting vdb.allow_node_deletes. */
extern bool vdb_allow_node_deletes;

/* Whether `table` is a foreign table over a table that vdb_move_segment created on a node. */
extern bool vdb_segment_is_moved(Oid table);

/* Returns the moved segments that are `table` or its partitions; for InvalidOid, all of them. */
extern List *vdb_list_moved_segments(Oid table);

/* Makes a moved segment refuse writes and older snapshots, unless it already does. */
extern void vdb_protect_segment(Oid segment);

/* Makes a local or foreign table refuse snapshots that do not see the current transaction. */
extern void vdb_mark_move(Oid segment);

/* Raises SQLSTATE 40001 if `table`, which the caller has locked, moved after `snapshot`. */
extern void vdb_check_snapshot(Oid table, Snapshot snapshot);

/* Raises the error for an `operation` on a row of a moved segment. */
[[noreturn]] extern void vdb_refuse_write(Oid segment, const char *operation);

#endif
