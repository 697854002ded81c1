/*
 * ddnode.c
 *    Filtering messages against what DDL has done since they were posted.
 *
 * The inbox gives a worker only its own database's messages.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/index.h"
#include "storage/lmgr.h"

#include "base/compat.h"
#include "index/am.h"
#include "pipeline/ddnode.h"

static VdbVerdict
discard(const VdbMessage *message, const char *reason)
{
    elog(DEBUG1, "vdb discarded a message for index %u: %s", message->index, reason);
    return VDB_DISCARD;
}

/* Why a message about a live index is out of date, or NULL. */
static const char *
find_staleness(const VdbMessage *message, Relation index, const VdbManifest *manifest)
{
    if (!OidIsValid(message->file))
        return NULL;
    if (message->file != index->rd_locator.relNumber)
        return "its file was replaced";

    /* Deletes concern rows on either side of the checkpoint. */
    if (message->kinds == VDB_MESSAGE_INSERT && message->position <= manifest->checkpoint)
        return "it is at or before the checkpoint";
    return NULL;
}

VdbVerdict
vdb_ddnode_filter(const VdbMessage *message, Relation *index)
{
    Oid table = IndexGetRelation(message->index, true);
    VdbEdit edit;

    if (!OidIsValid(table))
        return discard(message, "it was dropped");

    /* Never queue for a lock: DDL that came after us would queue behind us. */
    if (!ConditionalLockRelationOid(table, AccessShareLock) ||
        !ConditionalLockRelationOid(message->index, RowExclusiveLock))
        return VDB_DEFER;

    *index = try_relation_open(message->index, NoLock);
    if (*index == NULL)
        return discard(message, "it was dropped");
    if (!vdb_is_index(*index) || !(*index)->rd_index->indisready)
    {
        relation_close(*index, NoLock);
        return discard(message, "it is not in use");
    }

    VdbManifest *manifest = vdb_edit_begin(&edit, *index);
    const char *stale = find_staleness(message, *index, manifest);

    /* Reminders are not counted, so that an idle index writes no WAL. */
    manifest->totals.messages += message->kinds != VDB_MESSAGE_REMIND;
    manifest->totals.discarded_messages += stale != NULL;
    vdb_edit_end(&edit);
    if (stale == NULL)
        return VDB_PASS;

    /* The new file may be a copy, with the same work waiting in it. */
    bool replaced = message->file != (*index)->rd_locator.relNumber;

    relation_close(*index, NoLock);
    discard(message, stale);
    return replaced ? VDB_DEFER : VDB_DISCARD;
}
