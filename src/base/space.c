/*
 * space.c
 *    Trying the address space before relying on it.
 */
#include "postgres.h"

#include <sys/mman.h>

#include "base/space.h"

/* Within the 512 kB that PostgreSQL leaves beyond max_stack_depth. */
#define STACK_SIZE ((size_t) 448 << 10)

bool
vdb_can_map(size_t size)
{
    void *trial = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    return trial != MAP_FAILED && munmap(trial, size) == 0;
}

static pg_noinline char
touch_stack(void)
{
    volatile char frame[STACK_SIZE];

    frame[0] = 0;
    return frame[0];
}

void
vdb_reserve_stack(void)
{
    if (!vdb_can_map(2 * STACK_SIZE))
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
                errdetail("vdb needs %zu bytes of stack.", STACK_SIZE));
    (void) touch_stack();
}
