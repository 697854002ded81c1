/*
 * shards.c
 *    Moving shards' files into and out of pages, and mapping points into their frame.
 */
#include "postgres.h"

#include <math.h>
#include <unistd.h>

#include "base/interrupt.h"
#include "engine/shards.h"

#define PIECE ((size_t) vdb_item_room(VDB_PAGE_CODES))

typedef struct FileWriter
{
    VdbShard *shard;
    VdbWriter *writer;
    PGAlignedBlock piece;
} FileWriter;

void
vdb_shards_read(VdbShards *shards, const VdbView *view, const VdbRun *run)
{
    VdbCursor cursor;

    shards->view = view;
    shards->run = run;
    shards->origin = palloc(view->dim * sizeof(float));
    shards->each = palloc(run->shards * sizeof(VdbShard));

    vdb_cursor_begin(&cursor, &view->reader, VDB_PAGE_CODES);
    vdb_cursor_seek(&cursor, run->root);
    shards->root = *(const VdbShardRoot *) vdb_cursor_read(&cursor, sizeof(VdbShardRoot));
    vdb_list_centroid(vdb_cursor_read(&cursor, vdb_list_size(view->dim)), shards->origin,
                      view->dim);

    bool sound = shards->root.frame.dim >= view->dim && shards->root.frame.radius > 0;

    for (VdbShard *shard = shards->each; shard < shards->each + run->shards; shard++)
    {
        *shard = *(const VdbShard *) vdb_cursor_read(&cursor, sizeof(VdbShard));
        sound &= (uint64) shard->rows + shard->strays <= run->coded &&
                 shard->rows * sizeof(VdbAddress) <= shard->bytes;
    }
    vdb_cursor_end(&cursor);
    if (!sound)
        vdb_damaged(view->reader.index, "Run " UINT64_FORMAT " has a damaged root.", run->id);
}

void
vdb_shard_copy_file(const VdbShards *shards, int number, VdbSink sink, void *state)
{
    const VdbShard *shard = &shards->each[number];
    VdbAddress next = shard->file;
    PGAlignedBlock piece;
    pg_crc32c checksum;
    VdbCursor cursor;

    INIT_CRC32C(checksum);
    vdb_cursor_begin(&cursor, &shards->view->reader, VDB_PAGE_CODES);
    for (uint64 done = 0; done < shard->bytes; done += PIECE)
    {
        size_t size = Min(shard->bytes - done, PIECE);

        vdb_check_interrupts();
        vdb_cursor_seek(&cursor, next);
        memcpy(piece.data, vdb_cursor_read(&cursor, size), size);
        next = vdb_cursor_next(&cursor, PIECE);
        vdb_cursor_release(&cursor);

        COMP_CRC32C(checksum, piece.data, size);
        sink(state, piece.data, size);
    }
    if (shard->rows > 0 && checksum != shard->checksum)
        vdb_damaged(shards->view->reader.index, "Run " UINT64_FORMAT " has a damaged FAISS index.",
                    shards->run->id);
}

bool
vdb_shard_matches_header(const VdbShards *shards, int number, int descriptor)
{
    const VdbShard *shard = &shards->each[number];
    size_t size = Min(shard->bytes, PIECE);
    PGAlignedBlock header;
    VdbCursor cursor;

    if (pread(descriptor, header.data, size, 0) != (ssize_t) size)
        return false;
    vdb_cursor_begin(&cursor, &shards->view->reader, VDB_PAGE_CODES);
    vdb_cursor_seek(&cursor, shard->file);

    bool matches = memcmp(header.data, vdb_cursor_read(&cursor, size), size) == 0;

    vdb_cursor_end(&cursor);
    return matches;
}

static void
put_piece(FileWriter *file)
{
    VdbAddress address = vdb_writer_put(file->writer, file->piece.data, PIECE);

    if (file->shard->file == VDB_NO_ADDRESS)
        file->shard->file = address;
    memset(file->piece.data, 0, PIECE);
    vdb_check_interrupts();
}

static void
put_bytes(void *state, const char *data, size_t size)
{
    FileWriter *file = state;
    VdbShard *shard = file->shard;

    while (size > 0)
    {
        size_t offset = shard->bytes % PIECE, part = Min(size, PIECE - offset);

        memcpy(file->piece.data + offset, data, part);
        COMP_CRC32C(shard->checksum, data, part);
        shard->bytes += part;
        data += part;
        size -= part;
        if (offset + part == PIECE)
            put_piece(file);
    }
}

void
vdb_shard_write_file(VdbShard *shard, VdbWriter *writer, const VdbFaissIndex *index,
                     const VdbAddress *addresses)
{
    FileWriter file = {.shard = shard, .writer = writer};

    INIT_CRC32C(shard->checksum);
    vdb_faiss_write(index, put_bytes, &file);
    put_bytes(&file, (const char *) &(VdbAddress){0}, -shard->bytes % sizeof(VdbAddress));
    put_bytes(&file, (const char *) addresses, shard->rows * sizeof(VdbAddress));
    if (shard->bytes % PIECE != 0)
        put_piece(&file);
}

float
vdb_frame_map(const VdbFrame *frame, const float *origin, const float *point, float *to, int dim)
{
    bool bytes = frame->factory.coding == VDB_CODING_BYTES;
    float unit = bytes ? 127 : 1, limit = bytes ? 127 : VDB_FAISS_MAX_COORDINATE;

    memset(to + dim, 0, (frame->dim - dim) * sizeof(float));

    /* FAISS makes bytes by dropping fractions. */
    return vdb_quant->frame(point, origin, unit / frame->radius, limit, bytes ? 128.5F : 0, to,
                            dim) /
           unit;
}
