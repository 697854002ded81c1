/*
 * change.h
 *    Changing parts of up to four pages atomically, in one generic WAL record.
 */
#ifndef VDB_CHANGE_H
#define VDB_CHANGE_H

#include "access/generic_xlog.h"

#include "storage/page.h"

typedef struct VdbPageChange
{
    Buffer buffer;
    int length;
    char delta[2 * BLCKSZ];
} VdbPageChange;

typedef struct VdbChange
{
    Relation index;
    int pages;
    VdbPageChange page[MAX_GENERIC_XLOG_PAGES];
} VdbChange;

extern void vdb_change_begin(VdbChange *change, Relation index);

/*
 * Plans to copy data to a place in an exclusively locked buffer, below its page's final pd_lower.
 * The page stays as it is until the change is finished.
 */
extern void vdb_change_put(VdbChange *change, Buffer buffer, const void *place, const void *data,
                           size_t size);

#define VDB_CHANGE_SET(change, buffer, field, value)                                               \
    vdb_change_put(change, buffer, &(field), &(typeof(field)) {value}, sizeof(field))

/* Applies and logs the change. The buffers stay locked. */
extern void vdb_change_finish(VdbChange *change);

#endif
