/*
 * space.h
 *    Room in an address space that may be capped.
 */
#ifndef VDB_SPACE_H
#define VDB_SPACE_H

/* Whether the kernel would now grant this much more. */
extern bool vdb_can_map(size_t size);

/*
 * Extends the stack to what vdb's calls take, or raises an error. Some keep whole vectors and pages
 * on it, and a stack that cannot grow ends the process.
 */
extern void vdb_reserve_stack(void);

#endif
