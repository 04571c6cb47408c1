/* What Go cannot do for itself. This header is not part of the interface. */
#ifndef HEADROOM_SHIM_H
#define HEADROOM_SHIM_H

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "c/headroom.h"

/* cgo has no const, and no syntax for a function pointer. */
typedef const char const_char;
typedef const headroom_job const_job;
typedef const headroom_terms const_terms;
typedef const headroom_circuit const_circuit;
typedef void (*callback)(void *);
typedef bool (*evictor)(void *);

enum { message_size = 2048 };

/* A shared library does not export these. */
#pragma GCC visibility push(hidden)

/* ---- state.c: what a thread and a controller keep in C's memory ---- */

/* Sets this thread's last error. It takes over message, which is from malloc. */
void headroom_set_error(char *message, int64_t retry_after_ms);

/* The daemon's callbacks. Free them with free(). */
typedef struct {
    headroom_options options;
    headroom_fetch fetch;
    sigset_t mask; /* of the thread that opened the controller */
} callbacks;

/* Copies options, which may be NULL, and fills in the defaults. */
callbacks *headroom_copy_callbacks(const headroom_options *options, headroom_fetch fetch);

/* ---- start.c and signals.c ---- */

void headroom_runtime_started(void);
/* Makes it safe for this thread to run Go code. */
void headroom_enter(void);

#pragma GCC visibility pop

/* ---- Calls of the daemon's functions ---- */

/* Go cannot call a function pointer. It holds the daemon's void pointers as integers or in C's
 * memory, because it dies on a pointer that is really a small number, such as a file descriptor. */
static inline void call_wake(callback wake, uintptr_t arg) { wake((void *)arg); }
static inline bool call_evictor(evictor evict, uintptr_t arg) { return evict((void *)arg); }
static inline void call(const callbacks *c, callback f) { f(c->options.user); }

static inline bool call_load(const callbacks *c, const headroom_file *file, char *why) {
    return c->options.load(c->options.user, file, why, message_size);
}

static inline bool call_evict(const callbacks *c, const headroom_file *file) {
    return c->options.evict(c->options.user, file);
}

static inline void call_log(const callbacks *c, int32_t level, const char *line) {
    c->options.log(c->options.user, level, line);
}

/* A fetch often runs a program such as curl, which would inherit the mask of Go's threads and ignore Ctrl-C. */
static inline headroom_code call_fetch(const callbacks *c, const headroom_file *file, char *why) {
    sigset_t before;
    pthread_sigmask(SIG_SETMASK, &c->mask, &before);
    headroom_code code = c->fetch(c->options.user, file, why, message_size);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

static inline void free_buffer(headroom_buffer *buffer) {
    if (buffer->release) buffer->release(buffer->data);
    free(buffer);
}

#endif
