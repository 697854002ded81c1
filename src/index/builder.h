/*
 * builder.h
 *    Running an index's tasks, in a worker, a writer or a vdb_ function.
 */
#ifndef VDB_BUILDER_H
#define VDB_BUILDER_H

#include "index/policy.h"

typedef struct VdbBuilder
{
    VdbPolicy policy;
    bool parallel;     /* whether large tasks may use parallel workers */
    bool throttled;    /* whether to apply the cost delay of throttle.h */
    int failure_level; /* at which to report a task's failure; below ERROR, the caller goes on */
} VdbBuilder;

/*
 * Plans a task and makes one attempt at one. Returns false if none could start, with *next, unless
 * NULL, set to when one can. A cancelled attempt is put back, and raises its error.
 */
extern bool vdb_builder_step(Relation index, const VdbBuilder *builder, TimestampTz *next);

#endif
