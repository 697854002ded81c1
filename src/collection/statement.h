/*
 * statement.h
 *    Running SQL as a table's owner.
 */
#ifndef VDB_STATEMENT_H
#define VDB_STATEMENT_H

#include "nodes/pg_list.h"

typedef struct VdbRole
{
    Oid user;
    int security;
    int settings;
} VdbRole;

/*
 * Acts as its owner, in a restricted operation, with nothing but pg_catalog on the search path.
 * Returns what to resume. A (sub)transaction's abort resumes it too.
 */
extern VdbRole vdb_become_owner(Oid relation);
extern void vdb_resume(VdbRole role);

/* As vdb_become_owner, for the bootstrap superuser. Run nothing that can call a user's code. */
extern VdbRole vdb_become_superuser(void);

extern Oid vdb_get_owner(Oid relation);

/* Return whether `user` has `privilege` on the schema of `relation`. */
extern bool vdb_has_schema_privilege(Oid user, Oid relation, const char *privilege);

/* Change the owner of a table and its indexes, with no privilege check. */
extern void vdb_set_owner(Oid table, Oid owner);

/* Sets a setting until the role is resumed. */
extern void vdb_set_local(const char *name, const char *value);

/* Has values printed so that any session reads them back alike, for as long. */
extern void vdb_print_portably(void);

/* Returns the first column of the result, as strings. Quote whatever goes into the format. */
extern List *vdb_execute(const char *format, ...) pg_attribute_printf(1, 2);

/*
 * Run one DDL statement as a subcommand, which fires no event trigger. Users' event triggers expect
 * a client's query and search_path.
 */
extern void vdb_execute_ddl(const char *format, ...) pg_attribute_printf(1, 2);

/* Begins a format: `tree` has the table of an OID and all below it, and locks none of them. */
#define VDB_WITH_TREE                                                                              \
    "WITH RECURSIVE tree(oid) AS (SELECT %u::oid UNION ALL"                                        \
    " SELECT inhrelid FROM pg_inherits, tree WHERE inhparent = oid)"

/* Quoted. */
extern char *vdb_qualified_name(Oid relation);

#endif
