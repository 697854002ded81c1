/*
 * interrupt.c
 *    The hook of interrupt.h.
 */
#include "postgres.h"

#include "base/interrupt.h"

void (*vdb_interrupt_hook)(void);
