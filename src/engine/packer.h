/*
 * packer.h
 *    Writing codes, one list at a time.
 */
#ifndef VDB_PACKER_H
#define VDB_PACKER_H

#include "kernel/quant.h"
#include "storage/directory.h"

/* Set the first two, and zero the rest. */
typedef struct VdbPacker
{
    VdbWriter *writer;
    int dim;
    int lanes; /* filled in the block */
    VdbAddress first;
    PGAlignedBlock block;
} VdbPacker;

extern void vdb_pack(VdbPacker *packer, const VdbCode *code);
extern void vdb_pack_to(VdbPacker *packer, VdbCode *code, VdbAddress target);

/* Ends the list, and returns where its codes begin. */
extern VdbAddress vdb_pack_end(VdbPacker *packer);

/* Writes a flat run's one list, and sets the run's root and coded. */
extern void vdb_store_flat(const VdbView *view, const VdbDirectory *rows, VdbWriter *writer,
                           VdbRun *run);

#endif
