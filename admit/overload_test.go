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
	retries         bool    // a refused client comes back when it is told to, with a new deadline
	begins          time.Duration
	holds           func() (release func()) // takes a proof's real memory; it may be nil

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
		r.offer(on, length, streams...)
	})
}

func (r *rig) offer(on limit, length time.Duration, streams ...*stream) {
	machine := &cores{width: on.width, left: map[chan struct{}]float64{}}
	end := time.Now().Add(length)
	var mu sync.Mutex
	request := func(s *stream, work float64) error {
		arrived := time.Now()
		job := admit.Job{Circuit: s.circuit, Tenant: s.tenant, Deadline: arrived.Add(seconds(s.timeout))}
		ctx := context.Background()
		if s.cancels {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, job.Deadline)
			defer cancel()
		}
		err := r.Run(ctx, job, func(ctx context.Context, _ *admit.Grant) error {
			if s.holds != nil {
				defer s.holds()()
			}
			return machine.prove(ctx, work)
		})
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
		return err
	}
	client := func(s *stream, work float64) {
		for {
			after, refused := admit.RetryAfter(request(s, work))
			if !refused || !s.retries || time.Until(end) < after {
				return
			}
			time.Sleep(after)
		}
	}
	var clients sync.WaitGroup
	for i, s := range streams {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		clients.Go(func() {
			time.Sleep(s.begins)
			for time.Now().Before(end) {
				work := s.work * (0.8 + 0.4*random.Float64())
				clients.Go(func() { client(s, work) })
				time.Sleep(seconds(random.ExpFloat64() * s.work / s.load / on.width))
			}
		})
	}
	clients.Wait()
	for _, s := range streams {
		r.t.Log(s)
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

func TestOneSlowRunDoesNotKeepAWideMachineEmptyForEver(t *testing.T) {
	bubble(t, 16, func(t *testing.T, r *rig) {
		r.cfg.Circuits = map[string]admit.Circuit{"a": {WorkingSet: gib, Partitions: 1}}
		r.open()
		slow := func(ctx context.Context, _ *admit.Grant) error { return pause(ctx, 30*time.Second) }
		lt.Is(t, r.Run(t.Context(), admit.Job{Circuit: "a"}, slow), nil)
		s := &stream{circuit: "a", work: 1, timeout: 1.6, load: 2}
		r.offer(limit{budget: 16, width: 16}, 3*time.Minute, s)
		lt.Equal(t, "four fifths of the machine were used well", s.used >= 0.8, true)
	})
}

func TestACircuitThatWasMeasuredAloneIsTriedOnAWideBusyMachine(t *testing.T) {
	seats(t, 17, func(_ *testing.T, d *daemon) {
		d.boot()
		d.teach("a", time.Second)
		d.queue(160, order{circuit: "b", length: time.Second, priority: low})
		lt.Pass(5500 * time.Millisecond)
		d.prove(order{circuit: "a", length: time.Second, due: 5 * time.Second}).startsWithin(time.Second)
	})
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

// holding is a proof's real use of n MiB.
func (p *process) holding(n int64) func() func() {
	return func() func() {
		p.grow(n, 1)
		return func() { p.grow(-n, -1) }
	}
}

func TestOverloadIsServedAsWellWhenSizesAreMeasured(t *testing.T) {
	for _, on := range limits {
		t.Run(on.name, func(t *testing.T) {
			measured(t, 20+44*on.budget, func(t *testing.T, p *process) {
				p.open()
				p.add("a", unsized)
				s := &stream{circuit: "a", work: 1, timeout: 10, load: 6, holds: p.holding(40)}
				p.offer(on, time.Minute, s)
				lt.Equal(t, "four fifths of the machine were used well", s.used >= 0.8, true)
				p.staysWithinTheBudget()
			})
		})
	}
}

// besideARareCircuit offers a busy circuit and one that is asked for every 20 s. Four proofs fit, or three and the rare one's key.
func besideARareCircuit(t *testing.T, loadTime time.Duration, busy, rare *stream) {
	plain(t, 226, func(_ *testing.T, r *rig) {
		r.onLoad = func(ctx context.Context, _ string) error { return pause(ctx, loadTime) }
		r.cfg.Circuits["busy"] = admit.Circuit{WorkingSet: 52 * mib, Partitions: 1}
		r.cfg.Circuits["rare"] = admit.Circuit{WorkingSet: 52 * mib, Partitions: 1, SRSFile: r.file("rare", 60)}
		r.open()
		busy.circuit, busy.work, busy.timeout = "busy", 1, 10
		rare.circuit, rare.work, rare.timeout = "rare", 1, 10
		rare.load = 1.0 / 80
		r.offer(limit{width: 4}, 10*time.Minute, busy, rare)
	})
}

func TestRoomIsLeftForTheLoadOfACircuitThatWasShutOut(t *testing.T) {
	rare := &stream{}
	besideARareCircuit(t, time.Second, &stream{load: 2}, rare)
	lt.Equal(t, "half of the rare circuit's jobs were in time", 2*rare.inTime >= rare.offered, true)
}

func TestALoadThatOutlastsEveryDeadlineEndsOnAFullMachineAndStopsNoOtherCircuit(t *testing.T) {
	busy, rare := &stream{load: 2}, &stream{retries: true}
	besideARareCircuit(t, 30*time.Second, busy, rare)
	lt.Equal(t, "clients that came back were served", rare.inTime >= 20, true)
	lt.Equal(t, "the other circuit kept its three seats", busy.used >= 0.7, true)
}
