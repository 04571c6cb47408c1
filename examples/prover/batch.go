package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headroom-go/headroom/admit"
)

// admissions are the ways to run a batch. The last is the semaphore with Go's soft memory limit at the budget.
var admissions = []string{"headroom", "none", "semaphore", "semaphore+limit"}

// warm names compare's last row: Headroom again, with the state file that its first run left.
const warm = "headroom+state"

type proveFunc = func(context.Context, request) ([]proof, error)

// A batch is a number of jobs to run and time.
type batch struct {
	circuits           []circuit // in turn
	count, concurrency int
	warmup             bool
	admission          string
	weights            map[string]int64 // for the semaphore, by circuit
	overload
}

// weighted reports whether the admission is a semaphore of bytes.
func (b batch) weighted() bool { return b.admission == "semaphore" || b.admission == "semaphore+limit" }

// A result is what one batch or worker measured. The resident sizes are 0 where the system does not give them.
type result struct {
	Admission   string           `json:"admission"`
	Jobs        int              `json:"jobs"`
	Proofs      int64            `json:"proofs"` // one a partition, each verified
	Seconds     float64          `json:"seconds"`
	BudgetBytes int64            `json:"budget_bytes"`
	IdleBytes   int64            `json:"idle_rss_bytes"`
	PeakBytes   int64            `json:"peak_rss_bytes"`
	KeyLoads    int64            `json:"key_loads"`
	WorkingSets map[string]int64 `json:"working_sets,omitempty"` // as Headroom measured them
	Answers     *answers         `json:"answers,omitempty"`      // under -rate
}

// addStatus fills in what a controller knows.
func (r *result) addStatus(s admit.Status) {
	r.BudgetBytes, r.WorkingSets = s.Memory.TotalBytes, map[string]int64{}
	for _, c := range s.Circuits {
		r.KeyLoads += c.SRS.Loads.Count
		r.WorkingSets[c.Circuit] = c.WorkingSetBytes
	}
}

func (b batch) run(ctx context.Context, s settings) (r result, err error) {
	var prove proveFunc
	r = result{Admission: b.admission, Jobs: b.count, BudgetBytes: s.TotalBudget}
	if b.admission == "headroom" {
		p, openErr := openProver(s)
		if openErr != nil {
			return r, openErr
		}
		defer func() {
			r.addStatus(p.Status())
			err = errors.Join(err, p.Close())
		}()
		prove = func(ctx context.Context, req request) ([]proof, error) { return p.prove(ctx, req, nil) }
	} else {
		if b.admission == "semaphore+limit" {
			debug.SetMemoryLimit(s.TotalBudget)
		}
		base := newBaseline(ctx, s, b)
		defer func() { r.KeyLoads = base.loads.Load() }()
		prove = base.prove
		if b.admission == tuned {
			prove = b.limit(prove)
		}
	}
	r.IdleBytes = peakRSS()

	if b.warmup {
		for _, c := range b.circuits {
			if _, err := prove(ctx, request{ID: "warmup", Circuit: c.id, Secret: "warmup"}); err != nil {
				return r, err
			}
		}
	}

	if b.rate > 0 {
		b.offer(ctx, prove, &r)
		return r, ctx.Err()
	}

	var verified atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(b.concurrency)
	start := time.Now()
	for i := 0; i < b.count && ctx.Err() == nil; i++ {
		group.Go(func() error {
			id := fmt.Sprint("job-", i)
			proofs, err := prove(ctx, request{ID: id, Circuit: b.circuits[i%len(b.circuits)].id, Secret: id})
			verified.Add(int64(len(proofs)))
			return err
		})
	}
	interrupted := ctx.Err()
	if err := group.Wait(); err != nil || interrupted != nil {
		return r, cmp.Or(err, interrupted)
	}
	r.Seconds, r.Proofs, r.PeakBytes = time.Since(start).Seconds(), verified.Load(), peakRSS()
	if s.children {
		r.IdleBytes, r.PeakBytes = 0, 0 // this process's own would flatter the result
	}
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

// runBatch runs "prover batch" in a fresh process. Of a repeated flag, the last counts.
func runBatch(ctx context.Context, args []string, more ...string) (r result, err error) {
	out, err := child(ctx, slices.Concat([]string{"batch"}, args, more, []string{"-json"})...).Output()
	if err == nil {
		err = json.Unmarshal(out, &r)
	}
	return r, err
}

// compare runs the batch that args describe under each admission, and then under Headroom again.
// The semaphores are weighted by what Headroom's first run measured.
func compare(ctx context.Context, args []string, stateFile string) (results []result, err error) {
	if stateFile == "" {
		dir, err := os.MkdirTemp("", "prover-state-")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		stateFile = filepath.Join(dir, "state.json")
	}
	for _, admission := range append(slices.Clone(admissions), warm) {
		slog.Info("running the batch", "admission", admission)
		more := []string{"-state", stateFile}
		if admission == warm {
			more = append(more, "-trace", "") // the first run's stays
		} else if len(results) > 0 {
			weights, _ := json.Marshal(results[0].WorkingSets)
			more = []string{"-admission", admission, "-weights", string(weights)}
		}
		r, err := runBatch(ctx, args, more...)
		if err != nil {
			return nil, fmt.Errorf("admission %s: %w", admission, err)
		}
		r.Admission = admission
		results = append(results, r)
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
	if len(results) > 0 && results[0].Answers != nil {
		return reportAnswers(w, results)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "admission\tjobs\tproofs verified\twall\tper proof\tbudget\tidle RSS\tpeak RSS\t(peak-idle)/budget\tkey loads")
	for _, r := range results {
		resident := "unknown\tunknown\tunknown"
		if r.PeakBytes > 0 {
			resident = fmt.Sprintf("%s\t%s\t%.2f", inMiB(r.IdleBytes), inMiB(r.PeakBytes), float64(r.PeakBytes-r.IdleBytes)/float64(r.BudgetBytes))
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%.2f s\t%.3f s\t%s\t%s\t%d\n",
			r.Admission, r.Jobs, r.Proofs, r.Seconds, r.Seconds/float64(max(r.Proofs, 1)), inMiB(r.BudgetBytes), resident, r.KeyLoads)
	}
	return table.Flush()
}

func inMiB(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/mib) }
