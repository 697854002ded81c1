/*
 * load.c
 *    Loading FAISS, which takes milliseconds that most backends need never spend.
 *
 * We call dlopen ourselves because PostgreSQL would load the library into every later parallel
 * worker too, without the environment that keeps OpenMP and OpenBLAS from starting threads.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "base/fault.h"
#include "base/interrupt.h"
#include "base/space.h"
#include "faiss/load.h"
#include "kernel/cpu.h"

#define FAISS_STD_EXCEPTION (-4)

/* Up to this, malloc needs no system call once it has seen the size. */
#define HEAP_SIZES ((size_t) 16 << 20)

/* More than the thread-local storage that opening the library allocates. */
#define OPEN_BYTES ((size_t) 64 << 10)

#define BLAS_BUFFER ((size_t) 136 << 20)

typedef struct Variable
{
    const char *name;
    const char *value;
} Variable;

static void *library;
static const VdbFaiss *faiss;
static bool error_pending;

/* Sets the variables, and leaves their old values in their place. */
static void
swap_environment(Variable *variables, int count)
{
    for (int i = 0; i < count; i++)
    {
        const char *old = getenv(variables[i].name);

        old = old ? pstrdup(old) : NULL;
        if (variables[i].value != NULL)
            setenv(variables[i].name, variables[i].value, true);
        else
            unsetenv(variables[i].name);
        variables[i].value = old;
    }
}

/* OpenBLAS takes a CPU newer than itself for a very old one, so go by what the CPU can do. */
static const char *
blas_kernel(void)
{
    const char *chosen = getenv("OPENBLAS_CORETYPE");

    if (chosen != NULL)
        return pstrdup(chosen);
    if (vdb_cpu_features() & VDB_CPU_AVX512)
        return "SkylakeX";
#ifdef __x86_64__
    /* It takes QEMU's default CPU for an Opteron, and would crash on 3DNow! instructions. */
    if (!__builtin_cpu_supports("sse4.2"))
        return "Prescott";
#endif
    return vdb_cpu_features() & VDB_CPU_AVX2 ? "Haswell" : NULL;
}

bool
vdb_faiss_call_back(void (*function)(void))
{
    if (error_pending)
        return false;

    /* A fault in `function` has nothing to do with a mapped file. */
    sigjmp_buf *fault_target = vdb_fault_target;

    vdb_fault_target = NULL;
    PG_TRY();
    {
        function();
    }
    PG_CATCH();
    {
        error_pending = true; /* it stays on the error stack */
    }
    PG_END_TRY();
    vdb_fault_target = fault_target;
    return !error_pending;
}

static bool
is_interrupted(void)
{
    return !vdb_faiss_call_back(vdb_check_interrupts);
}

const VdbFaiss *
vdb_faiss(void)
{
    if (faiss != NULL)
        return faiss;

    Variable variables[] = {{"OMP_NUM_THREADS", "1"},
                            {"OPENBLAS_NUM_THREADS", "1"},
                            {"OPENBLAS_CORETYPE", blas_kernel()}};
    Dl_info self;

    if (dladdr((const void *) &faiss, &self) == 0)
        elog(ERROR, "could not find the path of the vdb library");

    char *folder = pstrdup(self.dli_fname);

    get_parent_directory(folder);

    char *path = psprintf("%s/vdb_faiss%s" DLSUFFIX, folder,
                          vdb_cpu_features() & VDB_CPU_AVX2 ? "_avx2" : "");

    swap_environment(variables, lengthof(variables));

    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);

    VdbFaissOpen *open = library ? dlsym(library, "vdb_faiss_open") : NULL;

    swap_environment(variables, lengthof(variables));
    if (open == NULL)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_FILE),
                errmsg("could not load library \"%s\": %s", path, dlerror()));
    vdb_faiss_require(OPEN_BYTES);
    faiss = open(is_interrupted);
    return faiss;
}

/*
 * The C API reduces std::bad_alloc to FAISS_STD_EXCEPTION. Inverted lists catch it and throw an
 * exception of FAISS's own with its text, and a failed mmap is reported with strerror.
 */
static bool
is_out_of_memory(int status)
{
    return status == FAISS_STD_EXCEPTION ||
           (status != 0 && (strstr(faiss->get_last_error(), "bad_alloc") != NULL ||
                            strstr(faiss->get_last_error(), strerror(ENOMEM)) != NULL));
}

void
vdb_faiss_check_resources(int status)
{
    if (error_pending)
    {
        error_pending = false;
        PG_RE_THROW();
    }
    if (is_out_of_memory(status))
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
                errdetail("FAISS failed: %s.", faiss->get_last_error()));
}

void
vdb_faiss_check(int status)
{
    vdb_faiss_check_resources(status);
    if (status != 0)
        ereport(ERROR, errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
                errmsg("FAISS failed: %s", faiss->get_last_error()));
}

static bool
can_allocate(size_t memory)
{
    if (memory <= HEAP_SIZES)
    {
        void *volatile trial = malloc(memory);
        bool allocated = trial != NULL;

        free(trial);
        return allocated;
    }
    return vdb_can_map(memory);
}

void
vdb_faiss_require(size_t memory)
{
    if (!can_allocate(memory))
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
                errdetail("FAISS needs %zu bytes.", memory));
}

/* OpenBLAS keeps a buffer that is given back, so whatever FAISS allocates later cannot take it. */
void
vdb_faiss_reserve_blas(void)
{
    static bool reserved;

    if (reserved)
        return;
    (void) vdb_faiss();

    void *(*take)(int) = dlsym(library, "blas_memory_alloc");
    void (*give_back)(void *) = dlsym(library, "blas_memory_free");

    vdb_faiss_require(BLAS_BUFFER);
    reserved = take != NULL && give_back != NULL;
    if (reserved)
        give_back(take(0));
}
