/*
 * clock.h
 *    The pipeline's delays, which tests can shorten or stretch.
 */
#ifndef VDB_CLOCK_H
#define VDB_CLOCK_H

#include "utils/timestamp.h"

#include "base/settings.h"

#define VDB_NEVER DT_NOEND

static inline TimestampTz
vdb_after(TimestampTz start, double seconds)
{
    return start + (TimestampTz) (seconds * USECS_PER_SEC / vdb_clock_rate);
}

#endif
