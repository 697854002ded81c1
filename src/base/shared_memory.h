/*
 * shared_memory.h
 *    Shared memory that needs no preloading and lasts until the server stops.
 */
#ifndef VDB_SHARED_MEMORY_H
#define VDB_SHARED_MEMORY_H

/*
 * Maps the memory called `name` for the life of this process. The first caller in the server
 * creates it, and calls `initialize` on it. On failure, logs the cause and returns NULL.
 */
extern void *vdb_shared_memory_attach(const char *name, size_t size, void (*initialize)(void *));

#endif
