/*
 * heritage.c
 *    Catalog queries that write the statements which make one table like another.
 *
 * In each, `old` and `new` are the tables' rows of pg_class.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/partition.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "collection/heritage.h"
#include "collection/statement.h"

#define ROLE(oid) "CASE " oid " WHEN 0 THEN 'PUBLIC' ELSE " oid "::regrole::text END"

/* A statement, and what it takes beside the two tables. */
typedef struct Trait
{
    const char *statement;
    const char *from;
    bool from_shelf; /* whether the first segment takes it from the shelf */
} Trait;

static const Trait traits[] = {
    /* The owner's default privileges may give away what the collection does not. */
    {"format('REVOKE ALL ON %s FROM %s', new.oid::regclass, " ROLE("a.grantee") ")",
     ", aclexplode(new.relacl) a WHERE a.grantee <> new.relowner", true},

    {"format('GRANT %s %s ON %s TO %s %s', a.privilege_type, c.columns, new.oid::regclass, " ROLE(
         "a.grantee") ", CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END)",
     ", LATERAL (SELECT '' AS columns, old.relacl AS acl UNION ALL"
     "  SELECT format('(%I)', attname), attacl FROM pg_attribute"
     "  WHERE attrelid = old.oid AND NOT attisdropped) c,"
     " aclexplode(c.acl) a WHERE a.grantee <> old.relowner",
     false},

    {"format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', new.oid::regclass)",
     "WHERE old.relrowsecurity", true},

    /* With no policies, this would keep the owner's pg_dump from seeing any row. */
    {"format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', new.oid::regclass)",
     "WHERE old.relforcerowsecurity", false},

    {"format('ALTER TABLE %s REPLICA IDENTITY %s', new.oid::regclass,"
     " CASE old.relreplident WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END)",
     "WHERE old.relreplident IN ('f', 'n')", true},

    {"format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', new.oid::regclass, c.relname)",
     ", pg_index o, pg_index n, pg_class c WHERE o.indrelid = old.oid AND o.indisreplident"
     " AND n.indrelid = new.oid AND c.oid = n.indexrelid"
     " AND pg_partition_root(n.indexrelid) = pg_partition_root(o.indexrelid)",
     true},

    /* Keys and indexes that the last segment has of its own, and not from the shelf. */
    {"format('ALTER TABLE %s ADD %s', new.oid::regclass, pg_get_constraintdef(c.oid))",
     ", pg_constraint c WHERE conrelid = old.oid AND contype IN ('p', 'u', 'x') AND conparentid = "
     "0",
     false},

    {"format('%s ON %s %s', head, new.oid::regclass, tail)",
     "," VDB_INDEX_DEFINITIONS
     " WHERE indrelid = old.oid AND indisvalid AND NOT c.relispartition AND NOT EXISTS"
     " (SELECT FROM pg_constraint WHERE conindid = c.oid AND contype <> 'f')",
     false},

    {"format('ALTER TABLE %s SET (%s%I = %L)', new.oid::regclass,"
     " CASE WHEN c.oid <> old.oid THEN 'toast.' END, o.option_name, o.option_value)",
     ", pg_class c, pg_options_to_table(c.reloptions) o WHERE c.oid IN (old.oid, "
     "old.reltoastrelid)",
     false},
};

/* The two tables may number their columns differently, and a subquery spells out the name. */
static char *
policy_clause(const char *keyword, const char *column, const char *policy, Relation new,
              Relation old)
{
    char *tree = linitial(vdb_execute("SELECT %s FROM pg_policy WHERE oid = %s", column, policy));

    if (tree == NULL)
        return "";

    List *mapped = map_partition_varattnos(list_make1(stringToNode(tree)), 1, new, old);
    List *context = deparse_context_for(RelationGetRelationName(new), RelationGetRelid(new));

    return psprintf("%s (%s)", keyword,
                    deparse_expression(linitial(mapped), context, false, false));
}

static void
copy_policies(Oid segment, Oid last)
{
    ListCell *cell;

    foreach (cell, vdb_execute("SELECT oid FROM pg_policy WHERE polrelid = %u", last))
    {
        Relation new = table_open(segment, NoLock), old = table_open(last, NoLock);
        const char *using = policy_clause("USING", "polqual", lfirst(cell), new, old);
        const char *check = policy_clause("WITH CHECK", "polwithcheck", lfirst(cell), new, old);

        table_close(new, NoLock);
        table_close(old, NoLock);

        List *head = vdb_execute(
            "SELECT format('CREATE POLICY %%I ON %%s AS %%s FOR %%s TO %%s', polname, %u::regclass,"
            " CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,"
            " CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'"
            "  WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,"
            " (SELECT string_agg(" ROLE("r") ", ', ') FROM unnest(polroles) r))"
                                             " FROM pg_policy WHERE oid = %s",
            segment, (const char *) lfirst(cell));

        vdb_execute_ddl("%s %s %s", (const char *) linitial(head), using, check);
    }
}

void
vdb_segment_inherit(Oid segment, Oid shelf, Oid last)
{
    ListCell *cell;

    /* Only the first applies to a foreign table. */
    size_t count = get_rel_relkind(segment) == RELKIND_FOREIGN_TABLE ? 1 : lengthof(traits);

    for (const Trait *trait = traits; trait < traits + count; trait++)
        if (OidIsValid(last) || trait->from_shelf)
            foreach (cell, vdb_execute("SELECT DISTINCT %s FROM pg_class old JOIN pg_class new"
                                       " ON old.oid = %u AND new.oid = %u %s",
                                       trait->statement, OidIsValid(last) ? last : shelf, segment,
                                       trait->from))
                vdb_execute_ddl("%s", (const char *) lfirst(cell));
    if (OidIsValid(last))
        copy_policies(segment, last);
}
