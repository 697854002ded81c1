/*
 * survey.h
 *    A build's first look at its rows.
 */
#ifndef VDB_SURVEY_H
#define VDB_SURVEY_H

#include "engine/trials.h"

typedef struct VdbSurvey
{
    float *points; /* palloc'd, in code space */
    int count;
} VdbSurvey;

/*
 * Reads this share of the rows, up to `capacity` and leaving out outliers, and sets the trials'
 * norm and origin by them.
 */
extern VdbSurvey vdb_survey(const VdbTrials *trials, const VdbExtent *extents, uint32 count,
                            int capacity, double share);

/* Rows this much longer than the median would only drag centroids away from the others. */
static inline bool
vdb_is_outlier(const VdbTrials *trials, float length)
{
    return length > 1000 * trials->head->norm;
}

#endif
