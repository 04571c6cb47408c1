//go:build cgo && unix

/* A signal handler that lacks SA_ONSTACK runs on whatever stack it interrupts. A goroutine's is too
 * small, so the process crashes. Blocking signals cannot prevent that: Go unblocks SIGCHLD on every
 * thread that it uses. So this file gives each of the daemon's handlers that flag, as Go itself does
 * for those that are installed before it starts. */
#define _GNU_SOURCE
#include "_cgo_export.h"

#ifdef __GLIBC__
#include <errno.h>
#include <link.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

/* glibc's other name for sigaction. */
extern int __sigaction(int number, const struct sigaction *action, struct sigaction *old);

static bool lacks_stack(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && !(action->sa_flags & SA_ONSTACK);
}

/* ---- In a program that links the library, these stand in for glibc's functions, so no handler ever lacks the flag ---- */

static int sigaction_on_stack(int number, const struct sigaction *action, struct sigaction *old) {
    if (!action || !lacks_stack(action)) return __sigaction(number, action, old);
    struct sigaction flagged = *action;
    flagged.sa_flags |= SA_ONSTACK;
    return __sigaction(number, &flagged, old);
}

static sighandler_t install(int number, sighandler_t handler, int flags) {
    if (handler == SIG_ERR) {
        errno = EINVAL;
        return SIG_ERR;
    }
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    struct sigaction old;
    return sigaction_on_stack(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

/* They are weak, so a program that defines one itself still links. */
__attribute__((weak, alias("sigaction_on_stack"))) int sigaction(int, const struct sigaction *, struct sigaction *);

__attribute__((weak)) sighandler_t signal(int number, sighandler_t handler) {
    return install(number, handler, SA_RESTART);
}

/* This is what signal means to a compiler in a strict mode, such as -std=c11. */
__attribute__((weak)) sighandler_t __sysv_signal(int number, sighandler_t handler) {
    return install(number, handler, SA_RESETHAND | SA_NODEFER);
}

/* ---- They cannot after dlopen, so a shared library looks at every handler before every call ---- */

static bool stands_in(void) {
    extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
    bool in_executable = (uintptr_t)&__ehdr_start + __ehdr_start.e_phoff == getauxval(AT_PHDR);
    return in_executable && sigaction == sigaction_on_stack;
}

static void flag_handler(int number) {
    struct sigaction seen;
    if (__sigaction(number, NULL, &seen) != 0 || !lacks_stack(&seen)) return;
    struct sigaction replaced;
    sigaction_on_stack(number, &seen, &replaced);
    /* Another thread may have changed the handler since it was read, and its choice must stand. */
    if (replaced.sa_handler != seen.sa_handler) sigaction_on_stack(number, &replaced, NULL);
}

/* ---- SIGCHLD, for a daemon that blocks it in order to use signalfd or sigwait ---- */

/* One of Go's threads would take the signal and discard it. This blocks it on that thread and sends
 * it again. Go's threads are known by their masks, which block nearly all the other signals. */
static void pass_on(int number, siginfo_t *info, void *context) {
    sigset_t *mask = &((ucontext_t *)context)->uc_sigmask;
    if (sigismember(mask, SIGRTMAX) != 1) return;
    int saved = errno;
    sigaddset(mask, number);
    /* This goes to the whole process. The kernel lets info through only if a thread names itself. */
    syscall(SYS_rt_sigqueueinfo, syscall(SYS_gettid), number, info);
    errno = saved;
}

static void keep_sigchld(void) {
    struct sigaction action;
    if (__sigaction(SIGCHLD, NULL, &action) != 0 || action.sa_handler != SIG_DFL) return;
    action.sa_sigaction = pass_on;
    action.sa_flags |= SA_SIGINFO | SA_RESTART | SA_ONSTACK;
    __sigaction(SIGCHLD, &action, NULL);
}

/* Go changes a thread's mask for good at its first call. This makes that call, and undoes the
 * change except for the signals that Go code cannot do without. */
static void bind_thread(void) {
    sigset_t all;
    sigset_t mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    bool is_main = syscall(SYS_gettid) == getpid();
    if (is_main && sigismember(&mask, SIGCHLD) == 1) keep_sigchld();

    headroom_go_bind();

    const int needed[] = {SIGSEGV, SIGBUS, SIGFPE, SIGURG};
    for (size_t i = 0; i < sizeof needed / sizeof *needed; i++) sigdelset(&mask, needed[i]);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

void headroom_enter(void) {
    static _Thread_local bool bound;
    static _Thread_local bool must_look;
    if (!bound) must_look = !stands_in();
    if (must_look) {
        for (int number = 1; number < NSIG; number++) flag_handler(number);
    }
    if (!bound) bind_thread();
    bound = true;
}
#else
void headroom_enter(void) {}
#endif
