package admit_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

const (
	gib = size.GiB

	porep   = "porep-32g"
	snap    = "snap-32g"
	wpost   = "wpost-32g"
	winning = "winning-32g"
)

// A rig is a controller in a synctest bubble. Unless it is real, its files are empty and its
// loaders only claim the built-in sizes. It must have drained when the test ends.
type rig struct {
	*admit.Controller
	t        *testing.T
	cfg      admit.Config
	srs, pce *admit.Loader[string]
	real     bool
	onLoad   func(ctx context.Context, name string) error
	onClose  func(name string)

	mu     sync.Mutex
	events []string // such as "+porep-32g SRS" for a load, and "-porep-32g SRS" for a close
	log    bytes.Buffer
}

// bubble calls f with an unopened rig of the given GiB, and no files.
func bubble(t *testing.T, total int64, f func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, cfg: admit.DefaultConfig()}
		r.cfg.TotalBudget, r.cfg.Adaptive, r.cfg.ParamCache = total*gib, false, t.TempDir()
		r.srs = r.loader("SRS", func(c admit.Circuit) int64 { return c.SRSSize })
		r.pce = r.loader("PCE", func(c admit.Circuit) int64 { return c.PCESize })
		f(t, r)
	})
}

func (r *rig) loader(kind string, size func(admit.Circuit) int64) *admit.Loader[string] {
	return &admit.Loader[string]{
		Size: func(f admit.File) int64 { return size(r.cfg.Circuits[f.Circuit]) },
		Load: func(ctx context.Context, f admit.File) (string, error) {
			name := f.Circuit + " " + kind
			r.note("+" + name)
			if r.onLoad != nil {
				return name, r.onLoad(ctx, name)
			}
			return name, nil
		},
		Close: func(name string) {
			r.note("-" + name)
			if r.onClose != nil {
				r.onClose(name)
			}
		},
	}
}

func (r *rig) note(event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
}

// saw requires that n events so far begin with prefix.
func (r *rig) saw(n int, prefix string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	all := "\n" + strings.Join(r.events, "\n")
	r.mu.Unlock()
	if got := strings.Count(all, "\n"+prefix); got != n {
		r.t.Fatalf("%d events begin with %q, want %d:%s", got, prefix, n, all)
	}
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) srsPath(id string) string {
	return filepath.Join(r.cfg.ParamCache, r.cfg.Circuits[id].SRSFile)
}

func (r *rig) pcePath(id string) string {
	return filepath.Join(r.cfg.ParamCache, r.cfg.Circuits[id].PCEFile)
}

func (r *rig) withSRS(ids ...string) *rig {
	for _, id := range ids {
		lt.Is(r.t, os.WriteFile(r.srsPath(id), nil, 0o600), nil)
	}
	return r
}

func (r *rig) withBoth(ids ...string) *rig {
	for _, id := range ids {
		lt.Is(r.t, os.WriteFile(r.pcePath(id), nil, 0o600), nil)
	}
	return r.withSRS(ids...)
}

func (r *rig) open(opts ...admit.Option) {
	r.t.Helper()
	all := []admit.Option{admit.WithLogger(slog.New(slog.NewTextHandler(r, nil)))}
	if !r.real {
		all = append(all, admit.WithSRSLoader(r.srs), admit.WithPCELoader(r.pce))
	}
	var err error
	r.Controller, err = admit.Open(r.cfg, append(all, opts...)...)
	lt.Is(r.t, err, nil)
	lt.Watch(r.t, (*ledger.Ledger)(r.Budget()), r.Close)
}

func (r *rig) submit(circuit string, partitions int) *admit.Handle {
	r.t.Helper()
	h, err := r.Submit(admit.Job{ID: "j", Circuit: circuit, Partitions: partitions})
	lt.Is(r.t, err, nil)
	return h
}

func (r *rig) next(h *admit.Handle) *lt.Call[*admit.Grant] {
	return lt.Start(r.t, func() (*admit.Grant, error) { return h.Next(context.Background()) })
}

// grant requires that a job of one partition is admitted with no time passing.
func (r *rig) grant(circuit string) *admit.Grant {
	r.t.Helper()
	return r.next(r.submit(circuit, 1)).Value()
}

// take requires that n of h's partitions are admitted with no time passing.
func (r *rig) take(h *admit.Handle, n int) (grants []*admit.Grant) {
	r.t.Helper()
	for range n {
		grants = append(grants, r.next(h).Value())
	}
	return grants
}

func releaseAll(grants []*admit.Grant) {
	for _, g := range grants {
		g.Release()
	}
}

func (r *rig) hold(n int64) *lt.Call[budget.Reservation] {
	return lt.Start(r.t, func() (budget.Reservation, error) {
		return r.Budget().Reserve(context.Background(), budget.Request{Bytes: n, Label: "daemon"})
	})
}

type proveFunc = func(context.Context, *admit.Grant) error

func (r *rig) run(ctx context.Context, job admit.Job, prove proveFunc) *lt.Call[struct{}] {
	return lt.Start(r.t, func() (struct{}, error) { return struct{}{}, r.Run(ctx, job, prove) })
}

// start runs a job whose partitions go through their phases in 33 seconds.
func (r *rig) start(id, circuit string) *lt.Call[struct{}] {
	return r.run(r.t.Context(), admit.Job{ID: id, Circuit: circuit}, func(_ context.Context, g *admit.Grant) error {
		r.note(fmt.Sprintf("ran %s %d", id, g.Partition()))
		<-time.After(29 * time.Second)
		g.Synthesized()
		g.ProveStarted()
		<-time.After(4 * time.Second)
		return nil
	})
}

// finish requires that the jobs succeed within two hours, and within the budget.
func (r *rig) finish(jobs ...*lt.Call[struct{}]) {
	r.t.Helper()
	for _, job := range jobs {
		for i := 0; i < 120 && !job.Done(); i++ {
			lt.Pass(time.Minute)
		}
		job.Value()
	}
	if s := r.Budget().Stats(); s.Peak > s.Total {
		r.t.Fatalf("over budget: %+v", s)
	}
}

func (r *rig) uses(n int64) {
	r.t.Helper()
	synctest.Wait()
	lt.Equal(r.t, "used", size.Exact(r.Budget().Stats().Used), size.Exact(n))
}

func (r *rig) hasPCE(g *admit.Grant) bool {
	_, ok := r.pce.From(g)
	return ok || g.PCE() != nil
}

func (r *rig) circuit(id string) admit.CircuitStatus {
	synctest.Wait()
	for _, c := range r.Status().Circuits {
		if c.Circuit == id {
			return c
		}
	}
	r.t.Fatalf("no status for %s", id)
	return admit.CircuitStatus{}
}
