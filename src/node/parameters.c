/*
 * parameters.c
 *    Connection options, credentials and host lists.
 */
#include "postgres.h"

/* libpq-be.h would need the Kerberos headers. The layout of Port is the same without them. */
#if defined(ENABLE_GSS) && PG_VERSION_NUM >= 160000
#define HAS_GSS_DELEGATION
struct Port;
extern bool be_gssapi_get_delegation(struct Port *port);
#endif
#undef ENABLE_GSS

#include "commands/defrem.h"
#include "common/base64.h"
#include "lib/stringinfo.h"
#include "libpq/libpq-be.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "node/parameters.h"

/* The application name, the encoding, three for SCRAM, and a terminator. */
#define EXTRA_PARAMETER_COUNT 6

/* postgres_fdw's allow list of options. Older minor releases have none, and this is then NULL. */
[[gnu::weak]] extern bool libpqsrv_is_valid_proxy_option(const char *keyword);

DefElem *
vdb_find_option(const List *options, const char *name)
{
    for (int i = list_length(options) - 1; i >= 0; i--)
        if (strcmp(list_nth_node(DefElem, options, i)->defname, name) == 0)
            return list_nth(options, i);
    return NULL;
}

static bool
is_libpq_option(const char *name)
{
    static PQconninfoOption *known;

    if (known == NULL)
        known = PQconninfoParse("", NULL);
    for (const PQconninfoOption *option = known; option != NULL && option->keyword != NULL;
         option++)
        if (strcmp(option->keyword, name) == 0)
            return true;
    return false;
}

/* Returns the index of `name`, or parameters->count if it is not set. */
static int
find_parameter(const VdbConnectionParameters *parameters, const char *name)
{
    int index = 0;

    while (index < parameters->count && strcmp(parameters->names[index], name) != 0)
        index++;
    return index;
}

const char *
vdb_get_parameter(const VdbConnectionParameters *parameters, const char *name)
{
    return parameters->values[find_parameter(parameters, name)];
}

static void
set_parameter(VdbConnectionParameters *parameters, const char *name, const char *value)
{
    int index = find_parameter(parameters, name);

    if (libpqsrv_is_valid_proxy_option != NULL && !libpqsrv_is_valid_proxy_option(name))
        ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                errmsg("connection option \"%s\" is not allowed for a node", name));
    parameters->names[index] = name;
    parameters->values[index] = value;
    parameters->count = Max(parameters->count, index + 1);
}

#if PG_VERSION_NUM >= 180000
static char *
encode_scram_key(const uint8 *key)
{
    int length = pg_b64_enc_len(SCRAM_MAX_KEY_LEN);
    char *encoded = palloc0(length + 1);

    if (pg_b64_encode(key, SCRAM_MAX_KEY_LEN, encoded, length) < 0)
        elog(ERROR, "could not encode a SCRAM key in %d bytes", length);
    return encoded;
}
#endif

VdbConnectionParameters
vdb_build_parameters(const List *options, bool use_scram_passthrough)
{
    size_t size = (list_length(options) + EXTRA_PARAMETER_COUNT) * sizeof(char *);
    VdbConnectionParameters parameters = {.names = palloc0(size), .values = palloc0(size)};
    ListCell *cell;

    foreach (cell, options)
        if (is_libpq_option(lfirst_node(DefElem, cell)->defname))
            set_parameter(&parameters, lfirst_node(DefElem, cell)->defname,
                          defGetString(lfirst(cell)));
    set_parameter(&parameters, "fallback_application_name", "vdb");
    set_parameter(&parameters, "client_encoding", GetDatabaseEncodingName());
#if PG_VERSION_NUM >= 180000
    if (use_scram_passthrough && MyProcPort != NULL && MyProcPort->has_scram_keys)
    {
        set_parameter(&parameters, "scram_client_key",
                      encode_scram_key(MyProcPort->scram_ClientKey));
        set_parameter(&parameters, "scram_server_key",
                      encode_scram_key(MyProcPort->scram_ServerKey));
        set_parameter(&parameters, "require_auth", "scram-sha-256");
        parameters.has_scram_keys = true;
    }
#endif
    return parameters;
}

bool
vdb_has_own_credentials(const VdbConnectionParameters *parameters, PGconn *connection)
{
    const char *password = vdb_get_parameter(parameters, "password");

#ifdef HAS_GSS_DELEGATION
    if (MyProcPort != NULL && be_gssapi_get_delegation(MyProcPort) &&
        (connection == NULL || PQconnectionUsedGSSAPI(connection)))
        return true;
#endif

    /* With SCRAM keys, require_auth has libpq refuse any other method. */
    return parameters->has_scram_keys ||
           (password != NULL && password[0] != '\0' &&
            (connection == NULL || PQconnectionUsedPassword(connection)));
}

/* Returns the items of a comma-separated parameter, or NIL if it is not set. */
static List *
split_parameter(const VdbConnectionParameters *parameters, const char *name)
{
    const char *value = vdb_get_parameter(parameters, name);
    List *items = NIL;

    for (char *rest = value ? pstrdup(value) : NULL; rest != NULL;)
        items = lappend(items, strsep(&rest, ","));
    return items;
}

/* Whether item `index` of `items` is `current`. A single item applies to every host. */
static bool
is_current_item(const List *items, int index, const char *current, const char *default_value)
{
    if (list_length(items) <= 1)
        return true;

    const char *item = list_nth(items, index);

    return strcmp(item, current) == 0 ||
           (item[0] == '\0' && (default_value == NULL || strcmp(current, default_value) == 0));
}

static void
remove_item(VdbConnectionParameters *parameters, const char *name, int index)
{
    List *items = split_parameter(parameters, name);
    StringInfoData value;
    ListCell *cell;

    if (list_length(items) <= 1)
        return;
    initStringInfo(&value);
    foreach (cell, list_delete_nth_cell(items, index))
        appendStringInfo(&value, "%s%s", foreach_current_index(cell) > 0 ? "," : "",
                         (const char *) lfirst(cell));
    set_parameter(parameters, name, value.data);
}

/* With load_balance_hosts, libpq may be trying any host of the list. It has checked the lengths. */
bool
vdb_remove_current_host(VdbConnectionParameters *parameters, const PGconn *connection)
{
    List *hosts = split_parameter(parameters, "host"), *ports = split_parameter(parameters, "port");
    List *addresses = split_parameter(parameters, "hostaddr");
    int host_count = Max(list_length(hosts), list_length(addresses));

    for (int i = 0; host_count > 1 && i < host_count; i++)
        if (is_current_item(hosts, i, PQhost(connection), NULL) &&
            is_current_item(addresses, i, PQhostaddr(connection), NULL) &&
            is_current_item(ports, i, PQport(connection), DEF_PGPORT_STR))
        {
            remove_item(parameters, "host", i);
            remove_item(parameters, "hostaddr", i);
            remove_item(parameters, "port", i);
            return true;
        }
    return false;
}
