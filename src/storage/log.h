/*
 * log.h
 *    The log: the flat run that inserts append to.
 */
#ifndef VDB_LOG_H
#define VDB_LOG_H

#include "kernel/quant.h"
#include "storage/rows.h"

/*
 * Appends a row and its code, whose target this fills in; a bare row has no code. Returns false,
 * with nothing written, if the log must be flushed first. Sets *position to the log's end.
 */
extern bool vdb_log_append(Relation index, const VdbRow *row, size_t size, VdbCode *code, int dim,
                           uint64 *position);

#endif
