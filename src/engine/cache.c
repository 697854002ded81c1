/*
 * cache.c
 *    Filling and evicting the cache's files.
 *
 * The directory is the only record. A file is written under another name and then renamed.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "common/file_utils.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "base/settings.h"
#include "base/waitpoint.h"
#include "engine/cache.h"
#include "storage/locks.h"

/* A file is not evicted this soon after its last use, so that two files do not alternate. */
#define IN_USE_SECONDS 10

#define COMPLAINT_SECONDS 60

/* A file may be released or evicted before it is verified. */
#define MAX_WRITES 3

#define WRITE_SIZE ((size_t) 1 << 20)

typedef struct Entry
{
    char path[VDB_CACHE_PATH_SIZE];
    Oid database;
    Oid index;
    uint64 run;
    uint64 bytes;
    time_t used;
} Entry;

typedef struct Output
{
    char path[VDB_CACHE_PATH_SIZE];
    int descriptor;
    StringInfoData buffer;
    int error; /* an errno */
} Output;

void
vdb_cache_path(const VdbShards *shards, int number, char *path)
{
    int length = sprintf(
        path, VDB_CACHE_DIRECTORY "/" VDB_CACHE_PREFIX ".%u.%u." UINT64_FORMAT ".%d.", MyDatabaseId,
        RelationGetRelid(shards->view->reader.index), shards->run->id, number);

    length += (int) hex_encode((const char *) shards->root.name, sizeof(shards->root.name),
                               path + length);
    path[length] = '\0';
}

static List *
list_entries(void)
{
    DIR *folder = AllocateDir(VDB_CACHE_DIRECTORY);
    const struct dirent *file;
    List *entries = NIL;

    if (folder == NULL)
        return NIL;
    while ((file = ReadDirExtended(folder, VDB_CACHE_DIRECTORY, LOG)) != NULL)
    {
        struct stat status;
        Entry entry;
        char *rest;

        snprintf(entry.path, sizeof(entry.path), VDB_CACHE_DIRECTORY "/%s", file->d_name);
        if (strncmp(file->d_name, VDB_CACHE_PREFIX ".", sizeof(VDB_CACHE_PREFIX)) != 0 ||
            lstat(entry.path, &status) != 0)
            continue;
        entry.database = strtoul(file->d_name + sizeof(VDB_CACHE_PREFIX), &rest, 10);
        entry.index = strtoul(rest + (*rest == '.'), &rest, 10);
        entry.run = strtou64(rest + (*rest == '.'), NULL, 10);
        entry.bytes = status.st_size;
        entry.used = vdb_cache_file_get_last_use(entry.path, &status);
        entries = lappend(entries, memcpy(palloc(sizeof(Entry)), &entry, sizeof(Entry)));
    }
    FreeDir(folder);
    return entries;
}

static bool
belongs_to(const Entry *entry, Relation index)
{
    return entry->database == MyDatabaseId && entry->index == RelationGetRelid(index);
}

static bool
is_in_use(const Entry *entry)
{
    return (double) (time(NULL) - entry->used) * vdb_clock_rate < IN_USE_SECONDS;
}

/* Whether its run has been merged away, or its index dropped or rebuilt. */
static bool
is_stale(const Entry *entry, const VdbShards *shards, const char *wanted)
{
    const VdbManifest *manifest = &shards->view->manifest;

    if (!belongs_to(entry, shards->view->reader.index))
        return entry->database == MyDatabaseId && !is_in_use(entry) &&
               !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(entry->index));
    if (entry->run == shards->run->id)
        return strstr(entry->path, strrchr(wanted, '.')) == NULL;

    /* A run that our view lacks may be newer than it. */
    return vdb_manifest_find(manifest, entry->run) == NULL &&
           (entry->run < shards->run->id || !is_in_use(entry));
}

static int
compare_uses(const ListCell *a, const ListCell *b)
{
    const Entry *x = lfirst(a), *y = lfirst(b);

    return (x->used > y->used) - (x->used < y->used);
}

/* The cache leaves at least as much of the disk free as it takes. */
static bool
make_room(const VdbShards *shards, const char *wanted, uint64 bytes)
{
    List *entries = list_entries();
    uint64 total = 0, idle = 0;
    struct statvfs disk;
    ListCell *cell;

    foreach (cell, entries)
    {
        const Entry *entry = lfirst(cell);

        if (strcmp(entry->path, wanted) == 0 || is_stale(entry, shards, wanted))
        {
            vdb_cache_file_remove(entry->path);
            entries = foreach_delete_current(entries, cell);
            continue;
        }
        total += entry->bytes;
        idle += is_in_use(entry) ? 0 : entry->bytes;
    }

    uint64 limit = (uint64) vdb_cache_size << 20;

    if (statvfs(VDB_CACHE_DIRECTORY, &disk) == 0)
        limit = Min(limit, ((uint64) disk.f_bavail * disk.f_frsize + total) / 2);
    if (total - idle + bytes > limit)
        return false;

    list_sort(entries, compare_uses);
    foreach (cell, entries)
        if (total + bytes > limit)
        {
            vdb_cache_file_remove(((const Entry *) lfirst(cell))->path);
            total -= ((const Entry *) lfirst(cell))->bytes;
        }
    return true;
}

static void
flush_output(Output *output)
{
    errno = ENOSPC; /* for a short write */
    if (output->error == 0 &&
        write(output->descriptor, output->buffer.data, output->buffer.len) != output->buffer.len)
        output->error = errno;
    resetStringInfo(&output->buffer);
}

static void
put_output(void *state, const char *data, size_t size)
{
    Output *output = state;

    appendBinaryStringInfo(&output->buffer, data, (int) size);
    if ((size_t) output->buffer.len >= WRITE_SIZE - BLCKSZ - 1)
        flush_output(output);
}

static void
discard_output(int code, Datum path)
{
    unlink(DatumGetCString(path));
}

/* Returns an errno, or 0. */
static int
write_file(const VdbShards *shards, int number, const char *path)
{
    Output output = {0};

    snprintf(output.path, sizeof(output.path), "%s.%d", path, MyProcPid);
    output.descriptor = OpenTransientFile(output.path, O_WRONLY | O_CREAT | O_TRUNC);
    if (output.descriptor < 0)
        return errno;

    /* With its full size at once, it counts for whoever else makes room. */
    if (ftruncate(output.descriptor, (off_t) shards->each[number].bytes) != 0)
        output.error = errno;
    initStringInfo(&output.buffer);
    PG_ENSURE_ERROR_CLEANUP(discard_output, CStringGetDatum(output.path));
    if (output.error == 0)
        vdb_shard_copy_file(shards, number, put_output, &output);
    vdb_wait_point(VDB_WAIT_CACHING);
    PG_END_ENSURE_ERROR_CLEANUP(discard_output, CStringGetDatum(output.path));
    flush_output(&output);
    pfree(output.buffer.data);

    if (CloseTransientFile(output.descriptor) != 0 ||
        (output.error == 0 && rename(output.path, path) != 0))
        output.error = errno;
    if (output.error != 0)
        unlink(output.path);
    return output.error == ENOENT ? 0 : output.error; /* which may go at any time, like the rest */
}

void
vdb_cache_warn(Relation index, const char *cause)
{
    static time_t last;

    if ((double) (time(NULL) - last) * vdb_clock_rate < COMPLAINT_SECONDS)
        return;
    last = time(NULL);
    ereport(WARNING, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
            errmsg("could not cache index \"%s\": %s", RelationGetRelationName(index), cause),
            errdetail("Searches read all the rows of the runs that are not cached."),
            errhint("Raise vdb.cache_size, or free disk space."));
}

bool
vdb_cache_fill(const VdbShards *shards, int number, const char *path, bool verify,
               VdbFileVersion *version)
{
    Relation index = shards->view->reader.index;
    const VdbShard *shard = &shards->each[number];
    int error = 0;

    if (!verify && vdb_cache_file_is_verified(path, version))
        return true;

    (void) MakePGDirectory(VDB_CACHE_DIRECTORY);
    vdb_lock(index, VDB_LOCK_CACHE, ExclusiveLock);

    /* Another process may have written the file while this one waited for the lock. */
    bool valid = !verify && vdb_cache_file_is_verified(path, version);

    for (int writes = 0; !valid && error == 0; writes++)
    {
        if ((valid = vdb_cache_file_verify(path, shard, version)))
            break;
        if (writes == 0 && access(path, F_OK) == 0)
            ereport(LOG, errcode(ERRCODE_DATA_CORRUPTED),
                    errmsg("replacing invalid cache file \"%s\" of index \"%s\"", path,
                           RelationGetRelationName(index)));
        if (writes == MAX_WRITES)
            error = EIO;
        else
            error = make_room(shards, path, shard->bytes) ? write_file(shards, number, path) : -1;
    }
    vdb_unlock(index, VDB_LOCK_CACHE, ExclusiveLock);

    if (!valid)
        vdb_cache_warn(index, error < 0 ? "the cache is full" : strerror(error));
    return valid;
}

void
vdb_cache_verify(const VdbShards *shards, int number)
{
    char path[VDB_CACHE_PATH_SIZE];
    VdbFileVersion version;

    vdb_cache_path(shards, number, path);
    if (!vdb_cache_file_verify(path, &shards->each[number], &version))
        vdb_cache_file_remove(path);
}

void
vdb_cache_remove(Relation index)
{
    ListCell *cell;

    foreach (cell, list_entries())
        if (belongs_to(lfirst(cell), index))
            vdb_cache_file_remove(((const Entry *) lfirst(cell))->path);
}

uint64
vdb_cache_bytes(Relation index)
{
    uint64 bytes = 0;
    ListCell *cell;

    foreach (cell, list_entries())
        if (belongs_to(lfirst(cell), index))
            bytes += ((const Entry *) lfirst(cell))->bytes;
    return bytes;
}
