/*
 * cache_file.h
 *    Deciding whether one file of the cache still has the bytes that vdb wrote.
 */
#ifndef VDB_CACHE_FILE_H
#define VDB_CACHE_FILE_H

#include <sys/stat.h>

#include "storage/fd.h"

#include "engine/shards.h"

#define VDB_CACHE_DIRECTORY "base/" PG_TEMP_FILES_DIR
#define VDB_CACHE_PREFIX PG_TEMP_FILE_PREFIX "_vdb"

/* The directory and the prefix, then the database, index, run, shard, run name and process ID. */
#define VDB_CACHE_PATH_SIZE 144

/* Any write, truncation, chmod, utimes or replacement of a file changes its version. */
typedef struct VdbFileVersion
{
    ino_t inode;
    struct timespec change_time;
} VdbFileVersion;

/* The progress of a checksum that is computed in steps. Zero it to start. */
typedef struct VdbScrubState
{
    uint64 offset;
    pg_crc32c checksum;
} VdbScrubState;

/* Costs one system call. */
extern bool vdb_cache_file_has_version(const char *path, const VdbFileVersion *version);

/* Whether some process has verified the file's current version, which is stored in *version. */
extern bool vdb_cache_file_is_verified(const char *path, VdbFileVersion *version);

/* Compares the whole file with shard->checksum. If they match, marks *version as verified. */
extern bool vdb_cache_file_verify(const char *path, const VdbShard *shard, VdbFileVersion *version);

/*
 * Adds the next 256 kB of the file to state->checksum. Returns false if they are unreadable, or if
 * they are the last and the checksum differs from shard->checksum. Restarts after the last.
 */
extern bool vdb_cache_file_scrub(const char *path, const VdbShard *shard, VdbScrubState *state);

extern void vdb_cache_file_record_use(const char *path);

/* For a file with no recorded use, returns the modification time in `status`. */
extern time_t vdb_cache_file_get_last_use(const char *path, const struct stat *status);

/* Removes whatever has this path, including a directory. */
extern void vdb_cache_file_remove(const char *path);

#endif
