/*
 * shim.h
 *    As much of the server as the parsers need.
 */
#ifndef VDB_SHIM_H
#define VDB_SHIM_H

#include <setjmp.h>

#define CHECK(condition) ((condition) ? (void) 0 : shim_fail(#condition, __FILE__, __LINE__))

/* Where an error goes. While this is NULL, an error is a failure. */
extern jmp_buf *shim_catcher;

[[noreturn]] extern void shim_fail(const char *what, const char *file, int line);

/* Frees all that palloc has returned. */
extern void shim_reset(void);

#endif
