/*
 * library.c
 *    All of FAISS's library but FAISS itself, which is linked in with its symbols hidden.
 *
 * The C API cannot interrupt a call, so that goes through the C++ ABI, the same on every Linux.
 */
#include "faiss/api.h"

#define ADDRESS(name) faiss_##name,

/* A faiss::InterruptCallback is a pointer to this table of its virtual functions. */
typedef struct Methods
{
    bool (*want_interrupt)(const void *self);
    void (*destructors[2])(const void *self);
} Methods;

extern const Methods **interrupt_callback __asm__("_ZN5faiss17InterruptCallback8instanceE");

extern void omp_set_num_threads(int threads);

static bool (*is_interrupted)(void);

static bool
want_interrupt(const void *self)
{
    return is_interrupted();
}

static void
keep(const void *self)
{
}

const VdbFaiss *
vdb_faiss_open(bool (*interrupted)(void))
{
    static const VdbFaiss functions = {VDB_FAISS_FUNCTIONS(ADDRESS)};
    static const Methods methods = {want_interrupt, {keep, keep}};
    static const Methods *callback = &methods;

    is_interrupted = interrupted;
    interrupt_callback = &callback;

    /* Another extension may have loaded OpenMP before vdb could set its environment. */
    omp_set_num_threads(1);

    /*
     * The first exception allocates thread-local storage, and glibc aborts if that fails. So throw
     * one now, before any is thrown for lack of memory. No file has an empty name.
     */
    faiss_read_index_fname("", 0, &(FaissIndex *){NULL});
    return &functions;
}
