package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headroom-go/headroom/admit"
)

const mixed = "mixed"

// admissions are the ways to run a batch. The last is the semaphore with Go's soft memory limit at the budget.
var admissions = []string{"headroom", "none", "semaphore", "semaphore+limit"}

// A batch is a number of jobs to run and time.
type batch struct {
	circuit            string // or mixed
	count, concurrency int
	warmup             bool
	admission          string
}

// A result is what one batch measured. The resident sizes are 0 where the system does not give them.
type result struct {
	Admission   string  `json:"admission"`
	Jobs        int     `json:"jobs"`
	Proofs      int64   `json:"proofs"` // one a partition, each verified
	Seconds     float64 `json:"seconds"`
	BudgetBytes int64   `json:"budget_bytes"`
	IdleBytes   int64   `json:"idle_rss_bytes"`
	PeakBytes   int64   `json:"peak_rss_bytes"`
}

func (b batch) run(ctx context.Context, cfg admit.Config, tracePath string) (r result, err error) {
	ids := []string{b.circuit}
	if b.circuit == mixed {
		ids = circuitIDs()
	}
	var prove func(context.Context, request) ([]proof, error)
	r = result{Admission: b.admission, Jobs: b.count, BudgetBytes: cfg.TotalBudget}
	preload := func(context.Context, string) error { return nil }
	switch b.admission {
	case "headroom":
		p, openErr := openProver(cfg, tracePath)
		if openErr != nil {
			return r, openErr
		}
		defer func() { err = errors.Join(err, p.Close()) }()
		prove, preload, r.BudgetBytes = p.prove, p.Preload, p.Budget().Stats().Total
	case "none":
		prove = newBaseline(cfg, math.MaxInt64).prove
	case "semaphore+limit":
		debug.SetMemoryLimit(cfg.TotalBudget)
		fallthrough
	case "semaphore":
		prove = newBaseline(cfg, cfg.TotalBudget).prove
	}
	r.IdleBytes = peakRSS()

	if b.warmup {
		for _, id := range ids {
			if err := preload(ctx, id); err != nil {
				return r, err
			}
			if _, err := prove(ctx, request{ID: "warmup", Circuit: id, Secret: "warmup"}); err != nil {
				return r, err
			}
		}
	}

	var verified atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(b.concurrency)
	start := time.Now()
	for i := 0; i < b.count && ctx.Err() == nil; i++ {
		group.Go(func() error {
			id := fmt.Sprint("job-", i)
			proofs, err := prove(ctx, request{ID: id, Circuit: ids[i%len(ids)], Secret: id})
			verified.Add(int64(len(proofs)))
			return err
		})
	}
	interrupted := ctx.Err()
	if err := group.Wait(); err != nil || interrupted != nil {
		return r, cmp.Or(err, interrupted)
	}
	r.Seconds, r.Proofs, r.PeakBytes = time.Since(start).Seconds(), verified.Load(), peakRSS()
	return r, nil
}

// peakRSS is the kernel's high-water mark for this process, on Linux.
// That of getrusage would not do: it starts from the parent's.
func peakRSS() int64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	_, _ = fmt.Sscan(line, &kib)
	return kib << 10
}

// compare runs the batch that args describe under each admission, each in a fresh process.
func compare(ctx context.Context, args []string) ([]result, error) {
	results := make([]result, len(admissions))
	for i, admission := range admissions {
		slog.Info("running the batch", "admission", admission)
		out, err := child(ctx, append([]string{"batch", "-json", "-admission", admission}, args...)...)
		if err == nil {
			err = json.Unmarshal(out, &results[i])
		}
		if err != nil {
			return nil, fmt.Errorf("admission %s: %w", admission, err)
		}
	}
	return results, nil
}

func report(w io.Writer, asJSON bool, results ...result) error {
	if asJSON {
		for _, r := range results {
			if err := json.NewEncoder(w).Encode(r); err != nil {
				return err
			}
		}
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "admission\tjobs\tproofs verified\twall\tper proof\tbudget\tidle RSS\tpeak RSS\t(peak-idle)/budget")
	for _, r := range results {
		resident := "unknown\tunknown\tunknown"
		if r.PeakBytes > 0 {
			resident = fmt.Sprintf("%s\t%s\t%.2f", inMiB(r.IdleBytes), inMiB(r.PeakBytes), float64(r.PeakBytes-r.IdleBytes)/float64(r.BudgetBytes))
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%.2f s\t%.3f s\t%s\t%s\n",
			r.Admission, r.Jobs, r.Proofs, r.Seconds, r.Seconds/float64(r.Proofs), inMiB(r.BudgetBytes), resident)
	}
	return table.Flush()
}

func inMiB(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/mib) }
