//go:build cgo && unix

#include "shim.h"

/* The message is on the heap. Go needs all of a library's thread-local variables to lie in the
 * little room that the C library keeps spare, and a buffer there would make dlopen fail. */
static pthread_key_t message_key;
static pthread_once_t message_once = PTHREAD_ONCE_INIT;

static void make_message_key(void) { pthread_key_create(&message_key, free); }

static char *last_message(void) {
    pthread_once(&message_once, make_message_key);
    return pthread_getspecific(message_key);
}

const char *headroom_message(void) {
    const char *message = last_message();
    return message ? message : "";
}

static _Thread_local int64_t retry_after = -1;

int64_t headroom_retry_after_ms(void) { return retry_after; }

void headroom_set_error(char *message, int64_t retry_after_ms) {
    retry_after = retry_after_ms;
    free(last_message());
    pthread_setspecific(message_key, message);
}

#ifdef __GLIBC__
#include <malloc.h>

static void trim(void *user) {
    (void)user;
    malloc_trim(0);
}
#else
static const callback trim = NULL;
#endif

callbacks *headroom_copy_callbacks(const headroom_options *options, headroom_fetch fetch) {
    callbacks *copy = calloc(1, sizeof *copy);
    if (!copy) abort(); /* as Go's runtime does when it has no memory */
    if (options) copy->options = *options;
    if (!copy->options.reclaim) copy->options.reclaim = trim;
    copy->fetch = fetch;
    pthread_sigmask(SIG_BLOCK, NULL, &copy->mask);
    return copy;
}
