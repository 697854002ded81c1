/*
 * publish.h
 *    Making a finished run part of the index.
 */
#ifndef VDB_PUBLISH_H
#define VDB_PUBLISH_H

#include "storage/manifest.h"

typedef struct VdbPublication
{
    const VdbRun *run;
    uint64 task;    /* whose inputs it replaces; 0 for CREATE INDEX */
    uint64 dropped; /* dead rows of the inputs that it leaves out */

    /* Extents of copied rows, whose deaths were last carried over at this `vacuums`. */
    uint32 copied;
    uint64 vacuums;
} VdbPublication;

/* Returns false, having done nothing, if the copies may have missed a death: see vacuum.c. */
extern bool vdb_publish(Relation index, const VdbPublication *publication);

#endif
