/*
 * failing_new.c
 *    A server module that replaces C++'s operator new, to make chosen allocations of FAISS fail.
 *
 * Load it with LD_PRELOAD, since the server may link libstdc++, and as a module for its settings.
 */
#include "postgres.h"

#include <limits.h>

#include "fmgr.h"
#include "utils/guc.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);
extern void *operator_new(size_t size) __asm__("_Znwm");
extern _Noreturn void throw_bad_alloc(void) __asm__("_ZSt17__throw_bad_allocv");

static int allocation_count;
static int first_failure;
static int last_failure;

void *
operator_new(size_t size)
{
    allocation_count++;
    if (allocation_count >= first_failure && allocation_count <= last_failure)
        throw_bad_alloc();
    return malloc(size);
}

static void
define_setting(const char *name, int *variable)
{
    DefineCustomIntVariable(name, "", NULL, variable, 0, 0, INT_MAX, PGC_USERSET, 0, NULL, NULL,
                            NULL);
}

void
_PG_init(void)
{
    define_setting("failing_new.allocation_count", &allocation_count);
    define_setting("failing_new.first_failure", &first_failure);
    define_setting("failing_new.last_failure", &last_failure);
}
