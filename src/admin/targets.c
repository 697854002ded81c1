/*
 * targets.c
 *    Finding, checking and locking the indexes that a function acts on.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/index.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "admin/targets.h"
#include "base/compat.h"
#include "collection/layout.h"
#include "index/am.h"

/* Returns whether it is a vdb index. */
static bool
act_on_index(Relation table, Oid oid, LOCKMODE mode, VdbIndexAction action)
{
    Relation index = try_relation_open(oid, mode);

    if (index == NULL)
        return false;

    bool ours = index->rd_indam->aminsert == vdb_aminsert; /* partitioned or not */

    /* One that is still being built concurrently, or whose build failed, may have no pages. */
    if (vdb_is_index(index) && index->rd_index->indisready && index->rd_index->indisvalid)
        action(table, index);
    relation_close(index, mode);
    return ours;
}

/* Acts on one index of a table or, given InvalidOid, on all. Returns whether any was vdb's. */
static bool
act_on_table(Oid table_oid, Oid index_oid, LOCKMODE mode, VdbIndexAction action)
{
    Relation table = try_relation_open(table_oid, AccessShareLock);
    bool found = false;
    ListCell *cell;

    if (table == NULL)
        return false;
    if (RELATION_IS_OTHER_TEMP(table))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot access temporary tables of other sessions"));

    List *indexes = OidIsValid(index_oid) ? list_make1_oid(index_oid) : RelationGetIndexList(table);

    foreach (cell, indexes)
        found |= act_on_index(table, lfirst_oid(cell), mode, action);
    relation_close(table, AccessShareLock);
    return found;
}

void
vdb_require_owner(Oid relation)
{
    const char *name = get_rel_name(relation);

    if (name == NULL)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("relation with OID %u does not exist", relation));
    if (!object_ownercheck(RelationRelationId, relation, GetUserId()))
        aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(relation)), name);
}

void
vdb_for_each_index(Oid relation, LOCKMODE mode, VdbIndexAction action)
{
    char kind = get_rel_relkind(relation);
    const char *name = get_rel_name(relation);
    bool is_index = kind == RELKIND_INDEX || kind == RELKIND_PARTITIONED_INDEX;
    bool partitioned = kind == RELKIND_PARTITIONED_TABLE || kind == RELKIND_PARTITIONED_INDEX;
    bool found = false;
    ListCell *cell;

    vdb_require_owner(relation);

    List *members =
        partitioned ? find_all_inheritors(relation, NoLock, NULL) : list_make1_oid(relation);

    foreach (cell, members)
    {
        Oid member = lfirst_oid(cell), table = is_index ? IndexGetRelation(member, true) : member;

        if (OidIsValid(table))
            found |= act_on_table(table, is_index ? member : InvalidOid, mode, action);
    }
    if (!found)
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" is not a vdb index or a table that has one", name));
}

/* The counts include rows that a policy would hide. */
bool
vdb_table_is_visible(Oid table)
{
    bool missing = false;
    ListCell *cell;

    if (has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS))
        return true;

    /* A partition's rows can be read through any table above it. */
    foreach (cell, vdb_lineage(table))
        if (pg_class_aclcheck_ext(lfirst_oid(cell), GetUserId(), ACL_SELECT, &missing) ==
                ACLCHECK_OK &&
            !missing && check_enable_rls(lfirst_oid(cell), InvalidOid, true) != RLS_ENABLED)
            return true;
    return false;
}
