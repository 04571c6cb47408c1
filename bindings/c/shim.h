/* What Go cannot do for itself. This header is not part of the interface. */
#include <stdlib.h>

#include "headroom.h"

/* cgo has no const. With these, the compiler checks each export against headroom.h. */
typedef const char const_char;
typedef const headroom_options const_options;
typedef const headroom_job const_job;
typedef void (*callback)(void *);

enum { message_size = 2048 };

/* Go cannot call a function pointer. It holds the daemon's void pointers as integers or in C's
 * memory, because it dies on a pointer that is really a small number, such as a file descriptor. */
static inline void call_wake(callback wake, uintptr_t arg) { wake((void *)arg); }
static inline void call(const_options *o, callback f) { f(o->user); }
static inline bool call_load(const_options *o, const headroom_file *f, char *why) { return o->load(o->user, f, why, message_size); }
static inline bool call_evict(const_options *o, const headroom_file *f) { return o->evict(o->user, f); }
static inline void call_log(const_options *o, int32_t level, const char *line) { o->log(o->user, level, line); }

/* Copies options, which may be NULL, and fills in the defaults. Free the copy with free(). */
headroom_options *headroom_copy_options(const_options *options);
