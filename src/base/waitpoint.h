/*
 * waitpoint.h
 *    Places where a test can hold a process, so that races need no sleeps.
 */
#ifndef VDB_WAITPOINT_H
#define VDB_WAITPOINT_H

/* test/support.py repeats these numbers. */
typedef enum VdbWaitPoint
{
    VDB_WAIT_PLANNED = 1,  /* a task has been stored */
    VDB_WAIT_PREPARED,     /* and has gathered its rows */
    VDB_WAIT_TRAINED,      /* and has trained its lists */
    VDB_WAIT_BUILT,        /* and has written its codes */
    VDB_WAIT_CARRIED_OVER, /* and has caught up with a VACUUM */
    VDB_WAIT_PUBLISHED,    /* and has published, but not swept */
    VDB_WAIT_VACUUMED,     /* a VACUUM has been over the rows of one manifest */
    VDB_WAIT_RECEIVED,     /* a worker has taken a message, but not filtered it */
    VDB_WAIT_RUN_WRITTEN,  /* a flush has written its run, but not advanced the checkpoint */
    VDB_WAIT_CLOSED,       /* a seal has ended a segment's range, but not opened the next */
    VDB_WAIT_COPYING,      /* a move has copied some rows */
    VDB_WAIT_COPIED,       /* and all, with the indexes */
    VDB_WAIT_SWAPPED,      /* and has put the copy in place, but not committed */
    VDB_WAIT_CACHING,      /* a cache file has been written, but not given its name */
    VDB_WAIT_MAPPED = 20,  /* a search has validated a cache file, but not read it */
} VdbWaitPoint;

/*
 * Under vdb.wait_points, waits while anybody holds the advisory lock (7758946, point), and
 * meanwhile shares (7758946, point + 100). Otherwise does nothing.
 */
extern void vdb_wait_point(VdbWaitPoint point);

#endif
