/*
 * toast_reader.h
 *    Reading a table's TOASTed values through a buffer ring.
 */
#ifndef VDB_TOAST_READER_H
#define VDB_TOAST_READER_H

#include "utils/rel.h"

typedef struct VdbToastReader VdbToastReader;

extern VdbToastReader *vdb_toast_reader_begin(Relation table);

/*
 * Returns `value`, or a copy of it with its out-of-line data fetched. The copy may be compressed,
 * and is valid until the next call.
 */
extern Datum vdb_toast_reader_fetch(VdbToastReader *reader, Datum value);

extern void vdb_toast_reader_end(VdbToastReader *reader);

#endif
