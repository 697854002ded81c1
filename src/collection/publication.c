/*
 * publication.c
 *    Checking a segment's publications and its replica identity.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_publication.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "collection/layout.h"
#include "collection/lock.h"
#include "collection/publication.h"
#include "collection/standby.h"
#include "collection/statement.h"

void
vdb_segment_check_publications(Oid segment)
{
    List *names = vdb_execute("SELECT pubname FROM pg_publication p WHERE %u IN"
                              " (SELECT relid FROM pg_get_publication_tables(p.pubname::text))",
                              segment);

    if (names != NIL)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("publication \"%s\" names segment \"%s\", and not its collection",
                       (const char *) linitial(names), get_rel_name(segment)),
                errdetail("Its subscribers would not get the rows of a new segment."),
                errhint("Publish the collection, with ALTER PUBLICATION %s SET "
                        "(publish_via_partition_root = true).",
                        quote_identifier(linitial(names))));
}

bool
vdb_segment_publishes_deletes(Oid segment)
{
    Relation table = table_open(segment, AccessShareLock);
    PublicationDesc publications;

    RelationBuildPublicationDesc(table, &publications);
    table_close(table, AccessShareLock);
    return publications.pubactions.pubdelete;
}

/* With REPLICA IDENTITY FULL, a column with no equality operator would stop the subscription. */
static void
check_columns_have_equality(Relation table)
{
    for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
    {
        const FormData_pg_attribute *column = TupleDescAttr(RelationGetDescr(table), i);

        if (!column->attisdropped &&
            !OidIsValid(lookup_type_cache(column->atttypid, TYPECACHE_EQ_OPR)->eq_opr))
            ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("published table \"%s\" has no replica identity, and column \"%s\" of "
                           "type %s has no equality operator",
                           RelationGetRelationName(table), NameStr(column->attname),
                           format_type_be(column->atttypid)),
                    errhint("Add a primary key to the table."));
    }
}

/* Return the members of `lineage`, whose last is the collection, that need the identity FULL. */
static List *
find_tables_without_identity(const List *lineage)
{
    Relation root = table_open(llast_oid(lineage), AccessShareLock);
    char identity = root->rd_rel->relreplident;
    bool needs_full =
        identity == REPLICA_IDENTITY_FULL ||
        (identity == REPLICA_IDENTITY_DEFAULT && !OidIsValid(RelationGetReplicaIndex(root)));
    List *tables = NIL;
    ListCell *cell;

    if (needs_full && identity != REPLICA_IDENTITY_FULL)
        check_columns_have_equality(root);
    table_close(root, AccessShareLock);
    foreach (cell, needs_full ? lineage : NIL)
    {
        Relation table = table_open(lfirst_oid(cell), AccessShareLock);

        if (table->rd_rel->relreplident == REPLICA_IDENTITY_DEFAULT)
            tables = lappend_oid(tables, lfirst_oid(cell));
        table_close(table, AccessShareLock);
    }
    return tables;
}

bool
vdb_ensure_replica_identity(Oid segment)
{
    VdbRole caller = vdb_become_owner(segment);
    List *lineage = vdb_lineage(segment);
    ListCell *cell;

    vdb_set_local("lock_timeout", "5");

    List *tables =
        vdb_segment_publishes_deletes(segment) ? find_tables_without_identity(lineage) : NIL;

    if (tables != NIL)
    {
        vdb_check_standbys();
        vdb_watch_users(segment);
        vdb_lock_shelf(llast_oid(lineage), tables, false);
    }
    foreach (cell, tables)
    {
        VdbRole segment_owner = vdb_become_owner(lfirst_oid(cell));

        vdb_execute_ddl("ALTER TABLE %s REPLICA IDENTITY FULL",
                        vdb_qualified_name(lfirst_oid(cell)));
        vdb_resume(segment_owner);
    }
    vdb_resume(caller);
    return tables != NIL;
}
