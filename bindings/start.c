//go:build cgo && unix

/* Go's runtime starts from a constructor, and changes two things that belong to the whole process. Its
 * threads take signals that the daemon means to block, and it raises the limit on open files, which
 * breaks select(). One constructor here runs before Go's and one after it, to prevent both.
 *
 * The first has a priority. The second relies on the order of linking: only Go code refers to this
 * file, so a linker takes it from the archive after Go's own object. Keep it that way. */
#include "shim.h"

#ifdef __GLIBC__
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>
#include <time.h>

enum { patience_seconds = 10 };

static sigset_t held;
static struct rlimit open_files;
static struct sigaction preemption;
static sem_t started;

/* Every thread of Go's gets the mask that the constructing thread has. */
__attribute__((constructor(65534))) static void before_go(void) {
    sem_init(&started, 0, 0);
    getrlimit(RLIMIT_NOFILE, &open_files);
    sigaction(SIGURG, NULL, &preemption);

    /* A fault kills the process if its signal is blocked. */
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigfillset(&held);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&held, faults[i]);

    sigset_t already;
    pthread_sigmask(SIG_BLOCK, &held, &already);
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&already, number) == 1) sigdelset(&held, number);
    }
}

/* Go's constructor installs a handler for SIGURG. A Go program has no such constructor. */
static bool go_is_starting(void) {
    struct sigaction now;
    sigaction(SIGURG, NULL, &now);
    return now.sa_handler != preemption.sa_handler;
}

/* The runtime starts on a thread of its own. Without the wait, main could see the raised limit. */
__attribute__((constructor)) static void after_go(void) {
    pthread_sigmask(SIG_UNBLOCK, &held, NULL);
    if (!go_is_starting()) return;

    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += patience_seconds;
    while (sem_timedwait(&started, &deadline) != 0 && errno == EINTR) continue;
    setrlimit(RLIMIT_NOFILE, &open_files);
}

void headroom_runtime_started(void) { sem_post(&started); }
#else
void headroom_runtime_started(void) {}
#endif
