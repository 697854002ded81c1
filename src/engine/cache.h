/*
 * cache.h
 *    Shards' files, copied out of the index for every backend to map.
 *
 * They lie among the server's temporary files, which backups skip and a restart clears. Any of them
 * may go at any time, and is then written again.
 */
#ifndef VDB_CACHE_H
#define VDB_CACHE_H

#include "engine/cache_file.h"

/* `path` has room for VDB_CACHE_PATH_SIZE bytes. */
extern void vdb_cache_path(const VdbShards *shards, int number, char *path);

/*
 * Writes the file unless a valid one exists, and stores its verified version in *version. With
 * `verify`, an earlier verification is not trusted. Returns false with a warning if the file cannot
 * be written. The file may have changed again by the time this returns.
 */
extern bool vdb_cache_fill(const VdbShards *shards, int number, const char *path, bool verify,
                           VdbFileVersion *version);

/* Warns, at most once a minute, that `index` is searched without its files because of `cause`. */
extern void vdb_cache_warn(Relation index, const char *cause);

/* Removes the file unless its checksum is right. */
extern void vdb_cache_verify(const VdbShards *shards, int number);

/* These are about all the files of an index. */
extern void vdb_cache_remove(Relation index);
extern uint64 vdb_cache_bytes(Relation index);

#endif
