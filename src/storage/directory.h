/*
 * directory.h
 *    The list of a run's extents of rows, many of which earlier runs wrote.
 */
#ifndef VDB_DIRECTORY_H
#define VDB_DIRECTORY_H

#include "storage/manifest.h"
#include "storage/stream.h"

typedef struct VdbDirectory
{
    uint32 count;
    uint32 capacity;
    VdbExtent *extents;
} VdbDirectory;

extern void vdb_directory_add(VdbDirectory *directory, VdbExtent extent);

/* Adds the extents of a run, or of the log. */
extern void vdb_directory_add_run(VdbDirectory *directory, const VdbView *view, const VdbRun *run);

/* Adds those of every run and of the log. */
extern void vdb_directory_add_all(VdbDirectory *directory, const VdbView *view);

/* Adds the extents that the writers of an unpublished run have filled. */
extern void vdb_directory_add_written(VdbDirectory *directory, const VdbView *view, uint64 owner);

/* Stores the directory among the run's codes, and sets the run's directory and extents. */
extern void vdb_directory_write(const VdbDirectory *directory, VdbWriter *writer, VdbRun *run);

#endif
