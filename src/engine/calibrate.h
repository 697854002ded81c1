/*
 * calibrate.h
 *    Measuring a run as it is built, to fill in its tuning.
 */
#ifndef VDB_CALIBRATE_H
#define VDB_CALIBRATE_H

#include "engine/model.h"
#include "engine/pool.h"

/* Needs the lists' counts and lifts. */
extern void vdb_calibrate(const VdbModel *model, VdbTuning *tunings);

#endif
