/*
 * explain.h
 *    What EXPLAIN shows of a search.
 */
#ifndef VDB_EXPLAIN_H
#define VDB_EXPLAIN_H

#include "commands/explain.h"
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

#include "delegator/segment.h"

extern void vdb_explain_index(const VdbSegment *segment, ExplainState *es);
extern void vdb_explain_search(CustomScanState *node, List *ancestors, ExplainState *es);

#endif
