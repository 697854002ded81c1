/*
 * packer.c
 *    Packing codes into blocks.
 */
#include "postgres.h"

#include "base/interrupt.h"
#include "engine/packer.h"
#include "engine/row.h"

static void
flush_block(VdbPacker *packer)
{
    VdbAddress address =
        vdb_writer_put(packer->writer, packer->block.data, vdb_code_block_size(packer->dim));

    if (packer->first == VDB_NO_ADDRESS)
        packer->first = address;
    packer->lanes = 0;
    vdb_check_interrupts();
}

void
vdb_pack(VdbPacker *packer, const VdbCode *code)
{
    VdbCodeBlock *block = (VdbCodeBlock *) packer->block.data;

    if (packer->lanes == 0)
        vdb_code_block_clear(block, packer->dim);
    vdb_code_block_set(block, packer->lanes++, code, packer->dim);
    if (packer->lanes == VDB_LANES)
        flush_block(packer);
}

void
vdb_pack_to(VdbPacker *packer, VdbCode *code, VdbAddress target)
{
    code->block = vdb_address_block(target);
    code->offset = vdb_address_offset(target);
    vdb_pack(packer, code);
}

VdbAddress
vdb_pack_end(VdbPacker *packer)
{
    if (packer->lanes > 0)
        flush_block(packer);

    VdbAddress first = packer->first;

    packer->first = VDB_NO_ADDRESS;
    return first;
}

void
vdb_store_flat(const VdbView *view, const VdbDirectory *rows, VdbWriter *writer, VdbRun *run)
{
    VdbPacker packer = {.writer = writer, .dim = view->dim};
    VdbBatch *batch = vdb_batch_create();
    VdbEncoder encoder;

    vdb_encoder_init(&encoder, view);
    for (uint32 i = 0; i < rows->count; i++)
    {
        vdb_batch_read(batch, view, rows->extents[i], NULL);
        for (int j = 0; j < batch->count; j++)
            if (!(vdb_batch_row(batch, j)->flags & VDB_ROW_DEAD))
            {
                vdb_pack_to(&packer, vdb_encode_flat(&encoder, vdb_batch_row(batch, j)),
                            batch->addresses[j]);
                run->coded++;
            }
    }
    run->root = vdb_pack_end(&packer);
}
