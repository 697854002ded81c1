/*
 * interrupt.h
 *    Where long work can be stopped.
 */
#ifndef VDB_INTERRUPT_H
#define VDB_INTERRUPT_H

#include "miscadmin.h"

/* A background worker's way to raise an error when somebody needs it to stop. */
extern void (*vdb_interrupt_hook)(void);

/* Every loop of a merge calls this at least ten times a second, with no buffer locked. */
static inline void
vdb_check_interrupts(void)
{
    CHECK_FOR_INTERRUPTS();
    if (vdb_interrupt_hook != NULL)
        vdb_interrupt_hook();
}

#endif
