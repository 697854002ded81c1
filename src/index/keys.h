/*
 * keys.h
 *    The 64-bit keys that stand for the values of filter columns.
 *
 * Equal values have equal keys, and NULL has 0. A key may stand for several values, so a search
 * uses keys only to pass over rows, and still tests the table's row.
 */
#ifndef VDB_KEYS_H
#define VDB_KEYS_H

#include "access/stratnum.h"

#include "base/ranges.h"

#define VDB_NULL_KEY 0

extern bool vdb_key_type_is_indexable(Oid type);

/* Integers of different types have the same key. */
extern uint64 vdb_key_of(Oid type, Datum value);

/* Adds the keys of the values that a B-tree strategy may hold for. Text is in the "C" order. */
extern void vdb_keys_add(VdbRanges *keys, StrategyNumber strategy, Oid type, Datum value);

#endif
