/* What the Rust crate's tests cannot reach: the mistakes that only C can make, and races on one handle.
 * It is given examples/c/config.toml. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "headroom.h"

#define REQUIRE(condition) \
    if (!(condition)) fprintf(stderr, "line %d: not %s; last error: %s\n", __LINE__, #condition, headroom_message()), exit(1)
#define OK(call) REQUIRE((call) == HEADROOM_OK)
#define FAILS(call, code, cause) REQUIRE((call) == (code) && strstr(headroom_message(), cause))

static const char *config;
static const headroom_job demo = {.id = "j", .circuit = "demo", .partitions = 1};
static sem_t posted;

/* A pointer that is really a small number must pass through Go unharmed. */
static void post(void *arg) {
    REQUIRE(arg == (void *)3);
    sem_post(&posted);
}

static void quiet(void *user, int32_t level, const char *line) { (void)user, (void)level, (void)line; }
static bool never(void *user, const headroom_file *file) { return (void)user, (void)file, false; }
static bool keep(void *arg) { return (void)arg, false; }

static headroom_code no_fetch(void *user, const headroom_file *file, char *why, size_t why_size) {
    return (void)user, (void)file, (void)why, (void)why_size, HEADROOM_DONE;
}

static void bad_arguments(headroom_handle c) {
    headroom_handle h = 99;
    headroom_room room;
    FAILS(headroom_open(NULL, NULL, &h), HEADROOM_INVALID, "path is null");
    FAILS(headroom_open("\xff", NULL, &h), HEADROOM_INVALID, "not UTF-8");
    FAILS(headroom_open(config, &(headroom_options){.evict = never}, &h), HEADROOM_INVALID, "both load and evict");
    FAILS(headroom_open(config, &(headroom_options){.trace_path = "/no/such/trace"}, &h), HEADROOM_FAILED, "/no/such");
    FAILS(headroom_open(config, &(headroom_options){.user = (void *)3, .done = post}, NULL), HEADROOM_INVALID, "null");
    REQUIRE(sem_trywait(&posted) == 0);
    FAILS(headroom_submit(c, NULL, &h), HEADROOM_INVALID, "job is null");
    FAILS(headroom_submit(c, &demo, NULL), HEADROOM_INVALID, "result is null");
    FAILS(headroom_submit(c, &(headroom_job){.id = "j"}, &h), HEADROOM_INVALID, "circuit is null");
    FAILS(headroom_submit(c, &(headroom_job){.id = "\xc3(", .circuit = "demo"}, &h), HEADROOM_INVALID, "not UTF-8");
    FAILS(headroom_submit(c, &(headroom_job){.id = "j", .circuit = "demo", .priority = 258}, &h), HEADROOM_INVALID, "258");
    FAILS(headroom_submit(c, &(headroom_job){.id = "j", .circuit = "demo", .working_set = -1}, &h), HEADROOM_FAILED, "WorkingSet");
    FAILS(headroom_request_memory(c, 1, 0, NULL, &h), HEADROOM_INVALID, "label is null");
    FAILS(headroom_capacity(c, NULL, &room), HEADROOM_INVALID, "circuit is null");
    FAILS(headroom_status(c, NULL), HEADROOM_INVALID, "result is null");
    FAILS(headroom_open_with(NULL, NULL, &h), HEADROOM_INVALID, "path is null");
    FAILS(headroom_open_with(&(headroom_setup){config, "", NULL}, NULL, &h), HEADROOM_INVALID, "not both");
    FAILS(headroom_open_with(&(headroom_setup){config, NULL, no_fetch}, NULL, &h), HEADROOM_INVALID, "fetch needs load");
    FAILS(headroom_add_circuit(c, "new", NULL), HEADROOM_INVALID, "description is null");
    FAILS(headroom_add_circuit(c, "new", &(headroom_circuit){.srs_file = "\xff"}), HEADROOM_INVALID, "not UTF-8");
    FAILS(headroom_add_circuit(c, "new", &(headroom_circuit){.working_set = -1}), HEADROOM_FAILED, "working_set");
    FAILS(headroom_evict(c, NULL), HEADROOM_INVALID, "circuit is null");
    FAILS(headroom_submit_with(c, &demo, &(headroom_terms){.tenant = "\xff"}, &h), HEADROOM_INVALID, "tenant");
    REQUIRE(headroom_retry_after_ms() == -1);
    FAILS(headroom_submit_with(c, &demo, &(headroom_terms){.deadline_ms = INT64_MIN}, &h), HEADROOM_TOO_LATE, "demo");
    REQUIRE(headroom_retry_after_ms() >= 0);
    REQUIRE(h == 99);
}

static void refused_by_all(headroom_handle bad) {
    headroom_handle h;
    headroom_item item;
    headroom_room room;
    headroom_buffer *buffer;
    headroom_job_status *jobs;
    char *json;
    const headroom_code codes[] = {
        headroom_close(bad),           headroom_status(bad, &json),  headroom_capacity(bad, "demo", &room),
        headroom_submit(bad, &demo, &h), headroom_request_gpu(bad, &h), headroom_request_memory(bad, 1, 0, "", &h),
        headroom_take(bad, 0, &item),  headroom_synthesized(bad),    headroom_poll(bad, post, NULL, &item),
        headroom_prove_started(bad),   headroom_release(bad),        headroom_metrics(bad, &json),
        headroom_evict(bad, "demo"),   headroom_withdraw(bad, &h),   headroom_offer(bad, keep, NULL, &h),
        headroom_reuse(bad, 1, false, &buffer), headroom_remove_circuit(bad, "demo"),
        headroom_request_preload(bad, "demo", &h), headroom_request_capacity(bad, "demo", &h),
        headroom_waited(bad, &h),      headroom_find_jobs(bad, "j", &jobs),
        headroom_fail(bad, "why"),     headroom_add_circuit(bad, "new", &(headroom_circuit){0}),
    };
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++) REQUIRE(codes[i] == HEADROOM_BAD_HANDLE);
}

static void bad_handles(headroom_handle c) {
    headroom_handle job;
    headroom_item grant;
    OK(headroom_submit(c, &demo, &job));
    FAILS(headroom_take(job, 0, NULL), HEADROOM_INVALID, "null");
    FAILS(headroom_poll(job, NULL, NULL, &grant), HEADROOM_INVALID, "wake");
    OK(headroom_take(job, INT64_MAX, &grant));
    REQUIRE(headroom_take(job, 0, &grant) == HEADROOM_DONE);
    FAILS(headroom_synthesized(job), HEADROOM_BAD_HANDLE, "is a job or request, not a grant");
    FAILS(headroom_take(c, 0, &grant), HEADROOM_BAD_HANDLE, "is a controller");
    FAILS(headroom_offer(grant.handle, keep, NULL, &job), HEADROOM_BAD_HANDLE, "is a grant, not a reservation");
    OK(headroom_release(grant.handle));
    OK(headroom_release(job));
    FAILS(headroom_release(grant.handle), HEADROOM_BAD_HANDLE, "has been released");
    refused_by_all(0);
    refused_by_all(UINT64_MAX);
    refused_by_all(job);
    refused_by_all(grant.handle);
}

static void failures(headroom_handle c) {
    const char *causes[][2] = {{NULL, "no cause"}, {"\xff\n", "\\xff\\n"}};
    for (int i = 0; i < 2; i++) {
        headroom_handle job;
        headroom_item grant;
        OK(headroom_submit(c, &(headroom_job){.id = "j", .circuit = "demo", .partitions = 2}, &job));
        OK(headroom_take(job, HEADROOM_FOREVER, &grant));
        FAILS(headroom_fail(job, "why"), HEADROOM_BAD_HANDLE, "not a grant");
        OK(headroom_fail(grant.handle, causes[i][0]));
        FAILS(headroom_release(grant.handle), HEADROOM_BAD_HANDLE, "has been released");
        FAILS(headroom_take(job, 0, &grant), HEADROOM_FAILED, causes[i][1]);
        OK(headroom_release(job));
    }
}

/* A place that was never filled is pooled and evicted like any other. */
static void buffers(headroom_handle c) {
    for (int round = 0; round < 2; round++) {
        headroom_handle job;
        headroom_item grant;
        headroom_buffer *filled, *empty;
        OK(headroom_submit(c, &demo, &job));
        OK(headroom_take(job, HEADROOM_FOREVER, &grant));
        OK(headroom_reuse(grant.handle, 100, true, &filled));
        OK(headroom_reuse(grant.handle, 200, false, &empty));
        REQUIRE(!empty->data && !filled->data == (round == 0));
        if (!filled->data) *filled = (headroom_buffer){malloc(100), free};
        OK(headroom_release(grant.handle));
        OK(headroom_release(job));
    }
}

static void *take(void *job) {
    headroom_item item;
    return (void *)(intptr_t)headroom_take(*(headroom_handle *)job, HEADROOM_FOREVER, &item);
}

static void *release(void *job) { return (void *)(intptr_t)headroom_release(*(headroom_handle *)job); }

/* Two threads release a job that a third waits for and that has promised a wake. */
static void races(headroom_handle c) {
    headroom_handle request, job;
    headroom_item all, item;
    OK(headroom_request_memory(c, 120 << 20, 0, "all", &request));
    OK(headroom_take(request, HEADROOM_FOREVER, &all));
    REQUIRE(headroom_take(request, 0, &item) == HEADROOM_DONE);
    OK(headroom_release(request));
    for (int round = 0; round < 100; round++) {
        OK(headroom_submit(c, &demo, &job));
        REQUIRE(headroom_poll(job, post, (void *)3, &item) == HEADROOM_NOT_YET);
        pthread_t threads[3];
        void *codes[3];
        for (int i = 0; i < 3; i++) REQUIRE(pthread_create(&threads[i], NULL, i == 0 ? take : release, &job) == 0);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], &codes[i]);
        REQUIRE((intptr_t)codes[0] == HEADROOM_CANCELLED || (intptr_t)codes[0] == HEADROOM_BAD_HANDLE);
        REQUIRE((intptr_t)codes[1] + (intptr_t)codes[2] == HEADROOM_OK + HEADROOM_BAD_HANDLE);
        while (sem_wait(&posted) != 0) continue;
    }
    OK(headroom_release(all.handle));
    REQUIRE(sem_trywait(&posted) != 0);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2 && sem_init(&posted, 0, 0) == 0);
    config = argv[1];
    headroom_handle c;
    OK(headroom_open(config, &(headroom_options){.user = (void *)3, .log = quiet, .done = post}, &c));
    bad_arguments(c);
    bad_handles(c);
    races(c);
    failures(c);
    buffers(c);

    char *json;
    OK(headroom_close(c));
    OK(headroom_close(c));
    while (sem_wait(&posted) != 0) continue;
    OK(headroom_status(c, &json));
    REQUIRE(strstr(json, "\"used_bytes\":0,"));
    free(json);
    OK(headroom_release(c));
    refused_by_all(c);
    REQUIRE(sem_trywait(&posted) != 0);
    puts("misuse: ok");
    return 0;
}
