/*
 * explain.c
 *    Printing a search's subtasks and their work.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "delegator/explain.h"
#include "delegator/scan.h"
#include "delegator/subtask.h"

static const char *
shown_name(const char *name, const ExplainState *es)
{
    return es->format == EXPLAIN_FORMAT_TEXT ? quote_identifier(name) : name;
}

void
vdb_explain_index(const VdbSegment *segment, ExplainState *es)
{
    ExplainPropertyText("Index", shown_name(get_rel_name(segment->index_oid), es), es);

    const List *tests = vdb_plan_tests(&segment->scan->ps);
    List *columns = NIL;

    for (int i = 0; i < list_length(tests); i += 2)
        columns = list_append_unique_int(columns, list_nth_int(tests, i) + 1);

    List *names = NIL;
    ListCell *cell;

    foreach (cell, columns)
        names =
            lappend(names, get_attname(segment->index_oid, (AttrNumber) lfirst_int(cell), false));
    if (names != NIL)
        ExplainPropertyList("Filter Columns", names, es);
}

static void
explain_count(const char *label, uint64 count, ExplainState *es)
{
    if (count > 0)
        ExplainPropertyUInteger(label, NULL, count, es);
}

static void
explain_work(const List *segments, ExplainState *es)
{
    VdbWork work = {0};
    ListCell *cell;

    if (!es->analyze)
        return;
    foreach (cell, segments)
        vdb_work_add(&work, &((const VdbSegment *) lfirst(cell))->work);
    ExplainPropertyUInteger("Runs", NULL, work.runs, es);
    ExplainPropertyUInteger("Lists", NULL, work.lists, es);
    ExplainPropertyUInteger("Codes", NULL, work.codes, es);
    explain_count("FAISS Searches", work.faiss_searches, es);
    explain_count("ef_search", work.ef_search, es);
    explain_count("Postings", work.postings, es);
    explain_count("Listed Rows", work.listed, es);
    explain_count("Table Scans", work.table_scans, es);
    ExplainPropertyUInteger("Refines", NULL, work.refines, es);
    ExplainPropertyUInteger("Rechecks", NULL, work.rechecks, es);
}

static void
explain_subtask(const VdbSubtask *subtask, ExplainState *es)
{
    const char *scope = subtask->scope == VDB_SCOPE_HISTORICAL ? "Historical" : "Streaming";
    const char *node = OidIsValid(subtask->node)
                           ? shown_name(GetForeignServer(subtask->node)->servername, es)
                           : "local";
    List *names = NIL;
    ListCell *cell;

    foreach (cell, subtask->segments)
        names = lappend(
            names,
            unconstify(char *,
                       shown_name(get_rel_name(((const VdbSegment *) lfirst(cell))->table), es)));

    ExplainOpenGroup("Subtask", NULL, true, es);
    if (es->format == EXPLAIN_FORMAT_TEXT)
    {
        ExplainPropertyText("Subtask", psprintf("%s on %s", scope, node), es);
        es->indent++;
    }
    else
    {
        ExplainPropertyText("Scope", scope, es);
        ExplainPropertyText("Node", node, es);
    }
    ExplainPropertyList("Segments", names, es);
    explain_work(subtask->segments, es);
    es->indent -= es->format == EXPLAIN_FORMAT_TEXT;
    ExplainCloseGroup("Subtask", NULL, true, es);
}

/* Leaves out the segments that pruning kept from ever running. */
static List *
visited(const List *segments, const ExplainState *es)
{
    List *kept = NIL;
    ListCell *cell;

    foreach (cell, segments)
    {
        const Instrumentation *run = ((const VdbSegment *) lfirst(cell))->outlet->instrument;

        if (!es->analyze || run->running || run->nloops > 0)
            kept = lappend(kept, lfirst(cell));
    }
    return kept;
}

void
vdb_explain_search(CustomScanState *node, List *ancestors, ExplainState *es)
{
    static const char *const modes[] = {[VDB_SEARCH_ALL] = "all rows",
                                        [VDB_SEARCH_NEAREST] = "nearest rows",
                                        [VDB_SEARCH_BATCHES] = "batches",
                                        [VDB_SEARCH_WITHIN] = "rows within a radius"};
    const VdbSearchState *state = (const VdbSearchState *) node;
    List *context = set_deparse_context_plan(es->deparse_cxt, node->ss.ps.plan, ancestors);
    const char *key = deparse_expression(vdb_plan_expression(&node->ss.ps, VDB_EXPR_KEY), context,
                                         es->verbose, false);
    bool descending = vdb_plan_value(&node->ss.ps, VDB_PRIVATE_DESCENDING);
    ListCell *cell;

    if (state->child == NULL)
        vdb_explain_index(&state->own, es);
    if (state->mode != VDB_SEARCH_WITHIN)
        ExplainPropertyText("Order By", psprintf("%s%s", key, descending ? " DESC" : ""), es);
    if (state->radius != NIL)
        ExplainPropertyBool("Stops at Radius", true, es);
    ExplainPropertyText("Returns", modes[state->mode], es);

    /* A plain table is its own one subtask. */
    if (state->child == NULL || es->format != EXPLAIN_FORMAT_TEXT)
        explain_work(state->segments, es);
    if (state->child == NULL)
        return;
    ExplainOpenGroup("Subtasks", "Subtasks", false, es);
    foreach (cell, vdb_organize_subtasks(visited(state->segments, es)))
        explain_subtask(lfirst(cell), es);
    ExplainCloseGroup("Subtasks", "Subtasks", false, es);
}
