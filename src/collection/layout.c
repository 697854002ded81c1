/*
 * layout.c
 *    Checking a table's partitioning, and reading and changing its segments' ranges.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/syscache.h"

#include "collection/key.h"
#include "collection/layout.h"
#include "collection/statement.h"

static void
refuse(Oid table, const char *detail, const char *hint)
{
    ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
            errmsg("\"%s\" cannot be a collection", get_rel_name(table)),
            errdetail_internal("%s", detail), errhint("%s", hint));
}

/* For the example in a hint. */
static const char *
likely_key(Relation table)
{
    TupleDesc columns = RelationGetDescr(table);
    const Bitmapset *keys = RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_PRIMARY_KEY);
    const char *found = "id";

    for (int pass = 0; pass < 2; pass++)
        for (int i = columns->natts - 1; i >= 0; i--)
            if (!TupleDescAttr(columns, i)->attisdropped &&
                vdb_key_type_is_supported(TupleDescAttr(columns, i)->atttypid) &&
                (pass == 0 || bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, keys)))
                found = NameStr(TupleDescAttr(columns, i)->attname);
    return quote_identifier(pstrdup(found));
}

static char *
recreating(Relation table)
{
    return psprintf(
        "Create one with CREATE TABLE %s (LIKE %s INCLUDING ALL) PARTITION BY RANGE (%s)"
        ", and copy the rows or attach the table to it.",
        quote_identifier(psprintf("%s_new", RelationGetRelationName(table))),
        vdb_qualified_name(RelationGetRelid(table)), likely_key(table));
}

static char *
adding_shelf(Relation parent)
{
    return psprintf("Create its partitions with CREATE TABLE ... PARTITION OF %s FOR VALUES %s "
                    "PARTITION BY RANGE (%s).",
                    vdb_qualified_name(RelationGetRelid(parent)),
                    RelationGetPartitionKey(parent)->strategy == PARTITION_STRATEGY_LIST
                        ? "IN (...)"
                        : "WITH (MODULUS ..., REMAINDER ...)",
                    likely_key(parent));
}

static void
check_shelf(Oid top, Relation shelf)
{
    PartitionKey key = RelationGetPartitionKey(shelf);
    PartitionDesc partitions = RelationGetPartitionDesc(shelf, false);
    const char *name = RelationGetRelationName(shelf);

    if (key->partnatts != 1 || key->partattrs[0] == 0 ||
        !vdb_key_type_is_supported(key->parttypid[0]) ||
        key->partopfamily[0] !=
            get_opclass_family(GetDefaultOpClass(key->parttypid[0], BTREE_AM_OID)))
        refuse(top,
               psprintf("The partition key of \"%s\" is not one column of an integer, date, "
                        "timestamp or uuid type.",
                        name),
               recreating(shelf));

    for (int i = 0; i < partitions->nparts; i++)
        if (!partitions->is_leaf[i] || i == partitions->boundinfo->default_index)
            refuse(top,
                   psprintf(partitions->is_leaf[i] ? "\"%s\" has a default partition."
                                                   : "A partition of \"%s\" is partitioned again.",
                            name),
                   psprintf("Use ALTER TABLE %s DETACH PARTITION %s.",
                            vdb_qualified_name(RelationGetRelid(shelf)),
                            vdb_qualified_name(partitions->oids[i])));
}

static List *
add_shelves(List *shelves, Oid top, Relation table)
{
    PartitionDesc partitions = RelationGetPartitionDesc(table, false);
    List *children = NIL;
    ListCell *cell;

    check_stack_depth();
    if (RelationGetPartitionKey(table)->strategy == PARTITION_STRATEGY_RANGE)
    {
        check_shelf(top, table);
        return lappend_oid(shelves, RelationGetRelid(table));
    }
    for (int i = 0; i < partitions->nparts; i++)
        if (!partitions->is_leaf[i])
            children = lappend_oid(children, partitions->oids[i]);
    if (children == NIL || list_length(children) < partitions->nparts)
        refuse(top,
               psprintf("The partitions of \"%s\" are not all partitioned by range.",
                        RelationGetRelationName(table)),
               adding_shelf(table));

    foreach (cell, children)
    {
        Relation child = table_open(lfirst_oid(cell), AccessShareLock);

        shelves = add_shelves(shelves, top, child);
        table_close(child, AccessShareLock);
    }
    return shelves;
}

List *
vdb_shelves(Oid table)
{
    Relation relation = table_open(table, AccessShareLock);

    if (relation->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
        refuse(table, "It is not a partitioned table.", recreating(relation));
    if (RelationUsesLocalBuffers(relation))
        refuse(table, "It is temporary.", recreating(relation));

    List *shelves = add_shelves(NIL, table, relation);

    table_close(relation, AccessShareLock);
    return shelves;
}

List *
vdb_shelf_segments(Relation shelf)
{
    PartitionDesc partitions = RelationGetPartitionDesc(shelf, false);
    List *segments = NIL;

    check_shelf(RelationGetRelid(shelf), shelf);
    for (int i = 0; i < partitions->nparts; i++)
        segments = lappend_oid(segments, partitions->oids[i]);
    return segments;
}

List *
vdb_list_segments(Oid table)
{
    List *segments = NIL;
    ListCell *cell;

    foreach (cell, find_all_inheritors(table, NoLock, NULL))
        if (get_rel_relkind(lfirst_oid(cell)) != RELKIND_PARTITIONED_TABLE)
            segments = lappend_oid(segments, lfirst_oid(cell));
    return segments;
}

List *
vdb_lineage(Oid table)
{
    return lcons_oid(table, get_rel_relispartition(table) ? get_partition_ancestors(table) : NIL);
}

PartitionBoundSpec *
vdb_segment_bound(Oid table)
{
    HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table));
    bool null;

    if (tuple == NULL)
        return NULL;

    Datum tree = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relpartbound, &null);
    PartitionBoundSpec *bound = null ? NULL : stringToNode(TextDatumGetCString(tree));

    ReleaseSysCache(tuple);
    return bound != NULL && bound->upperdatums != NIL ? bound : NULL;
}

bool
vdb_segment_is_sealed(Oid table)
{
    const PartitionBoundSpec *bound = vdb_segment_bound(table);

    return bound != NULL && linitial_node(PartitionRangeDatum, bound->upperdatums)->kind !=
                                PARTITION_RANGE_DATUM_MAXVALUE;
}

/* DETACH and ATTACH would do, but that the first fails once a foreign key refers to a row. */
void
vdb_segment_set_bound(Oid shelf, Oid segment, const PartitionBoundSpec *bound)
{
    Relation classes = table_open(RelationRelationId, RowExclusiveLock);
    HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(segment));

    if (tuple == NULL)
        elog(ERROR, "cache lookup failed for relation %u", segment);
    tuple = heap_modify_tuple_by_cols(
        tuple, RelationGetDescr(classes), 1, &(int){Anum_pg_class_relpartbound},
        &(Datum){CStringGetTextDatum(nodeToString(bound))}, &(bool){false});
    CatalogTupleUpdate(classes, &tuple->t_self, tuple);
    table_close(classes, RowExclusiveLock);
    CacheInvalidateRelcacheByRelid(shelf);
    CommandCounterIncrement();
}
