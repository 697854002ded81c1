/*
 * unranked.h
 *    The rows that distance cannot tell apart, a group of ties at a time.
 */
#ifndef VDB_UNRANKED_H
#define VDB_UNRANKED_H

#include "engine/search.h"

typedef enum VdbGroup
{
    VDB_GROUP_RANKED, /* the rest, which are not for this file */
    VDB_GROUP_NANS,   /* zero vectors under cosine */
    VDB_GROUP_NULLS,
    VDB_GROUP_VECTORS, /* all but the NULLs, when the query is zero or does not fit */
    VDB_GROUP_ALL,     /* when it is NULL */
    VDB_GROUPS
} VdbGroup;

typedef struct VdbUnranked VdbUnranked;

extern VdbUnranked *vdb_unranked_begin(const VdbRequest *request, VdbGroup group);
extern const VdbSource *vdb_unranked_next(VdbUnranked *unranked, ItemPointer tid);

#endif
