/*
 * ddnode.h
 *    The first stage of the flow, which passes on only the messages that still mean something.
 */
#ifndef VDB_DDNODE_H
#define VDB_DDNODE_H

#include "utils/rel.h"

#include "index/inbox.h"

typedef enum VdbVerdict
{
    VDB_PASS,
    VDB_DISCARD,
    VDB_DEFER, /* DDL holds the index or has just replaced it; look again soon */
} VdbVerdict;

/* If the message passes, sets *index, which is open and locked until the transaction ends. */
extern VdbVerdict vdb_ddnode_filter(const VdbMessage *message, Relation *index);

#endif
