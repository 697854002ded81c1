/*
 * flow.h
 *    What a worker does with a message.
 */
#ifndef VDB_FLOW_H
#define VDB_FLOW_H

#include "index/inbox.h"

/* Call this outside a transaction. It logs the errors of an index, and does not raise them. */
extern VdbWorkResult vdb_flow_handle(const VdbMessage *message);

#endif
