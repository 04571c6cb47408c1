package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/admit/metrics"
	"github.com/headroom-go/headroom/admit/statuspage"
	"github.com/headroom-go/headroom/budget"
)

const maxRequest = 4 << 10

// serve answers on l until ctx ends, and then until it has finished every job that it accepted.
func (p prover) serve(ctx context.Context, l net.Listener) error {
	// Room is reserved only for the critical circuits that Headroom knows, so these cannot wait for a request.
	for id, c := range circuits {
		if c.priority == budget.Critical {
			if _, err := p.register(id); err != nil {
				return err
			}
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(p.Controller), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	var jobs door
	mux := http.NewServeMux()
	mux.HandleFunc("POST /prove", jobs.guard(p.handleProve))
	mux.HandleFunc("GET /readyz", jobs.guard(p.handleReady))
	mux.Handle("GET /status", p.StatusHandler())
	mux.Handle("GET /headroom/", statuspage.Handler(p.Controller))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	// ReadTimeout stops counting once a body has been read, so it does not limit a job.
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	slog.Info("listening", "address", l.Addr())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		jobs.shut()
		slog.Info("draining; a second signal ends the process at once")
		jobs.inside.Wait()
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}

func (p prover) handleProve(w http.ResponseWriter, r *http.Request) {
	// net/http notices a client leaving, and ends r's context, only once the body has been read to its end.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if errors.As(err, new(*http.MaxBytesError)) {
		refuse(w, http.StatusRequestEntityTooLarge, fmt.Errorf("the request is longer than %d bytes", maxRequest))
		return
	}
	var req request
	if err == nil {
		req, err = parseTimedRequest(body)
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, fmt.Errorf("malformed request: %w", err))
		return
	}
	proofs, err := p.prove(r.Context(), req, nil)
	if err != nil {
		p.fail(w, err)
		return
	}
	reply(w, http.StatusOK, map[string][]proof{"proofs": proofs})
}

// parseTimedRequest reads a request that may have a timeout, which counts from now.
func parseTimedRequest(body []byte) (request, error) {
	var timed struct {
		request
		Timeout string `json:"timeout"`
	}
	if err := decode(body, &timed); err != nil {
		return request{}, err
	}
	if timed.Timeout != "" {
		timeout, err := time.ParseDuration(timed.Timeout)
		if err != nil || timeout <= 0 {
			return request{}, fmt.Errorf(`"timeout" is %.40q: it must be a duration above zero, such as "10s"`, timed.Timeout)
		}
		timed.deadline = time.Now().Add(timeout)
	}
	return timed.request, timed.check()
}

// parseRequest reads body over the defaults in req.
func parseRequest(body []byte, req request) (request, error) {
	if err := decode(body, &req); err != nil {
		return req, err
	}
	return req, req.check()
}

func decode[T any](body []byte, into *T) error {
	d := json.NewDecoder(bytes.NewReader(body))
	d.DisallowUnknownFields()
	switch err := d.Decode(into); {
	case errors.Is(err, io.EOF):
		return errors.New("the body is empty")
	case err != nil:
		return err
	case len(bytes.TrimSpace(body[d.InputOffset():])) > 0:
		return errors.New("text follows the JSON object")
	}
	return nil
}

func (r request) check() error {
	if r.Circuit == "" || r.Secret == "" {
		return errors.New(`"circuit" and "secret" are required`)
	}
	return nil
}

// handleReady says whether a job of the circuit named in the query could start now. With none named,
// any circuit will do but a critical one, which has its reserve on the fullest machine.
func (p prover) handleReady(w http.ResponseWriter, r *http.Request) {
	asked := r.URL.Query()["circuit"]
	ids := asked
	if asked == nil {
		ids = circuitIDs()
	}
	code, capacities := http.StatusServiceUnavailable, map[string]admit.Capacity{}
	for _, id := range ids {
		c, capacity, err := p.capacity(id)
		if err != nil && asked != nil {
			p.fail(w, err)
			return
		}
		capacities[id] = capacity
		if capacity.Jobs > 0 && (asked != nil || c.priority != budget.Critical) {
			code = http.StatusOK
		}
	}
	reply(w, code, capacities)
}

func (p prover) capacity(name string) (c circuit, capacity admit.Capacity, err error) {
	if c, err = p.register(name); err == nil {
		capacity, err = p.Capacity(c.id)
	}
	return c, capacity, err
}

// fail answers with the status that suits one of Headroom's errors.
func (p prover) fail(w http.ResponseWriter, err error) {
	after, mayRetry := admit.RetryAfter(err)
	switch {
	case errors.Is(err, admit.ErrUnknownCircuit):
		refuse(w, http.StatusBadRequest, err)
	case errors.Is(err, fs.ErrNotExist):
		refuse(w, http.StatusNotFound, fmt.Errorf(`no key; "prover setup -type" makes one: %w`, err))
	case errors.Is(err, budget.ErrTooLarge):
		refuse(w, http.StatusUnprocessableEntity, err)
	case mayRetry: // The queue is full, or the proof would be late.
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(after.Seconds()))))
		refuse(w, http.StatusTooManyRequests, err)
	case errors.Is(err, context.Canceled):
		refuse(w, http.StatusServiceUnavailable, err) // read only by a client that closed just its sending half
	default:
		slog.Error("request failed", "error", err)
		refuse(w, http.StatusInternalServerError, err)
	}
}

func refuse(w http.ResponseWriter, code int, err error) {
	reply(w, code, map[string]string{"error": err.Error()})
}

func reply[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}
