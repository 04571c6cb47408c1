/* A daemon that takes no care over the library, and must come to no harm. It is given the case to run.
 * Built with -DLOAD, it loads the shared library that its second argument names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "headroom.h"

#define REQUIRE(condition) \
    if (!(condition)) printf("line %d: not %s\n", __LINE__, #condition), exit(1)

static __typeof__(headroom_open_with) *open_with;
static __typeof__(headroom_status) *status;
static __typeof__(headroom_release) *release;

#ifdef LOAD
static const bool needs_a_call = true; /* to find new handlers */

static void find_functions(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) puts(dlerror()), exit(1);
    open_with = dlsym(library, "headroom_open_with");
    status = dlsym(library, "headroom_status");
    release = dlsym(library, "headroom_release");
}
#else
static const bool needs_a_call = false;

static void find_functions(const char *path) {
    (void)path;
    open_with = headroom_open_with;
    status = headroom_status;
    release = headroom_release;
}
#endif

static headroom_handle open_controller(void) {
    headroom_handle c;
    REQUIRE(open_with(&(headroom_setup){.config_text = "memory.total_budget = '1GiB'"}, NULL, &c) == HEADROOM_OK);
    return c;
}

static void ask_status(headroom_handle c) {
    char *json;
    REQUIRE(status(c, &json) == HEADROOM_OK);
    free(json);
}

/* The caller has set the soft limit to 256. */
static void keeps_its_limit_and_mask(void) {
    for (int round = 0; round < 2; round++) {
        struct rlimit files;
        REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur == 256);
        sigset_t mask;
        REQUIRE(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGTERM));
        REQUIRE(release(open_controller()) == HEADROOM_OK);
    }
}

static void outlives_the_reader_of_its_log(void) {
    int ends[2];
    REQUIRE(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0 && close(ends[0]) == 0);
    REQUIRE(release(open_controller()) == HEADROOM_OK);
}

/* It waits first, so that another thread has the time to take the signal. */
static struct signalfd_siginfo read_signal(int fd) {
    usleep(2000);
    REQUIRE(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 60000) == 1);
    struct signalfd_siginfo info;
    REQUIRE(read(fd, &info, sizeof info) == sizeof info);
    return info;
}

static void gets_the_signals_that_it_blocks(void) {
    const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGCHLD};
    enum { count = sizeof numbers / sizeof *numbers };
    sigset_t set;
    sigemptyset(&set);
    for (int i = 0; i < count; i++) sigaddset(&set, numbers[i]);
    REQUIRE(sigprocmask(SIG_BLOCK, &set, NULL) == 0);
    int fd = signalfd(-1, &set, 0);
    headroom_handle c = open_controller();

    for (int i = 0; i < 5 * count; i++) {
        ask_status(c);
        REQUIRE(kill(getpid(), numbers[i % count]) == 0);
        REQUIRE((int)read_signal(fd).ssi_signo == numbers[i % count]);

        pid_t child = fork();
        if (child == 0) _exit(0);
        REQUIRE((pid_t)read_signal(fd).ssi_pid == child && waitpid(child, NULL, 0) == child);
    }
}

static atomic_int handled;
static atomic_bool asking;

/* On a goroutine's stack a handler does its damage silently, so this one asks where it runs. */
static void handle(int number) {
    stack_t stack;
    if (sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_ONSTACK)) _exit(number);
    handled++;
}

static void *ask_for_ever(void *c) {
    for (;;) {
        ask_status(*(headroom_handle *)c);
        asking = true;
    }
    return NULL;
}

/* The handlers are installed while another thread is inside the library, and their signals go to that thread. */
static void installs_handlers_late(bool then_call) {
    static headroom_handle c;
    c = open_controller();
    pthread_t caller;
    REQUIRE(pthread_create(&caller, NULL, ask_for_ever, &c) == 0);
    while (!asking) usleep(100);
    REQUIRE(sigaction(SIGCHLD, &(struct sigaction){.sa_handler = handle}, NULL) == 0);
    REQUIRE(signal(SIGUSR1, handle) != SIG_ERR);
    if (then_call) ask_status(c);
    while (handled < 20) {
        pthread_kill(caller, SIGCHLD);
        pthread_kill(caller, SIGUSR1);
        usleep(100);
    }
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    find_functions(argv[2]);
    if (strcmp(argv[1], "limits") == 0) keeps_its_limit_and_mask();
    else if (strcmp(argv[1], "pipe") == 0) outlives_the_reader_of_its_log();
    else if (strcmp(argv[1], "signalfd") == 0) gets_the_signals_that_it_blocks();
    else if (strcmp(argv[1], "handlers") == 0) installs_handlers_late(needs_a_call);
    else if (strcmp(argv[1], "window") == 0) installs_handlers_late(false);
    else REQUIRE(!"a known case");
    return 0;
}
