/* A program written for the first release, with every name that its header had. Never change it.
 * It fills structs by position, so a new field in one of them is an error here.
 * It is given examples/c/config.toml. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "headroom.h"

_Static_assert(HEADROOM_OK == 0 && HEADROOM_NOT_YET == 1 && HEADROOM_DONE == 2 && HEADROOM_FOREVER == -1, "results");
_Static_assert(HEADROOM_FAILED == -1 && HEADROOM_INVALID == -2 && HEADROOM_BAD_HANDLE == -3, "errors");
_Static_assert(HEADROOM_UNKNOWN_CIRCUIT == -4 && HEADROOM_TOO_LARGE == -5 && HEADROOM_QUEUE_FULL == -6, "errors");
_Static_assert(HEADROOM_CANCELLED == -7 && HEADROOM_CLOSED == -8, "errors");
_Static_assert(HEADROOM_LOG_INFO == 0 && HEADROOM_LOG_WARN == 4 && HEADROOM_LOG_ERROR == 8, "levels");
_Static_assert(HEADROOM_PRIORITY_DEFAULT == 0 && HEADROOM_PRIORITY_LOW == 1 && HEADROOM_PRIORITY_NORMAL == 2, "priorities");
_Static_assert(HEADROOM_PRIORITY_HIGH == 3 && HEADROOM_PRIORITY_CRITICAL == 4, "priorities");

static bool load(void *user, const headroom_file *file, char *why, size_t why_size) {
    snprintf(why, why_size, "%p %s %s %d", user, file->circuit, file->path, file->is_pce);
    return false;
}

static bool evict(void *user, const headroom_file *file) { return user || file->id; }
static void note(void *user, int32_t level, const char *line) { printf("%p %d %s\n", user, level, line); }
static void nothing(void *user) { (void)user; }

int main(int argc, char **argv) {
    assert(argc == 2);
    headroom_handle c, job, request;
    headroom_options options = {NULL, load, evict, nothing, note, nothing, NULL};
    headroom_code code = headroom_open("/no/such.toml", &options, &c);
    assert(code == HEADROOM_FAILED && *headroom_message());
    assert(headroom_open(argv[1], &options, &c) == HEADROOM_OK);

    headroom_room room = {0, 0, false};
    assert(headroom_capacity(c, "demo", &room) == HEADROOM_OK && room.jobs && room.partitions);

    headroom_job spec = {"j", "demo", 1, HEADROOM_PRIORITY_HIGH, 1 << 20};
    headroom_item grant = {0, 0, 0, 0, 0, NULL, 0}, item;
    assert(headroom_submit(c, &spec, &job) == HEADROOM_OK);
    assert(headroom_take(job, HEADROOM_FOREVER, &grant) == HEADROOM_OK);
    assert(!grant.partition && !grant.srs_id && !grant.pce_id && !grant.srs_data && !grant.srs_size);
    assert(headroom_poll(job, nothing, NULL, &item) == HEADROOM_DONE);
    assert(headroom_synthesized(grant.handle) == HEADROOM_OK);
    assert(headroom_request_gpu(grant.handle, &request) == HEADROOM_OK);
    assert(headroom_take(request, HEADROOM_FOREVER, &item) == HEADROOM_OK && item.device == 0);
    assert(headroom_prove_started(grant.handle) == HEADROOM_OK);
    assert(headroom_release(grant.handle) == HEADROOM_OK);

    assert(headroom_request_memory(c, 1, HEADROOM_PRIORITY_DEFAULT, "other", &request) == HEADROOM_OK);
    assert(headroom_take(request, HEADROOM_FOREVER, &item) == HEADROOM_OK);
    assert(headroom_release(item.handle) == HEADROOM_OK);

    char *json;
    assert(headroom_status(c, &json) == HEADROOM_OK);
    free(json);
    return headroom_close(c);
}
