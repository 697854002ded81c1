/*
 * yield.h
 *    Giving way to DDL.
 */
#ifndef VDB_YIELD_H
#define VDB_YIELD_H

#include "utils/rel.h"

#define VDB_YIELD_POLL_MS 100

/*
 * Until it is called with NULL, makes vdb_check_interrupts raise ERRCODE_OBJECT_IN_USE when
 * somebody is waiting for this index, our task or our transaction, or when the worker
 * must exit.
 */
extern void vdb_yield_over(Relation index);

/* Whether it has been told to, or DROP DATABASE or a copy is waiting for the connections to go. */
extern bool vdb_worker_must_exit(void);

#endif
