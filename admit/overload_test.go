package admit_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// cores shares a number of whole machines' worth of time among the proofs that run. None gets more than one.
type cores struct {
	width   float64
	mu      sync.Mutex
	left    map[chan struct{}]float64 // seconds of work
	readAt  time.Time
	nextEnd *time.Timer
}

// change accounts for the time that has passed, lets f change the proofs, and ends those that are done.
func (c *cores) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	speed := func() float64 { return min(c.width/float64(len(c.left)), 1) }
	done := time.Since(c.readAt).Seconds() * speed()
	c.readAt = time.Now()
	for proof := range c.left {
		c.left[proof] -= done
		if c.left[proof] < 1e-6 {
			close(proof)
			delete(c.left, proof)
		}
	}
	f()
	if c.nextEnd != nil {
		c.nextEnd.Stop()
	}
	if len(c.left) > 0 {
		least := slices.Min(slices.Collect(maps.Values(c.left)))
		c.nextEnd = time.AfterFunc(seconds(least/speed()), func() { c.change(func() {}) })
	}
}

func (c *cores) prove(ctx context.Context, work float64) error {
	proof := make(chan struct{})
	c.change(func() { c.left[proof] = work })
	select {
	case <-proof:
		return nil
	case <-ctx.Done():
		c.change(func() { delete(c.left, proof) })
		return ctx.Err()
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// A limit is a machine on which one thing bounds how much is proved.
type limit struct {
	name   string
	budget int64   // partitions that fit
	width  float64 // that run at full speed
}

var limits = []limit{{"one fits", 1, 1}, {"memory", 4, 4}, {"cores", 100, 1}}

// A stream is clients that arrive at random, and what became of them. Their proofs vary by a fifth either way.
type stream struct {
	circuit, tenant string
	work, timeout   float64 // seconds
	load            float64 // as a part of what the machine can serve
	cancels         bool    // a proof stops when its client gives up

	offered, inTime, refused int     // refused on arrival
	used                     float64 // the part of the machine's time, while clients came, that went into proofs that were in time
}

func (s *stream) String() string {
	return fmt.Sprintf("%s%s: %d offered, %d in time (%.2f of the machine), %d refused on arrival",
		s.circuit, s.tenant, s.offered, s.inTime, s.used, s.refused)
}

// serveStreams starts a controller that knows nothing, and offers it the streams for so long.
func serveStreams(t *testing.T, on limit, length time.Duration, streams ...*stream) {
	bubble(t, on.budget, func(_ *testing.T, r *rig) {
		r.cfg.Circuits = map[string]admit.Circuit{}
		for _, s := range streams {
			r.cfg.Circuits[s.circuit] = admit.Circuit{WorkingSet: gib, Partitions: 1}
		}
		r.open()
		machine := &cores{width: on.width, left: map[chan struct{}]float64{}}
		end := time.Now().Add(length)
		var mu sync.Mutex
		request := func(s *stream, work float64) {
			arrived := time.Now()
			job := admit.Job{Circuit: s.circuit, Tenant: s.tenant, Deadline: arrived.Add(seconds(s.timeout))}
			ctx := context.Background()
			if s.cancels {
				var cancel context.CancelFunc
				ctx, cancel = context.WithDeadline(ctx, job.Deadline)
				defer cancel()
			}
			err := r.Run(ctx, job, func(ctx context.Context, _ *admit.Grant) error { return machine.prove(ctx, work) })
			mu.Lock()
			defer mu.Unlock()
			s.offered++
			if err == nil && !time.Now().After(job.Deadline) {
				s.inTime++
				if time.Now().Before(end) {
					s.used += work / on.width / length.Seconds()
				}
			} else if errors.Is(err, admit.ErrTooLate) && time.Since(arrived) == 0 {
				s.refused++
			}
		}
		var clients sync.WaitGroup
		for i, s := range streams {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			clients.Go(func() {
				for time.Now().Before(end) {
					work := s.work * (0.8 + 0.4*random.Float64())
					clients.Go(func() { request(s, work) })
					time.Sleep(seconds(random.ExpFloat64() * s.work / s.load / on.width))
				}
			})
		}
		clients.Wait()
	})
	for _, s := range streams {
		t.Log(s)
	}
}

func TestUnderOverloadMostOfTheMachineGoesToProofsThatAreInTime(t *testing.T) {
	for _, on := range limits {
		for _, load := range []float64{2, 6} {
			for _, cancels := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s,load=%v,cancels=%v", on.name, load, cancels), func(t *testing.T) {
					s := &stream{circuit: "a", work: 1, timeout: 10, load: load, cancels: cancels}
					serveStreams(t, on, 5*time.Minute, s)
					lt.Equal(t, "four fifths of the machine were used well", s.used >= 0.8, true)
					lt.Equal(t, "nine in ten of the others were refused on arrival", 10*s.refused >= 9*(s.offered-s.inTime), true)
				})
			}
		}
	}
}

func TestAtHalfCapacityNearlyAllAreInTime(t *testing.T) {
	for _, on := range limits {
		t.Run(on.name, func(t *testing.T) {
			s := &stream{circuit: "a", work: 1, timeout: 10, load: 0.5}
			serveStreams(t, on, 15*time.Minute, s)
			lt.Equal(t, "95% were in time", 100*s.inTime >= 95*s.offered, true)
		})
	}
}

func TestATightDeadlineDoesNotKeepAWideMachineEmpty(t *testing.T) {
	s := &stream{circuit: "a", work: 1, timeout: 1.6, load: 2}
	serveStreams(t, limit{budget: 16, width: 16}, time.Minute, s)
	lt.Equal(t, "four fifths of the machine were used well", s.used >= 0.8, true)
}

func TestNeitherShortNorLongProofsAreShutOut(t *testing.T) {
	for _, on := range limits[1:] {
		for _, timeouts := range [][2]float64{{10, 180}, {10, 1800}, {180, 180}} {
			for _, load := range []float64{1, 3} {
				t.Run(fmt.Sprintf("%s,timeouts=%v,load=%v", on.name, timeouts, 2*load), func(t *testing.T) {
					short := &stream{circuit: "short", work: 1, timeout: timeouts[0], load: load}
					long := &stream{circuit: "long", work: 60, timeout: timeouts[1], load: load}
					serveStreams(t, on, time.Duration(4/on.width)*20*time.Minute, short, long)
					lt.Equal(t, "each had a tenth of the machine", min(short.used, long.used) >= 0.1, true)
				})
			}
		}
	}
}

func TestAFloodLeavesAnotherTenantsProofsInTime(t *testing.T) {
	for _, on := range limits {
		t.Run(on.name, func(t *testing.T) {
			flood := &stream{circuit: "a", tenant: " flood", work: 1, timeout: 10, load: 6}
			modest := &stream{circuit: "a", tenant: " modest", work: 1, timeout: 10, load: 0.05}
			serveStreams(t, on, 10*time.Minute, flood, modest)
			lt.Equal(t, "two thirds of the modest tenant's were in time", 3*modest.inTime >= 2*modest.offered, true)
		})
	}
}
