/*
 * cache_file.c
 *    Deciding whether one file of the cache still has the bytes that vdb wrote.
 *
 * The kernel advances a file's ctime at every change, and no call can set it back. So a checksum is
 * computed once for each ctime, and the result is shared through an empty stamp file: the stamp's
 * mtime is the verified ctime. The stamp's atime is the time of the last use, which cannot be
 * stored on the file itself without changing its ctime.
 */
#include "postgres.h"

#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "common/file_utils.h"
#include "miscadmin.h"

#include "engine/cache_file.h"

#define PATH_PREFIX VDB_CACHE_DIRECTORY "/" VDB_CACHE_PREFIX

#define SCRUB_BYTES ((uint64) 256 << 10)
#define READ_BYTES ((size_t) 64 << 10)

static char *
format_stamp_path(const char *path, char stamp_path[MAXPGPATH])
{
    snprintf(stamp_path, MAXPGPATH, PATH_PREFIX "_stamp%s", path + strlen(PATH_PREFIX));
    return stamp_path;
}

static bool
is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Returns false unless `path` is a regular file. */
static bool
read_version(const char *path, VdbFileVersion *version, struct stat *status)
{
    if (lstat(path, status) != 0 || !S_ISREG(status->st_mode))
        return false;
    *version = (VdbFileVersion){status->st_ino, status->st_ctim};
    return true;
}

bool
vdb_cache_file_has_version(const char *path, const VdbFileVersion *version)
{
    VdbFileVersion current;
    struct stat status;

    return read_version(path, &current, &status) && current.inode == version->inode &&
           is_same_time(current.change_time, version->change_time);
}

bool
vdb_cache_file_is_verified(const char *path, VdbFileVersion *version)
{
    char stamp_path[MAXPGPATH];
    struct stat status;

    return read_version(path, version, &status) &&
           lstat(format_stamp_path(path, stamp_path), &status) == 0 &&
           is_same_time(status.st_mtim, version->change_time);
}

/* Adds the bytes from state->offset up to `end` to the checksum. Returns false on a read error. */
static bool
extend_checksum(const char *path, VdbScrubState *state, uint64 end)
{
    char *buffer = palloc(READ_BYTES);
    int descriptor = OpenTransientFile(path, O_RDONLY | O_NONBLOCK);
    ssize_t size;

    if (state->offset == 0)
        INIT_CRC32C(state->checksum);
    while (descriptor >= 0 && state->offset < end &&
           (size = pread(descriptor, buffer, Min(READ_BYTES, end - state->offset),
                         (off_t) state->offset)) > 0)
    {
        COMP_CRC32C(state->checksum, buffer, size);
        state->offset += size;
        CHECK_FOR_INTERRUPTS();
    }
    if (descriptor >= 0)
        CloseTransientFile(descriptor);
    pfree(buffer);
    return state->offset == end;
}

/* Timestamps come from a coarse clock, so a change within the same tick would keep the ctime. */
static void
wait_for_next_tick(struct timespec change_time)
{
    struct timespec now;

    while (clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 && is_same_time(now, change_time))
        pg_usleep(1000);
}

/* A directory is renamed in case it has contents. PostgreSQL deletes it at the next restart. */
static void
remove_path(const char *path)
{
    struct stat status;

    if (remove(path) != 0 && lstat(path, &status) == 0)
        rename(path, psprintf(PATH_PREFIX "_invalid." UINT64_FORMAT, (uint64) status.st_ino));
}

/* A missing stamp only makes the next process compute the checksum again. */
static void
write_stamp(const char *path, const VdbFileVersion *version)
{
    char stamp_path[MAXPGPATH];

    remove_path(format_stamp_path(path, stamp_path));

    int descriptor = OpenTransientFile(stamp_path, O_WRONLY | O_CREAT | O_EXCL);

    if (descriptor < 0)
        return;
    futimens(descriptor, (struct timespec[]){{0, UTIME_NOW}, version->change_time});
    CloseTransientFile(descriptor);
}

bool
vdb_cache_file_verify(const char *path, const VdbShard *shard, VdbFileVersion *version)
{
    VdbScrubState state = {0};
    struct stat status;

    if (!read_version(path, version, &status) || (uint64) status.st_size != shard->bytes)
        return false;
    wait_for_next_tick(version->change_time);
    if (!extend_checksum(path, &state, shard->bytes) || state.checksum != shard->checksum)
        return false;
    write_stamp(path, version);
    return true;
}

bool
vdb_cache_file_scrub(const char *path, const VdbShard *shard, VdbScrubState *state)
{
    if (!extend_checksum(path, state, Min(state->offset + SCRUB_BYTES, shard->bytes)))
        return false;
    if (state->offset < shard->bytes)
        return true;
    state->offset = 0;
    return state->checksum == shard->checksum;
}

void
vdb_cache_file_record_use(const char *path)
{
    char stamp_path[MAXPGPATH];

    utimensat(AT_FDCWD, format_stamp_path(path, stamp_path),
              (struct timespec[]){{0, UTIME_NOW}, {0, UTIME_OMIT}}, AT_SYMLINK_NOFOLLOW);
}

time_t
vdb_cache_file_get_last_use(const char *path, const struct stat *status)
{
    char stamp_path[MAXPGPATH];
    struct stat stamp;

    return lstat(format_stamp_path(path, stamp_path), &stamp) == 0 ? stamp.st_atim.tv_sec
                                                                   : status->st_mtim.tv_sec;
}

void
vdb_cache_file_remove(const char *path)
{
    char stamp_path[MAXPGPATH];

    remove_path(format_stamp_path(path, stamp_path));
    remove_path(path);
}
