/*
 * leaf.c
 *    Executing a VdbSegment, the plan node for one partition below a VdbSearch.
 *
 * It does nothing of its own accord. Asked for a row by the Append above it, it notes that pruning
 * has left it in, and has none. The search later gives it each answer to yield.
 */
#include "postgres.h"

#include "executor/executor.h"

#include "delegator/explain.h"
#include "delegator/scan.h"

typedef struct Leaf
{
    CustomScanState css;
    VdbSegment segment;
} Leaf;

static TupleTableSlot *
next_row(ScanState *scan)
{
    ((Leaf *) scan)->segment.wanted = true;
    return vdb_segment_take_answer(&((Leaf *) scan)->segment);
}

static bool
recheck_row(ScanState *scan, TupleTableSlot *slot)
{
    return vdb_segment_recheck(&((Leaf *) scan)->segment, slot);
}

static TupleTableSlot *
execute(CustomScanState *node)
{
    return ExecScan(&node->ss, next_row, recheck_row);
}

static void
begin(CustomScanState *node, EState *estate, int flags)
{
    vdb_segment_begin(&((Leaf *) node)->segment, node, flags);
}

static void
rescan(CustomScanState *node)
{
    ExecScanReScan(&node->ss);
}

static void
end(CustomScanState *node)
{
    vdb_segment_end(&((Leaf *) node)->segment);
}

static void
explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
    vdb_explain_index(&((Leaf *) node)->segment, es);
}

static const CustomExecMethods exec_methods = {
    .CustomName = VDB_SEGMENT_NAME,
    .BeginCustomScan = begin,
    .ExecCustomScan = execute,
    .ReScanCustomScan = rescan,
    .EndCustomScan = end,
    .ExplainCustomScan = explain,
};

static Node *
create_state(CustomScan *plan)
{
    Leaf *leaf = (Leaf *) newNode(sizeof(Leaf), T_CustomScanState);

    leaf->css.methods = &exec_methods;
    return (Node *) leaf;
}

const CustomScanMethods vdb_segment_scan_methods = {.CustomName = VDB_SEGMENT_NAME,
                                                    .CreateCustomScanState = create_state};

VdbSegment *
vdb_leaf_segment(PlanState *node)
{
    return IsA(node, CustomScanState) && ((CustomScanState *) node)->methods == &exec_methods
               ? &((Leaf *) node)->segment
               : NULL;
}
