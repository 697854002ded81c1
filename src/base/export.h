/*
 * export.h
 *    The few symbols that PostgreSQL looks up by name. Everything else is hidden.
 */
#ifndef VDB_EXPORT_H
#define VDB_EXPORT_H

#include "fmgr.h"

/* Before PostgreSQL 16 this is empty outside Windows, and fmgr.h's macros depend on it. */
#undef PGDLLEXPORT
#define PGDLLEXPORT __attribute__((visibility("default")))

/* Opens the definition of a function that SQL can call. */
#define VDB_FUNCTION(name)                                                                         \
    extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                               \
    PG_FUNCTION_INFO_V1(name);                                                                     \
    Datum name(PG_FUNCTION_ARGS)

#endif
