/*
 * move.h
 *    Moving a sealed segment.
 */
#ifndef VDB_NODE_MOVE_H
#define VDB_NODE_MOVE_H

/* InvalidOid is this server. The caller has checked the user's rights. */
extern void vdb_segment_move(Oid segment, Oid server);

#endif
