/*
 * segment.c
 *    Opening, closing and dropping segments.
 */
#include "postgres.h"

#include <ctype.h>

#include "commands/defrem.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "collection/heritage.h"
#include "collection/key.h"
#include "collection/layout.h"
#include "collection/segment.h"
#include "collection/statement.h"

void (*vdb_segment_expiry_hook)(Oid segment);

/* The shelf's name, and a number that is greater than the last segment's. */
static char *
choose_name(Oid shelf, Oid last)
{
    const char *suffix = OidIsValid(last) ? strrchr(get_rel_name(last), '_') : NULL;
    uint64 number = suffix ? strtoul(suffix + 1, NULL, 10) % PG_INT32_MAX : 0;
    char *name;

    do
        name = makeObjectName(get_rel_name(shelf), NULL, psprintf(UINT64_FORMAT, ++number));
    while (OidIsValid(get_relname_relid(name, get_rel_namespace(shelf))));
    return name;
}

/*
 * Create an unattached table like `shelf` for an owner that lacks CREATE on the schema, as it may
 * after ALTER TABLE OWNER. This form of CREATE TABLE copies expressions without evaluating them.
 */
static void
create_table_for_owner(Oid shelf, const char *name, const char *persistence)
{
    Oid schema = get_rel_namespace(shelf), tablespace = get_rel_tablespace(shelf);
    VdbRole owner = vdb_become_superuser();

    if (OidIsValid(tablespace))
        vdb_set_local("default_tablespace", get_tablespace_name(tablespace));
    vdb_execute_ddl("CREATE %s TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS"
                    " INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION)",
                    persistence, quote_qualified_identifier(get_namespace_name(schema), name),
                    vdb_qualified_name(shelf));
    vdb_set_owner(get_relname_relid(name, schema), owner.user);
    vdb_resume(owner);
}

Oid
vdb_segment_open(Oid shelf, Oid last)
{
    const char *name = choose_name(shelf, last), *from = "MINVALUE";
    Oid schema = get_rel_namespace(shelf);

    if (OidIsValid(last))
        from = quote_literal_cstr(vdb_key_text(castNode(
            Const,
            linitial_node(PartitionRangeDatum, vdb_segment_bound(last)->upperdatums)->value)));

    const char *qualified_name = quote_qualified_identifier(get_namespace_name(schema), name);
    const char *bound = psprintf("FOR VALUES FROM (%s) TO (MAXVALUE)", from);
    const char *persistence =
        OidIsValid(last) && get_rel_persistence(last) == RELPERSISTENCE_UNLOGGED ? "UNLOGGED" : "";

    if (vdb_has_schema_privilege(GetUserId(), shelf, "CREATE"))
        vdb_execute_ddl("CREATE %s TABLE %s PARTITION OF %s %s", persistence, qualified_name,
                        vdb_qualified_name(shelf), bound);
    else
    {
        create_table_for_owner(shelf, name, persistence);
        vdb_execute_ddl("ALTER TABLE %s ATTACH PARTITION %s %s", vdb_qualified_name(shelf),
                        qualified_name, bound);
    }

    Oid segment = get_relname_relid(name, schema);

    vdb_segment_inherit(segment, shelf, last);
    return segment;
}

void
vdb_segment_close(Oid shelf, Oid segment, Const *bound)
{
    PartitionBoundSpec *range = vdb_segment_bound(segment);
    PartitionRangeDatum *end = linitial(range->upperdatums);

    end->kind = PARTITION_RANGE_DATUM_VALUE;
    end->value = (Node *) bound;
    vdb_segment_set_bound(shelf, segment, range);
}

void
vdb_segment_remove(Oid shelf, Oid segment)
{
    const char *name = vdb_qualified_name(segment);

    /* This checks that no foreign key refers to a row. Without it, the key would be dropped. */
    vdb_execute_ddl("ALTER TABLE %s DETACH PARTITION %s", vdb_qualified_name(shelf), name);
    vdb_execute_ddl("DROP %s TABLE %s",
                    get_rel_relkind(segment) == RELKIND_FOREIGN_TABLE ? "FOREIGN" : "", name);
}

void
vdb_segment_drop(Oid shelf, Oid segment, Oid next)
{
    const PartitionBoundSpec *gone = vdb_segment_bound(segment);
    PartitionBoundSpec *range = vdb_segment_bound(next);

    if (get_rel_relkind(segment) == RELKIND_FOREIGN_TABLE && vdb_segment_expiry_hook != NULL)
        vdb_segment_expiry_hook(segment);

    /* ALTER TABLE OWNER on the parent does not change the owner of its partitions. */
    vdb_set_owner(segment, GetUserId());
    vdb_segment_remove(shelf, segment);

    /* A node checks the range that its segment came with. */
    if (get_rel_relkind(next) == RELKIND_RELATION && equal(gone->upperdatums, range->lowerdatums))
    {
        range->lowerdatums = gone->lowerdatums;
        vdb_segment_set_bound(shelf, next, range);
    }
}
