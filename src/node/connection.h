/*
 * connection.h
 *    Connections to nodes, kept for each server and user.
 */
#ifndef VDB_CONNECTION_H
#define VDB_CONNECTION_H

#include "libpq-fe.h"
#include "nodes/pg_list.h"
#include "utils/timestamp.h"

/*
 * The use of one connection, until it is ended or its memory context goes. If a query is still
 * running then, or a transaction open, the connection is closed, and the node abandons both.
 */
typedef struct VdbCall
{
    Oid server;
    char *failure; /* why the node cannot be reached, if it cannot; the rest then does nothing */
    PGresult *result;

    Oid user;
    struct Connection *connection;
    bool unproven; /* whether the connection is old, and has not answered in this call yet */
    bool patient;  /* whether answers may take longer than vdb.node_timeout */
    TimestampTz deadline;
    const char *settings;
    const char *sql;
    const List *parameters;
    MemoryContextCallback callback;
} VdbCall;

/* Whether postgres_fdw serves it. */
extern bool vdb_server_is_node(Oid server);

/* Raises an error if the user's mapping does not allow it. `settings` are SET statements. */
extern VdbCall *vdb_call_begin(Oid server, Oid user, const char *settings);

/* The parameters are strings. With none, there may be several statements. */
extern void vdb_call_send(VdbCall *call, const char *sql, const List *parameters);

/* Returns false if the node failed. If the statement did, that is raised as an error. */
extern bool vdb_call_receive(VdbCall *call);

extern void vdb_call_end(VdbCall *call);

/* NULL for a null. */
static inline char *
vdb_call_value(const VdbCall *call, int row, int column)
{
    return PQgetisnull(call->result, row, column) ? NULL : PQgetvalue(call->result, row, column);
}

#endif
