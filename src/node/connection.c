/*
 * connection.c
 *    libpq without blocking, under postgres_fdw's rules.
 *
 * A cancel request would itself wait on a node that hangs. So a query is cancelled by closing its
 * connection, which the node looks out for.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/wait_event.h"

#include "base/settings.h"
#include "node/connection.h"
#include "node/parameters.h"

/* As postgres_fdw's, whose SQL we send. */
#define SESSION                                                                                    \
    "SET search_path = pg_catalog; SET timezone = UTC; SET datestyle = ISO;"                       \
    "SET intervalstyle = postgres; SET extra_float_digits = 3; SET client_min_messages = error;"   \
    "SET client_connection_check_interval = 100; SET synchronous_commit = on;"

#define TIMEOUT_MESSAGE "it did not answer within vdb.node_timeout"

typedef struct Connection
{
    struct Connection *next;
    Oid server;
    Oid user;
    bool busy;
    bool kept;      /* once it is idle */
    PGconn *link;   /* NULL when closed */
    char *options;  /* that it was opened with */
    char *settings; /* that were last sent */
} Connection;

static Connection *connections;

bool
vdb_server_is_node(Oid server)
{
    const char *handler =
        get_func_name(GetForeignDataWrapper(GetForeignServer(server)->fdwid)->fdwhandler);

    return handler != NULL && strcmp(handler, "postgres_fdw_handler") == 0;
}

static void
remember(char **place, const char *text)
{
    if (*place != NULL)
        pfree(*place);
    *place = NULL;
    if (text != NULL)
        *place = MemoryContextStrdup(TopMemoryContext, text);
}

static void
hang_up(Connection *connection)
{
    if (connection->link != NULL)
        ReleaseExternalFD();
    PQfinish(connection->link);
    connection->link = NULL;
    remember(&connection->options, NULL);
    remember(&connection->settings, NULL);
}

static bool
fail(VdbCall *call, const char *cause)
{
    call->failure = pchomp(cause ? cause : PQerrorMessage(call->connection->link));
    hang_up(call->connection);
    return false;
}

static void
start_clock(VdbCall *call)
{
    call->deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), vdb_node_timeout);
}

static bool
wait_for(VdbCall *call, int events, bool patient)
{
    int happened;

    do
    {
        long left =
            patient ? -1 : TimestampDifferenceMilliseconds(GetCurrentTimestamp(), call->deadline);

        CHECK_FOR_INTERRUPTS();
        happened = WaitLatchOrSocket(
            MyLatch, events | WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (patient ? 0 : WL_TIMEOUT),
            PQsocket(call->connection->link), left, PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
    } while (!(happened & (events | WL_TIMEOUT)));
    if (happened & events)
        return true;
    call->unproven = false;
    return false;
}

/* Keeps the last result, or the first error. */
static bool
read_results(VdbCall *call, bool patient)
{
    PGconn *link = call->connection->link;

    for (;;)
    {
        int unsent = PQflush(link);

        if (unsent < 0 || !PQconsumeInput(link))
            return fail(call, NULL);
        while (!PQisBusy(link))
        {
            PGresult *result = PQgetResult(link);

            if (result == NULL)
                return PQstatus(link) == CONNECTION_OK || fail(call, NULL);
            PQclear(call->result);
            call->result = result;
        }
        if (!wait_for(call, WL_SOCKET_READABLE | (unsent ? WL_SOCKET_WRITEABLE : 0), patient))
            return fail(call, TIMEOUT_MESSAGE);

        /* Its answer may have been waiting while we waited for another node. */
        start_clock(call);
    }
}

static bool
take_answer(VdbCall *call, bool patient)
{
    if (call->failure != NULL || !read_results(call, patient))
        return false;
    if (PQresultStatus(call->result) != PGRES_FATAL_ERROR)
        return true;

    const char *code = PQresultErrorField(call->result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(call->result, PG_DIAG_MESSAGE_PRIMARY);

    /* It is shutting down. */
    if (code == NULL || strncmp(code, "57P", 3) == 0)
        return fail(call, message);
    ereport(ERROR, errcode(MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4])),
            errmsg("node \"%s\": %s", GetForeignServer(call->server)->servername, message));
}

/* Returns a boolean option of postgres_fdw, or `default_value` if `options` lacks it. */
static bool
get_boolean_option(const List *options, const char *name, bool default_value)
{
    DefElem *option = vdb_find_option(options, name);

    return option != NULL ? defGetBoolean(option) : default_value;
}

static void
refuse_without_password(const VdbCall *call)
{
    hang_up(call->connection);
    ereport(
        ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
        errmsg("password is required for node \"%s\"", GetForeignServer(call->server)->servername),
        errdetail("A non-superuser's mapping must have a password, and the node must ask for it."));
}

/*
 * Returns false on a failure. Only libpq's blocking functions apply connect_timeout, so after a
 * timeout this takes the host off `parameters`, and sets *should_retry if others remain.
 */
static bool
try_connect(VdbCall *call, VdbConnectionParameters *parameters, bool *should_retry)
{
    PostgresPollingStatusType status = PGRES_POLLING_WRITING;
    const char *timeout = vdb_get_parameter(parameters, "connect_timeout");
    long seconds = timeout ? strtol(timeout, NULL, 10) : 0;

    *should_retry = false;
    call->failure = NULL;
    start_clock(call);
    if (seconds > 0 && seconds <= vdb_node_timeout / 1000)
        call->deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), 1000 * seconds);
    if (!AcquireExternalFD())
        return fail(call, "this process has too many open files");

    PGconn *link = call->connection->link =
        PQconnectStartParams(parameters->names, parameters->values, false);

    for (; status != PGRES_POLLING_OK; status = PQconnectPoll(link))
    {
        if (PQstatus(link) == CONNECTION_BAD)
            return fail(call, NULL);
        if (!wait_for(call,
                      status == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE,
                      false))
        {
            *should_retry = vdb_remove_current_host(parameters, link);
            return fail(call, TIMEOUT_MESSAGE);
        }
    }
    start_clock(call);
    return true;
}

static bool
open_connection(VdbCall *call, const List *options, bool needs_credentials)
{
    VdbConnectionParameters parameters =
        vdb_build_parameters(options, get_boolean_option(options, "use_scram_passthrough", false));
    bool should_retry;

    if (needs_credentials && !vdb_has_own_credentials(&parameters, NULL))
        refuse_without_password(call);
    while (!try_connect(call, &parameters, &should_retry))
        if (!should_retry)
            return false;

    PGconn *link = call->connection->link;

    if (needs_credentials && !vdb_has_own_credentials(&parameters, link))
        refuse_without_password(call);
    return PQsetnonblocking(link, true) == 0 || fail(call, NULL);
}

/* Leaves the connection open with the present options and the call's settings, or fails. */
static void
prepare(VdbCall *call)
{
    Connection *connection = call->connection;
    const UserMapping *mapping = GetUserMapping(call->user, call->server);
    List *options = list_concat_copy(GetForeignServer(call->server)->options, mapping->options);
    bool guarded = get_boolean_option(mapping->options, "password_required", true) &&
                   !superuser_arg(call->user);
    const char *text = psprintf("%d %s", guarded, nodeToString(options));

    connection->kept = get_boolean_option(options, "keep_connections", true);
    start_clock(call);
    call->unproven = connection->options != NULL && strcmp(connection->options, text) == 0;
    if (!call->unproven)
    {
        hang_up(connection);
        if (!open_connection(call, options, guarded))
            return;
        remember(&connection->options, text);
    }
    if (connection->settings != NULL && strcmp(connection->settings, call->settings) == 0)
        return;
    remember(&connection->settings, NULL);
    if (!PQsendQuery(connection->link, psprintf("RESET ALL; " SESSION "%s", call->settings)))
        fail(call, NULL);
    if (take_answer(call, false))
    {
        remember(&connection->settings, call->settings);
        call->unproven = false;
    }
}

/* The node may have been restarted since an old connection was last used. */
static bool
reconnect(VdbCall *call)
{
    if (call->failure == NULL || !call->unproven)
        return false;
    call->failure = NULL;
    prepare(call);
    return true;
}

void
vdb_call_end(VdbCall *call)
{
    Connection *connection = call->connection;

    PQclear(call->result);
    call->result = NULL;
    call->connection = NULL;
    if (connection == NULL)
        return;
    if (!connection->kept || PQtransactionStatus(connection->link) != PQTRANS_IDLE)
        hang_up(connection);
    connection->busy = false;
}

static void
end_with_memory(void *call)
{
    vdb_call_end(call);
}

/* A server or a mapping has changed, and may be gone. */
static void
let_go(Datum argument, int cache, uint32 hash)
{
    for (Connection *connection = connections; connection != NULL; connection = connection->next)
    {
        connection->kept = false;
        if (!connection->busy)
            hang_up(connection);
    }
}

VdbCall *
vdb_call_begin(Oid server, Oid user, const char *settings)
{
    VdbCall *call = palloc(sizeof(VdbCall));
    Connection *connection = connections;

    if (connections == NULL)
    {
        CacheRegisterSyscacheCallback(FOREIGNSERVEROID, let_go, 0);
        CacheRegisterSyscacheCallback(USERMAPPINGOID, let_go, 0);
    }
    while (connection != NULL &&
           (connection->busy || connection->server != server || connection->user != user))
        connection = connection->next;
    if (connection == NULL)
    {
        connection = MemoryContextAlloc(TopMemoryContext, sizeof(Connection));
        *connection = (Connection){.next = connections, .server = server, .user = user};
        connections = connection;
    }
    connection->busy = true;
    *call = (VdbCall){.server = server,
                      .user = user,
                      .connection = connection,
                      .settings = settings,
                      .callback = {.func = end_with_memory, .arg = call}};
    MemoryContextRegisterResetCallback(CurrentMemoryContext, &call->callback);
    prepare(call);
    reconnect(call);
    return call;
}

void
vdb_call_send(VdbCall *call, const char *sql, const List *parameters)
{
    PGconn *link = call->connection->link;
    int count = list_length(parameters);
    const char **values = palloc(count * sizeof(char *));

    for (int i = 0; i < count; i++)
        values[i] = list_nth(parameters, i);
    call->sql = sql;
    call->parameters = parameters;
    start_clock(call);
    if (call->failure == NULL &&
        !(count > 0 ? PQsendQueryParams(link, sql, count, NULL, values, NULL, NULL, 0)
                    : PQsendQuery(link, sql)))
        fail(call, NULL);
    pfree(values);
}

bool
vdb_call_receive(VdbCall *call)
{
    if (!take_answer(call, call->patient) && reconnect(call))
    {
        vdb_call_send(call, call->sql, call->parameters);
        take_answer(call, call->patient);
    }
    call->unproven = false;
    return call->failure == NULL;
}
