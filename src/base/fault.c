/*
 * fault.c
 *    Recovering from a memory fault while reading a mapped file.
 *
 * Reading a mapping raises SIGBUS after an I/O error or a truncation, and following a corrupted
 * offset raises SIGSEGV. By default either would restart the whole server. Dividing by a corrupted
 * count raises SIGFPE, whose default handler would raise an error from inside the guarded call.
 */
#include "postgres.h"

#include <signal.h>

#include "base/fault.h"

sigjmp_buf *volatile vdb_fault_target;

static const int fault_signals[] = {SIGBUS, SIGSEGV, SIGFPE};
static struct sigaction previous_actions[NSIG];

static void
handle_fault(int signal_number, siginfo_t *info, void *context)
{
    bool sent_by_process = info->si_code <= 0;

    if (vdb_fault_target != NULL && !sent_by_process)
        siglongjmp(*vdb_fault_target, 1);

    /* After the return, the faulting instruction runs again under the previous action. */
    sigaction(signal_number, &previous_actions[signal_number], NULL);
    if (sent_by_process)
        raise(signal_number);
}

bool
vdb_catch_memory_fault(void (*function)(void *), void *argument)
{
    static bool installed;
    sigjmp_buf target;

    if (!installed)
    {
        /* With SA_NODEFER the signal mask needs no saving, which would cost a system call. */
        struct sigaction action = {.sa_sigaction = handle_fault,
                                   .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};

        for (size_t i = 0; i < lengthof(fault_signals); i++)
            sigaction(fault_signals[i], &action, &previous_actions[fault_signals[i]]);
        installed = true;
    }
    if (sigsetjmp(target, 0) != 0)
    {
        vdb_fault_target = NULL;
        return false;
    }
    vdb_fault_target = &target;
    function(argument);
    vdb_fault_target = NULL;
    return true;
}
