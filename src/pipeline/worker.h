/*
 * worker.h
 *    What the workers and the launcher have in common.
 */
#ifndef VDB_WORKER_H
#define VDB_WORKER_H

/* Sets up signals, which stay blocked. */
extern void vdb_background_begin(void);

/* Waits for the latch or this long, and then sees to signals. */
extern void vdb_background_wait(long milliseconds);

/* For _PG_init under shared_preload_libraries. */
extern void vdb_launcher_register(void);

#endif
