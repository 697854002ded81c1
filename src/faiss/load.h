/*
 * load.h
 *    Reaching FAISS, for the other files of this folder.
 */
#ifndef VDB_FAISS_LOAD_H
#define VDB_FAISS_LOAD_H

#include "faiss/api.h"

/* Call this before FAISS trains or adds. OpenBLAS spins for ever if it cannot get its buffer. */
extern void vdb_faiss_reserve_blas(void);

/* Loads, on first use, the build of FAISS that suits the CPU. */
extern const VdbFaiss *vdb_faiss(void);

/* Raises an error unless a FAISS function succeeded. Call it at once, after every one. */
extern void vdb_faiss_check(int status);

/* As vdb_faiss_check, but only for a failed allocation or an error from vdb_faiss_call_back. */
extern void vdb_faiss_check_resources(int status);

/*
 * Runs our code from inside FAISS, which an error must not jump over. If there is one, this returns
 * false, the caller must make FAISS fail, and vdb_faiss_check raises it.
 */
extern bool vdb_faiss_call_back(void (*function)(void));

/*
 * Raises an error unless this much can be allocated. A failed allocation terminates the process
 * in a FAISS that FAISS_PREFIX selects, if that was compiled with OpenMP.
 */
extern void vdb_faiss_require(size_t memory);

#endif
