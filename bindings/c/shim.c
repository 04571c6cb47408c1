//go:build cgo

#include "_cgo_export.h"

const char *headroom_message(void) {
    static _Thread_local char message[message_size];
    return message;
}

headroom_code headroom_poll(headroom_handle from, callback wake, void *arg, headroom_item *item) {
    return headroom_go_poll(from, wake, (uintptr_t)arg, item);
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

headroom_options *headroom_copy_options(const_options *options) {
    headroom_options *copy = calloc(1, sizeof *copy);
    if (copy && options) *copy = *options;
    if (copy && !copy->reclaim) copy->reclaim = trim;
    return copy;
}
