//go:build cgo && unix

/* The functions of headroom.h. Each must prepare its thread before any Go code runs on it. */
#include "_cgo_export.h"

headroom_code headroom_open(const char *config_path, const headroom_options *options, headroom_handle *controller) {
    return headroom_open_with(&(headroom_setup){.config_path = config_path}, options, controller);
}

headroom_code headroom_open_with(const headroom_setup *setup, const headroom_options *options, headroom_handle *controller) {
    headroom_enter();
    headroom_setup given = setup ? *setup : (headroom_setup){0};
    return headroom_go_open(given.config_path, given.config_text, headroom_copy_callbacks(options, given.fetch), controller);
}

headroom_code headroom_close(headroom_handle controller) {
    headroom_enter();
    return headroom_go_close(controller);
}

headroom_code headroom_status(headroom_handle controller, char **json) {
    headroom_enter();
    return headroom_go_status(controller, json);
}

headroom_code headroom_metrics(headroom_handle controller, char **text) {
    headroom_enter();
    return headroom_go_metrics(controller, text);
}

headroom_code headroom_capacity(headroom_handle controller, const char *circuit, headroom_room *room) {
    headroom_enter();
    return headroom_go_capacity(controller, circuit, room);
}

headroom_code headroom_add_circuit(headroom_handle controller, const char *circuit, const headroom_circuit *spec) {
    headroom_enter();
    return headroom_go_add_circuit(controller, circuit, spec);
}

headroom_code headroom_remove_circuit(headroom_handle controller, const char *circuit) {
    headroom_enter();
    return headroom_go_remove_circuit(controller, circuit);
}

headroom_code headroom_evict(headroom_handle controller, const char *circuit) {
    headroom_enter();
    return headroom_go_evict(controller, circuit);
}

headroom_code headroom_submit(headroom_handle controller, const headroom_job *spec, headroom_handle *job) {
    return headroom_submit_with(controller, spec, NULL, job);
}

headroom_code headroom_submit_with(headroom_handle controller, const headroom_job *spec, const headroom_terms *terms,
                                   headroom_handle *job) {
    headroom_enter();
    return headroom_go_submit(controller, spec, terms, job);
}

headroom_code headroom_find_jobs(headroom_handle controller, const char *id, headroom_job_status **jobs) {
    headroom_enter();
    return headroom_go_find_jobs(controller, id, jobs);
}

headroom_code headroom_waited(headroom_handle grant, uint64_t *ms) {
    headroom_enter();
    return headroom_go_waited(grant, ms);
}

headroom_code headroom_request_gpu(headroom_handle grant, headroom_handle *request) {
    headroom_enter();
    return headroom_go_request_gpu(grant, request);
}

headroom_code headroom_request_memory(headroom_handle controller, uint64_t bytes, int32_t priority, const char *label,
                                      headroom_handle *request) {
    headroom_enter();
    return headroom_go_request_memory(controller, bytes, priority, label, request);
}

headroom_code headroom_request_preload(headroom_handle controller, const char *circuit, headroom_handle *request) {
    headroom_enter();
    return headroom_go_request_preload(controller, circuit, request);
}

headroom_code headroom_request_capacity(headroom_handle controller, const char *circuit, headroom_handle *request) {
    headroom_enter();
    return headroom_go_request_capacity(controller, circuit, request);
}

headroom_code headroom_take(headroom_handle from, int64_t timeout_ms, headroom_item *item) {
    headroom_enter();
    return headroom_go_take(from, timeout_ms, item);
}

headroom_code headroom_poll(headroom_handle from, callback wake, void *arg, headroom_item *item) {
    headroom_enter();
    return headroom_go_poll(from, wake, (uintptr_t)arg, item);
}

headroom_code headroom_reuse(headroom_handle grant, uint64_t bytes, bool early, headroom_buffer **buffer) {
    headroom_enter();
    return headroom_go_reuse(grant, bytes, early, buffer);
}

headroom_code headroom_offer(headroom_handle reservation, evictor evict, void *arg, headroom_handle *offer) {
    headroom_enter();
    return headroom_go_offer(reservation, evict, (uintptr_t)arg, offer);
}

headroom_code headroom_withdraw(headroom_handle offer, headroom_handle *reservation) {
    headroom_enter();
    return headroom_go_withdraw(offer, reservation);
}

headroom_code headroom_synthesized(headroom_handle grant) {
    headroom_enter();
    return headroom_go_synthesized(grant);
}

headroom_code headroom_prove_started(headroom_handle grant) {
    headroom_enter();
    return headroom_go_prove_started(grant);
}

headroom_code headroom_fail(headroom_handle grant, const char *cause) {
    headroom_enter();
    return headroom_go_fail(grant, cause);
}

headroom_code headroom_release(headroom_handle handle) {
    headroom_enter();
    return headroom_go_release(handle);
}
