/*
 * site.h
 *    A segment's table, here or on a node, and running SQL where it is.
 */
#ifndef VDB_SITE_H
#define VDB_SITE_H

#include "node/connection.h"

/* The tables that vdb makes on nodes are named so. */
#define VDB_COPY_PREFIX "vdb_segment_"

typedef struct VdbSite
{
    VdbCall *call;     /* NULL here */
    const char *table; /* qualified and quoted */
    const char *name;  /* neither */
} VdbSite;

/* Connects with the user mapping of `user`. InvalidOid for `server` is this server. */
extern VdbSite vdb_connect_site(Oid server, Oid user, const char *schema, const char *name);

/* The same for the current user. */
extern VdbSite vdb_site(Oid server, const char *schema, const char *name);

/* Where a local or foreign table's rows are. */
extern VdbSite vdb_site_of(Oid table);

/* InvalidOid unless it is a foreign table. */
extern Oid vdb_server_of(Oid table);

/* What a foreign table is called on its server. */
extern void vdb_remote_name(Oid table, const char **schema, const char **name);

/* Returns the first column of the result, as vdb_execute does. An unreachable node is an error. */
extern List *vdb_site_execute(const VdbSite *site, const char *sql);

extern void vdb_site_end(const VdbSite *site);

/* As vdb_execute, with nothing but pg_catalog on the search path. */
extern List *vdb_query_catalog(const char *sql);

#endif
