package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/admit"
)

// tuned names what a careful operator would write: so many proofs at once, and a queue that is short enough.
const tuned = "semaphore+queue"

// An overload is clients that arrive at random, whether or not the earlier ones have been served, and give up after a timeout.
type overload struct {
	load, rate   float64 // as a multiple of what the machine can prove, and in jobs a second
	timeout      time.Duration
	slots, queue int // of the tuned admission
}

func (o overload) valid() bool {
	finite := func(x float64) bool { return x >= 0 && !math.IsInf(x, 0) }
	return finite(o.load) && finite(o.rate) && o.timeout > 0 && o.slots > 0 && o.queue >= 0
}

// answers counts what the clients got. The others got a proof too late, or nothing.
type answers struct {
	InTime  int `json:"in_time"`
	Refused int `json:"refused_on_arrival"`
	// Capacity is how many jobs the machine can prove between the first arrival and the last deadline, if that was measured.
	Capacity float64 `json:"capacity,omitempty"`
}

var errBusy = errors.New("the queue is full")

// limit puts the tuned admission in front of prove. A job leaves its queue when its client gives up.
func (o overload) limit(prove proveFunc) proveFunc {
	places := semaphore.NewWeighted(int64(o.slots + o.queue))
	slots := semaphore.NewWeighted(int64(o.slots))
	return func(ctx context.Context, req request) ([]proof, error) {
		if !places.TryAcquire(1) {
			return nil, errBusy
		}
		defer places.Release(1)
		if err := slots.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer slots.Release(1)
		return prove(ctx, req)
	}
}

// offer sends the batch's jobs, at the same moments in every run, and returns when the last client has given up.
func (b batch) offer(ctx context.Context, prove proveFunc, r *result) {
	var mu sync.Mutex
	var got answers
	var verified int64
	client := func(req request) {
		ctx, cancel := context.WithDeadline(ctx, req.deadline)
		defer cancel()
		proofs, err := prove(ctx, req)
		took := b.timeout - time.Until(req.deadline)
		refused := errors.Is(err, errBusy) || errors.Is(err, admit.ErrTooLate)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil && took <= b.timeout:
			got.InTime++
			verified += int64(len(proofs))
		case refused && took <= b.timeout/20:
			got.Refused++
		case err != nil && !refused && ctx.Err() == nil:
			slog.Error("a job failed", "error", err)
		}
	}

	var clients sync.WaitGroup
	if b.admission == "headroom" {
		defer clients.Wait() // Close would report the late proofs. With no admission they could take many minutes.
	}
	random := rand.New(rand.NewPCG(1, 1))
	start := time.Now()
	arrival := start
	for i := 0; i < b.count && sleepUntil(ctx, arrival); i++ {
		id := fmt.Sprint("job-", i)
		req := request{ID: id, Circuit: b.circuits[i%len(b.circuits)].id, Secret: id, deadline: arrival.Add(b.timeout)}
		clients.Go(func() { client(req) })
		if i < b.count-1 {
			arrival = arrival.Add(time.Duration(random.ExpFloat64() / b.rate * float64(time.Second)))
		}
	}
	end := arrival.Add(b.timeout)
	sleepUntil(ctx, end)

	mu.Lock()
	defer mu.Unlock()
	final := got
	r.Seconds = end.Sub(start).Seconds()
	if b.load > 0 {
		final.Capacity = r.Seconds * b.rate / b.load
	}
	r.Answers = &final
	r.Proofs = verified
	r.PeakBytes = peakRSS()
}

// sleepUntil returns false if ctx ends first.
func sleepUntil(ctx context.Context, t time.Time) bool {
	select {
	case <-time.After(time.Until(t)):
		return true
	case <-ctx.Done():
		return false
	}
}

// measure times a short batch that keeps the machine just full. From that it sets the rate,
// and tunes the queue so that a job at its end is done with a sixth of its time to spare.
func (b batch) measure(ctx context.Context, args []string) (overload, error) {
	o := b.overload
	jobs := max(8*o.slots, 2*len(b.circuits))
	r, err := runBatch(ctx, args, "-admission", "none", "-load", "0", "-warmup", "-count", fmt.Sprint(jobs), "-concurrency", fmt.Sprint(o.slots))
	if err != nil {
		return o, fmt.Errorf("measuring what the machine can prove: %w", err)
	}
	perSecond := float64(r.Jobs) / r.Seconds
	o.rate = o.load * perSecond
	o.queue = max(int(perSecond*o.timeout.Seconds()*5/6)-o.slots, 0)
	slog.Info("measured the machine", "jobs_per_second", fmt.Sprintf("%.2f", perSecond), "tuned_queue", o.queue)
	return o, nil
}

// compareUnderLoad offers the same jobs to Headroom, to no admission and to the tuned one, each in a fresh process.
func (o options) compareUnderLoad(ctx context.Context) (results []result, err error) {
	measured, err := o.batch.measure(ctx, o.flags)
	if err != nil {
		return nil, err
	}
	for _, admission := range []string{"headroom", "none", tuned} {
		slog.Info("offering the jobs", "admission", admission)
		r, err := runBatch(ctx, o.flags, "-admission", admission, "-rate", fmt.Sprint(measured.rate), "-queue", fmt.Sprint(measured.queue))
		if err != nil {
			return nil, fmt.Errorf("admission %s: %w", admission, err)
		}
		results = append(results, r)
	}
	return results, nil
}

func reportAnswers(w io.Writer, results []result) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "admission\toffered\tin time\tof capacity\trefused on arrival\tlate or given up\twall\tpeak RSS")
	for _, r := range results {
		a := r.Answers
		share := "unknown"
		if a.Capacity > 0 {
			share = fmt.Sprintf("%.0f%%", 100*float64(a.InTime)/a.Capacity)
		}
		resident := "unknown"
		if r.PeakBytes > 0 {
			resident = inMiB(r.PeakBytes)
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%d\t%d\t%.1f s\t%s\n",
			r.Admission, r.Jobs, a.InTime, share, a.Refused, r.Jobs-a.InTime-a.Refused, r.Seconds, resident)
	}
	return table.Flush()
}
