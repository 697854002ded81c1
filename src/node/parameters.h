/*
 * parameters.h
 *    The libpq parameters for a node, as postgres_fdw derives them from its options.
 */
#ifndef VDB_NODE_PARAMETERS_H
#define VDB_NODE_PARAMETERS_H

#include "libpq-fe.h"
#include "nodes/parsenodes.h"

/* The arrays of PQconnectStartParams, which end with NULL. */
typedef struct VdbConnectionParameters
{
    const char **names;
    const char **values;
    int count;
    bool has_scram_keys;
} VdbConnectionParameters;

/* Returns the last of `options` that has this name, or NULL. */
extern DefElem *vdb_find_option(const List *options, const char *name);

/* `options` are those of the server, followed by those of the user mapping. */
extern VdbConnectionParameters vdb_build_parameters(const List *options,
                                                    bool use_scram_passthrough);

/* Returns NULL if the parameter is not set. */
extern const char *vdb_get_parameter(const VdbConnectionParameters *parameters, const char *name);

/*
 * Whether the user supplies credentials, rather than using those of the server's operating system
 * user. If `connection` is not NULL, it must also have authenticated with them.
 */
extern bool vdb_has_own_credentials(const VdbConnectionParameters *parameters, PGconn *connection);

/* Removes the host that `connection` is trying. Returns false if there is no other. */
extern bool vdb_remove_current_host(VdbConnectionParameters *parameters, const PGconn *connection);

#endif
