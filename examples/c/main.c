/* Runs one job, with a thread for each partition as it is admitted. From the repository's root:
 *
 *     go build -buildmode=c-archive -o libheadroom.a ./bindings/c
 *     cc -I bindings/c examples/c/main.c libheadroom.a -pthread -o demo
 *     ./demo examples/c/config.toml */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "headroom.h"

enum { PARTITIONS = 12, EARLY_BYTES = 16 << 20, LATE_BYTES = 8 << 20 };

static void die(const char *cause) {
    fprintf(stderr, "demo: %s\n", cause);
    exit(1);
}

static headroom_code check(headroom_code code) {
    if (code < 0) die(headroom_message());
    return code;
}

static void *synthesize(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory) die("out of memory");
    return memset(memory, 1, bytes);
}

/* By now the partition's working set is charged. */
static void *prove(void *arg) {
    const headroom_item *grant = arg;
    void *early = synthesize(EARLY_BYTES), *late = synthesize(LATE_BYTES);

    headroom_handle request;
    headroom_item turn;
    check(headroom_request_gpu(grant->handle, &request));
    check(headroom_take(request, HEADROOM_FOREVER, &turn));
    check(headroom_release(request));
    usleep(10000); /* the GPU's kernels */
    printf("partition %u proved on GPU %u\n", grant->partition, turn.device);
    check(headroom_release(turn.handle));

    free(early);
    check(headroom_prove_started(grant->handle));
    free(late);
    check(headroom_release(grant->handle));
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2) die("give a config file");
    headroom_handle controller, job;
    check(headroom_open(argv[1], NULL, &controller));
    check(headroom_submit(controller, &(headroom_job){.id = "job-1", .circuit = "demo", .partitions = PARTITIONS}, &job));

    headroom_item grants[PARTITIONS];
    pthread_t threads[PARTITIONS];
    for (int i = 0; i < PARTITIONS; i++) {
        check(headroom_take(job, HEADROOM_FOREVER, &grants[i]));
        if (pthread_create(&threads[i], NULL, prove, &grants[i]) != 0) die("cannot start a thread");
    }
    for (int i = 0; i < PARTITIONS; i++) pthread_join(threads[i], NULL);
    check(headroom_release(job));
    check(headroom_release(controller));
    return 0;
}
