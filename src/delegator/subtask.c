/*
 * subtask.c
 *    The organiser.
 */
#include "postgres.h"

#include "delegator/subtask.h"

static VdbSubtask *
find_or_add(List **subtasks, VdbScope scope, Oid node)
{
    ListCell *cell;

    foreach (cell, *subtasks)
    {
        VdbSubtask *subtask = lfirst(cell);

        if (subtask->scope == scope && subtask->node == node)
            return subtask;
    }

    VdbSubtask *subtask = palloc(sizeof(VdbSubtask));

    *subtask = (VdbSubtask){scope, node, NIL};
    *subtasks = lappend(*subtasks, subtask);
    return subtask;
}

List *
vdb_organize_subtasks(const List *segments)
{
    List *subtasks = NIL;
    ListCell *cell;

    for (VdbScope scope = VDB_SCOPE_HISTORICAL; scope <= VDB_SCOPE_STREAMING; scope++)
        foreach (cell, segments)
        {
            VdbSegment *segment = lfirst(cell);

            if (segment->sealed != (scope == VDB_SCOPE_HISTORICAL))
                continue;

            VdbSubtask *subtask = find_or_add(&subtasks, scope, segment->node);

            subtask->segments = lappend(subtask->segments, segment);
        }
    return subtasks;
}
