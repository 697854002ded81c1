/*
 * attempt.h
 *    Work whose failure the caller survives.
 */
#ifndef VDB_ATTEMPT_H
#define VDB_ATTEMPT_H

/* Runs a function in a subtransaction. Returns its error, if there was one. */
extern ErrorData *vdb_attempt(void (*function)(void *argument), void *argument);

#endif
