/*
 * definition.c
 *    Validating the definition of every new vdb index.
 *
 * PostgreSQL does not call ambuild for a partitioned index, nor when ALTER COLUMN TYPE recreates an
 * index over its old file. It does invoke the object access hook. DefineIndex calls the access
 * method's handler before that, so the hook is installed in time without preloading.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "storage/bufmgr.h"

#include "index/am.h"
#include "index/definition.h"

static object_access_hook_type next_access_hook;

static void
validate_definition(Relation index)
{
    (void) vdb_index_metric(index);
    vdb_check_filter_columns(index);

    int declared_dim = vdb_declared_dim(index);

    /* A new index has pages only if it reuses a file, as from varbit(8) to varbit(16). */
    if (vdb_is_index(index) && RelationGetNumberOfBlocks(index) > 0 &&
        vdb_index_dim(index) != declared_dim)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot change the dimensions of index \"%s\" from %d to %d",
                       RelationGetRelationName(index), vdb_index_dim(index), declared_dim),
                errhint("Drop the index, alter the column, and create the index again."));
}

/* The new relation is in the relation cache, but its catalog rows are not visible yet. */
static bool
uses_vdb_method(Oid relation_oid)
{
    Relation relation = RelationIdGetRelation(relation_oid);
    char kind = relation->rd_rel->relkind;
    Oid method = relation->rd_rel->relam;

    RelationClose(relation);
    return (kind == RELKIND_INDEX || kind == RELKIND_PARTITIONED_INDEX) && vdb_is_method(method);
}

static void
handle_object_access(ObjectAccessType access, Oid class_oid, Oid object_oid, int sub_id,
                     void *argument)
{
    if (next_access_hook != NULL)
        next_access_hook(access, class_oid, object_oid, sub_id, argument);
    if (access != OAT_POST_CREATE || class_oid != RelationRelationId || sub_id != 0 ||
        !uses_vdb_method(object_oid))
        return;

    /* Loads the index's operator classes. This is also index_create's next step. */
    CommandCounterIncrement();

    Relation index = index_open(object_oid, NoLock);

    validate_definition(index);
    index_close(index, NoLock);
}

void
vdb_definition_install_hook(void)
{
    next_access_hook = object_access_hook;
    object_access_hook = handle_object_access;
}
