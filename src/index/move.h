/*
 * move.h
 *    Copying the live rows of sparse extents into full ones.
 */
#ifndef VDB_MOVE_H
#define VDB_MOVE_H

#include "lib/stringinfo.h"

#include "storage/directory.h"
#include "storage/rows.h"

/* The rows of one kind that a merge has moved. */
typedef struct VdbMove
{
    VdbWriter writer;
    VdbDirectory from;
    VdbDirectory to;
    uint64 seen;
    StringInfoData copied; /* a bit for each row seen in `from` */
} VdbMove;

extern void vdb_move_begin(VdbMove *move, Relation index, uint64 run, VdbPageKind kind);

/* Copies an extent's live rows, leaving them in the batch with the dead. Returns how many. */
extern int vdb_move_extent(VdbMove *move, const VdbView *view, VdbExtent extent, VdbBatch *batch);
extern void vdb_move_finish(VdbMove *move);

/* Marks the copies of the rows that have died since. */
extern void vdb_move_carry_over(const VdbMove *move, const VdbView *view);

#endif
