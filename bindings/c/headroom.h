/* Headroom decides when each partition of a proof may start, so that a daemon stays within its memory.
 *
 *     go build -buildmode=c-archive -o libheadroom.a ./bindings/c
 *     cc -I bindings/c daemon.c libheadroom.a -pthread
 *
 * Open a controller and submit each job as it arrives. Take the job's grants, one for each partition,
 * allocate after that, and free before releasing the grant. docs/bindings.md has the rest.
 *
 * Every function may be called from any thread, and from a callback. Text is NUL-terminated UTF-8,
 * and is copied. Zero a struct before filling it in: later versions may add fields.
 *
 * A program that links the library needs no care with signals. One that loads it with dlopen must install
 * its handlers first, or give them SA_ONSTACK. A child of fork must exec before it calls the library. */
#ifndef HEADROOM_H
#define HEADROOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A controller, job, request, grant, turn, reservation or offer. End each with headroom_release.
 * No handle is 0, and no number is used twice, so a stale one is only an error. */
typedef uint64_t headroom_handle;

/* What a call returns. Errors are negative, and leave its results unwritten. */
typedef int32_t headroom_code;
enum {
    HEADROOM_OK = 0,
    HEADROOM_NOT_YET = 1,          /* nothing to take yet; the place in the queue is kept */
    HEADROOM_DONE = 2,             /* everything has been taken */
    HEADROOM_FAILED = -1,          /* any other cause, such as a bad config or a failed load */
    HEADROOM_INVALID = -2,         /* a null pointer, text that is not UTF-8, an unknown priority */
    HEADROOM_BAD_HANDLE = -3,      /* zero, released already, or of another kind */
    HEADROOM_UNKNOWN_CIRCUIT = -4,
    HEADROOM_TOO_LARGE = -5,       /* it can never fit, so no wait would help */
    HEADROOM_QUEUE_FULL = -6,
    HEADROOM_CANCELLED = -7,       /* released by another thread during the wait */
    HEADROOM_CLOSED = -8,
    HEADROOM_MISSING_KEY = -9,     /* the circuit's SRS file does not exist */
    HEADROOM_IN_USE = -10,         /* it cannot be evicted now */
    HEADROOM_TOO_LATE = -11        /* it would not have finished by its deadline, so it was not started */
};

/* The cause of this thread's last error. The text lasts until its next error. */
const char *headroom_message(void);

/* When to try again, if this thread's last error was HEADROOM_TOO_LATE or HEADROOM_QUEUE_FULL. Otherwise it is -1. */
int64_t headroom_retry_after_ms(void);

/* ---- The controller ---- */

/* One copy of a circuit's SRS or PCE. It is valid until the callback returns. */
typedef struct {
    uint64_t id; /* new for each load, and 0 only for a fetch */
    const char *circuit;
    const char *path;
    bool is_pce;
} headroom_file;

enum { HEADROOM_LOG_INFO = 0, HEADROOM_LOG_WARN = 4, HEADROOM_LOG_ERROR = 8 };

/* Every field may be zero. Callbacks other than done run on Headroom's own threads, with none of
 * its locks held, and several may run at once. None may throw or longjmp. */
typedef struct {
    void *user; /* passed to each callback */

    /* Give both of these to keep the SRS and PCE yourself; otherwise Headroom loads the SRS, and no PCE.
     * load is called once the file's room is charged. It returns true when all of it is in memory,
     * or writes the cause into why and returns false. */
    bool (*load)(void *user, const headroom_file *file, char *why, size_t why_size);
    /* evict frees a copy that no grant uses. It should try your lock, and return false for "not now":
     * the copy then stays usable and charged, and evict is called again a little later. */
    bool (*evict)(void *user, const headroom_file *file);

    /* Returns freed memory to the system, when it is wanted for other work.
     * The default is malloc_trim on glibc, and nothing elsewhere. */
    void (*reclaim)(void *user);
    /* Takes each line of the log, in place of stderr. If it is slow, lines are dropped. */
    void (*log)(void *user, int32_t level, const char *line);
    /* The last callback, after which user may be freed. It comes once the controller is closed and
     * every copy is evicted, or headroom_open has failed, on whichever thread that happens. */
    void (*done)(void *user);

    const char *trace_path; /* record the run here, for "headroom simulate" */
} headroom_options;

/* Opens a controller for a config file. options may be NULL. */
headroom_code headroom_open(const char *config_path, const headroom_options *options, headroom_handle *controller);

/* Makes a file that is missing, once for all the jobs that wait for it. It returns HEADROOM_OK, or writes
 * the cause into why and returns HEADROOM_FAILED, which fails those jobs. It is never interrupted.
 * HEADROOM_DONE says that it fetches nothing at all, and is not to be called again. */
typedef headroom_code (*headroom_fetch)(void *user, const headroom_file *file, char *why, size_t why_size);

typedef struct {
    const char *config_path; /* give either this */
    const char *config_text; /* or what such a file would hold */
    headroom_fetch fetch;    /* may be NULL; it needs the options' load, and is given their user */
} headroom_setup;

/* Like headroom_open, with more choices. */
headroom_code headroom_open_with(const headroom_setup *setup, const headroom_options *options, headroom_handle *controller);

/* Fails all that waits for memory with HEADROOM_CLOSED, evicts what is idle and ends the recording,
 * within three seconds. The error names what is still held, which can be released as usual. */
headroom_code headroom_close(headroom_handle controller);

/* Describes the controller as JSON. Free the text with free(). */
headroom_code headroom_status(headroom_handle controller, char **json);

/* Gives the controller's metrics in Prometheus's text format. Free the text with free(). */
headroom_code headroom_metrics(headroom_handle controller, char **text);

/* ---- Circuits ---- */

/* The numbers are cuzk's. The default is the circuit's for a job, and otherwise normal. */
enum {
    HEADROOM_PRIORITY_DEFAULT = 0,
    HEADROOM_PRIORITY_LOW = 1,
    HEADROOM_PRIORITY_NORMAL = 2,
    HEADROOM_PRIORITY_HIGH = 3,
    HEADROOM_PRIORITY_CRITICAL = 4
};

/* The fields are the keys of the config's [circuits.ID], and each may be zero. Sizes are in bytes. */
typedef struct {
    const char *srs_file; /* relative to the config's param_cache, unless absolute */
    const char *pce_file;
    uint64_t working_set; /* 0 to have it measured */
    uint64_t early_release;
    uint64_t srs_memory;
    uint64_t pce_memory;
    uint64_t gpu_memory;
    uint32_t partitions; /* 0 for one */
    int32_t priority;
    bool keep_loaded;
} headroom_circuit;

/* Adds a circuit. Adding the same one again does nothing; another under the same ID is an error. */
headroom_code headroom_add_circuit(headroom_handle controller, const char *circuit, const headroom_circuit *spec);

/* Removes a circuit. Its running partitions go on, and those that wait fail with HEADROOM_UNKNOWN_CIRCUIT. */
headroom_code headroom_remove_circuit(headroom_handle controller, const char *circuit);

/* Frees a circuit's SRS and PCE, waiting two seconds at most. After HEADROOM_IN_USE they go once they can. */
headroom_code headroom_evict(headroom_handle controller, const char *circuit);

typedef struct {
    uint32_t jobs;       /* how many more would have a partition start at once */
    uint32_t partitions; /* how many would start at once, counting what they would evict */
    bool srs_resident;   /* whether they would start without a load */
} headroom_room;

/* Says how much more of a circuit could start now. It reserves nothing. */
headroom_code headroom_capacity(headroom_handle controller, const char *circuit, headroom_room *room);

/* ---- Asking: none of these waits for room ---- */

typedef struct {
    const char *id; /* for logs and reports */
    const char *circuit;
    uint32_t partitions;  /* 0 for the circuit's own count */
    int32_t priority;
    uint64_t working_set; /* the bytes of each partition; 0 for the circuit's own */
} headroom_job;

/* Queues a job, which yields a grant for each partition. They are charged as their turns come,
 * so take them promptly, or release the job to cancel it. */
headroom_code headroom_submit(headroom_handle controller, const headroom_job *spec, headroom_handle *job);

typedef struct {
    const char *tenant;  /* within a priority, tenants take turns; NULL for none */
    int64_t deadline_ms; /* the time from now by which it must be done; 0 for none, and negative if that has passed */
} headroom_terms;

/* Like headroom_submit. A job that would miss its deadline fails with HEADROOM_TOO_LATE, at once or while it waits. */
headroom_code headroom_submit_with(headroom_handle controller, const headroom_job *spec, const headroom_terms *terms,
                                   headroom_handle *job);

/* An unfinished job at one moment. */
typedef struct {
    const char *circuit;
    const char *tenant;
    const char *reason; /* what its next partition waits for, in a word, as in the status; empty if it has had them all */
    const char *why;    /* the same for people */
    uint64_t waited_ms; /* until its first partition started, or so far */
    uint32_t partitions;
    uint32_t partitions_running;
    uint32_t partitions_done;
    bool running; /* otherwise it is waiting */
} headroom_job_status;

/* Lists the unfinished jobs that have an ID, oldest first. The list ends with an entry whose circuit is NULL.
 * One call of free() frees the list and its text. */
headroom_code headroom_find_jobs(headroom_handle controller, const char *id, headroom_job_status **jobs);

/* Queues a request that yields one turn on a GPU. It implies headroom_synthesized. */
headroom_code headroom_request_gpu(headroom_handle grant, headroom_handle *request);

/* Queues a request that yields one reservation, for the daemon's other memory.
 * Do not wait for it while holding a grant or another reservation: that can deadlock. */
headroom_code headroom_request_memory(headroom_handle controller, uint64_t bytes, int32_t priority,
                                      const char *label, headroom_handle *request);

/* Starts a request that yields one empty item once the circuit's SRS, and its PCE if jobs would use it, are loaded. */
headroom_code headroom_request_preload(headroom_handle controller, const char *circuit, headroom_handle *request);

/* Starts a request that yields one empty item once a job of the circuit could start. It reserves nothing. */
headroom_code headroom_request_capacity(headroom_handle controller, const char *circuit, headroom_handle *request);

/* ---- Taking ---- */

/* What a job or request yields. Fields that do not apply are zero. */
typedef struct {
    headroom_handle handle;  /* the grant, turn or reservation */
    uint32_t partition;      /* of a grant, from 0 */
    uint32_t device;         /* of a turn, as [gpus] devices numbers it */
    uint64_t srs_id, pce_id; /* the copies from your load that a grant pins; 0 if it runs without */
    const uint8_t *srs_data; /* the SRS file, if Headroom loaded it, until the grant is released */
    size_t srs_size;
} headroom_item;

enum { HEADROOM_FOREVER = -1 };

/* Takes the next item of a job or request, waiting at most timeout_ms. 0 does not wait. */
headroom_code headroom_take(headroom_handle from, int64_t timeout_ms, headroom_item *item);

/* Takes without waiting. After HEADROOM_NOT_YET, and only then, wake(arg) is called exactly once:
 * when it is time to poll again, or from is released. That may be before headroom_poll has returned.
 * One thread of Headroom's makes all such calls, so wake must not block. */
headroom_code headroom_poll(headroom_handle from, void (*wake)(void *arg), void *arg, headroom_item *item);

/* The time from the arrival of a grant's job to the start of its partition. */
headroom_code headroom_waited(headroom_handle grant, uint64_t *ms);

/* ---- Keeping memory for reuse ---- */

/* A place in a circuit's pool. If data is NULL the place is new: allocate, and fill in both fields. */
typedef struct {
    void *data;
    void (*release)(void *data); /* frees it, on any thread, when its bytes are wanted for other work */
} headroom_buffer;

/* Gives a place for a buffer that is part of the grant's working set. The place is yours until the grant is
 * released, or if early until headroom_prove_started. Then the buffer stays charged, and the circuit's next
 * partition that asks for as many bytes gets it. Beyond the working set, this takes free bytes or fails. */
headroom_code headroom_reuse(headroom_handle grant, uint64_t bytes, bool early, headroom_buffer **buffer);

/* Ends a reservation's handle, but leaves its bytes charged as idle memory. When they are wanted, evict is
 * called on one of Headroom's threads. It frees the memory and returns true, or returns false for "not now".
 * arg is in use until evict has returned true or the offer has been withdrawn. */
headroom_code headroom_offer(headroom_handle reservation, bool (*evict)(void *arg), void *arg, headroom_handle *offer);

/* Ends an offer's handle, and takes its memory back into use. HEADROOM_DONE means that the memory is
 * evict's to free, or has been freed. If evict is running, this waits up to two seconds for it. */
headroom_code headroom_withdraw(headroom_handle offer, headroom_handle *reservation);

/* ---- Giving back. A phase may be skipped or repeated ---- */

/* Frees the grant's synthesis slot. */
headroom_code headroom_synthesized(headroom_handle grant);

/* Frees the early part of the grant's working set. Free that memory first. */
headroom_code headroom_prove_started(headroom_handle grant);

/* Releases a grant whose work did not end well. Its job fails with the cause, which may be NULL, the
 * partitions that are still queued never start, and no size is learnt from the run. */
headroom_code headroom_fail(headroom_handle grant, const char *cause);

/* Ends any handle. A grant, turn or reservation is given back; a grant counts as done, and ends its turn.
 * A job or request is cancelled, but what was taken from it stays yours. A controller is closed.
 * An offer's memory stays on offer. */
headroom_code headroom_release(headroom_handle handle);

#ifdef __cplusplus
}
#endif
#endif
