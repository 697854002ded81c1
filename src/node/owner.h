/*
 * owner.h
 *    Which database may change or drop a table on a node.
 *
 * The table's comment names its owner: one database in one data directory. A restored dump, a base
 * backup and a promoted standby all differ from it, until vdb_adopt_node rewrites the comment.
 */
#ifndef VDB_NODE_OWNER_H
#define VDB_NODE_OWNER_H

#include "collection/statement.h"
#include "node/site.h"

/* A FROM clause for the tables of moves that the node's user owns, each with its `owner_mark`. */
#define VDB_NODE_TABLES                                                                            \
    " FROM (SELECT oid, relname, obj_description(oid, 'pg_class') AS owner_mark FROM pg_class"     \
    " WHERE relkind = 'r' AND relname ^@ '" VDB_COPY_PREFIX "'"                                    \
    " AND pg_has_role(relowner, 'USAGE')) node_tables "

#define VDB_ADOPT_HINT                                                                             \
    "If this database has replaced the owner, after a failover, a restore or an upgrade, call "    \
    "vdb_adopt_node(%s)."

/* Returns this database's owner mark, as an SQL literal. */
extern const char *vdb_get_owner_mark(void);

/* Returns the names of all tables that foreign tables refer to, as an SQL array. */
extern const char *vdb_get_referenced_tables(void);

/* Returns the OID of vdb_expired_segments, or InvalidOid before ALTER EXTENSION UPDATE. */
extern Oid vdb_find_expiry_table(void);

/* Raises an error before ALTER EXTENSION UPDATE. */
extern void vdb_require_updated_extension(void);

/* As vdb_become_owner, after the same check. */
extern VdbRole vdb_become_extension_owner(void);

/* Makes this database the owner of a table on a node, and has the node refuse new row versions. */
extern void vdb_claim_table(const VdbSite *site);

/*
 * Begins a transaction on the node, during which the table's owner cannot change, and returns
 * whether this database is the owner. In either case, call vdb_commit_change afterwards.
 */
extern bool vdb_begin_change(const VdbSite *site);

/* The same for a moved segment, but raises an error unless this database is the owner. */
extern VdbSite vdb_begin_segment_change(Oid segment);

/* Commits on the node, and ends `site`. */
extern void vdb_commit_change(const VdbSite *site);

/*
 * Claims the tables on `server` that this database refers to, the other tables of their owners,
 * and those whose mark is `previous_owner`, which may be NULL. Returns their number.
 */
extern int vdb_adopt_tables(Oid server, const char *previous_owner);

#endif
