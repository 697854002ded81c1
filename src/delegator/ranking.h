/*
 * ranking.h
 *    The exact order of rows that come from no index, and merging a search's rows into it.
 */
#ifndef VDB_RANKING_H
#define VDB_RANKING_H

#include "nodes/execnodes.h"

#include "engine/search.h"

typedef struct VdbRanking VdbRanking;

/* `key` is evaluated over the node's scan slot. Only the rows that the request wants are kept. */
extern VdbRanking *vdb_ranking_begin(ScanState *node, ExprState *key, const VdbRequest *request);

/* Adds the row in the scan slot. */
extern void vdb_ranking_add(VdbRanking *ranking);

/*
 * Puts the next row in the scan slot, or returns false. `other` does the same for the rows of the
 * search, which are in order already.
 */
extern bool vdb_ranking_next(VdbRanking *ranking, bool (*other)(ScanState *node));

extern void vdb_ranking_end(VdbRanking *ranking);

/* Returns a copy of `columns` with one more, of `type`. */
extern TupleDesc vdb_append_column(TupleDesc columns, Oid type);

/* Makes the first columns of a row the contents of a virtual slot, without copying their data. */
extern void vdb_slot_alias(TupleTableSlot *to, TupleTableSlot *from, int columns);

#endif
