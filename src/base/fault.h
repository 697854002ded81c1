/*
 * fault.h
 *    Recovering from a memory fault while reading a mapped file.
 */
#ifndef VDB_FAULT_H
#define VDB_FAULT_H

#include <setjmp.h>

/* Where a memory fault jumps to. While this is NULL, a fault terminates the process as usual. */
extern sigjmp_buf *volatile vdb_fault_target;

/*
 * Calls function(argument), and returns false if SIGBUS, SIGSEGV or SIGFPE interrupted it.
 * `function` must not raise an error or modify shared state, and whatever it has allocated at the
 * fault leaks.
 */
extern bool vdb_catch_memory_fault(void (*function)(void *), void *argument);

#endif
