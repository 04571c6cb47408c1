package admit_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestANewCircuitThatKeepsFailingHardlySlowsTheOthers(t *testing.T) {
	for _, key := range []bool{false, true} {
		measured(t, 4096, func(t *testing.T, p *process) {
			broken := unsized
			if key {
				broken.SRSFile = p.file("broken.key", 1)
				p.onLoad = func(ctx context.Context, _ string) error { return errors.Join(pause(ctx, 45*time.Second), errOffline) }
			}
			p.open()
			p.add("small", unsized)
			p.add("broken", broken)
			p.work("small", 20, 8)
			done := p.clients(4, admit.Job{Circuit: "small"}, p.lasts(8, time.Second))
			p.clients(2, admit.Job{Circuit: "broken"}, failsAfter(time.Second))
			goesOn(t, done, 100)
		})
	}
}

func TestANewCircuitThatKeepsFailingBacksOffForWorkThatNeedsMoreThanAnEighth(t *testing.T) {
	for name, c := range map[string]struct {
		failsAfter    time.Duration
		key, releases bool
	}{
		"its key fails slowly":            {failsAfter: 45 * time.Second, key: true},
		"its proof fails slowly":          {failsAfter: 45 * time.Second},
		"its proof fails at once":         {failsAfter: time.Millisecond},
		"its proof releases and so fails": {failsAfter: 45 * time.Second, releases: true},
	} {
		t.Run(name, func(t *testing.T) {
			measured(t, 1000, func(t *testing.T, p *process) {
				var mended atomic.Bool
				fail := func(ctx context.Context) error {
					if mended.Load() {
						return nil
					}
					return errors.Join(pause(ctx, c.failsAfter), errOffline)
				}
				broken := unsized
				if c.key {
					broken.SRSFile = p.file("broken.key", 1)
					p.onLoad = func(ctx context.Context, _ string) error { return fail(ctx) }
				}
				p.open()
				p.add("large", admit.Circuit{WorkingSet: 150 * mib})
				p.add("broken", broken)
				p.work("large", 20, 150)
				brief := p.clients(3, admit.Job{Circuit: "large"}, p.lasts(150, 2*time.Second))
				p.clients(1, admit.Job{Circuit: "large"}, p.lasts(150, 7*time.Second))
				mendedDone := p.clients(1, admit.Job{Circuit: "broken"}, func(ctx context.Context, g *admit.Grant) error {
					if c.releases {
						defer g.Release()
					}
					return errors.Join(fail(ctx), pause(ctx, time.Millisecond))
				})
				const undisturbed = 3 * 1500 / 2
				lt.Pass(1500 * time.Second)
				if got := brief(); got < undisturbed*80/100 {
					t.Errorf("%d proofs were done, of %d", got, undisturbed)
				}
				mended.Store(true)
				for range 600 {
					if mendedDone() > 0 {
						return
					}
					lt.Pass(time.Second)
				}
				t.Error("the circuit was not tried again")
			})
		})
	}
}

func TestANewCircuitThatHoldsNoOneUpIsTriedAgainAtOnce(t *testing.T) {
	measured(t, 1000, func(t *testing.T, p *process) {
		p.open()
		p.add("new", unsized)
		began := time.Now()
		for range 5 {
			err := p.Run(t.Context(), admit.Job{Circuit: "new"}, failsAfter(time.Minute))
			lt.Is(t, err, errOffline)
		}
		lt.Equal(t, "the time", time.Since(began), 5*time.Minute)
	})
}

func failsAfter(d time.Duration) proveFunc {
	return func(ctx context.Context, _ *admit.Grant) error { return errors.Join(pause(ctx, d), errOffline) }
}

// backingOff calls f when the circuit "new" has just begun to back off for 315 s, since "large" waited for it twice.
func backingOff(t *testing.T, f func(*testing.T, *process)) {
	measured(t, 1000, func(t *testing.T, p *process) {
		p.open()
		p.add("large", admit.Circuit{WorkingSet: 150 * mib})
		p.add("new", unsized)
		p.work("large", 20, 150)
		for range 2 {
			p.run(t.Context(), admit.Job{Circuit: "new"}, failsAfter(45*time.Second))
			lt.Pass(time.Second)
			p.work("large", 1, 150)
		}
		f(t, p)
	})
}

func TestJobsThatBackOffAreNotAheadOfOthers(t *testing.T) {
	backingOff(t, func(t *testing.T, p *process) {
		p.clients(1, admit.Job{Circuit: "large"}, p.lasts(150, 2*time.Second))
		p.clients(3, admit.Job{Circuit: "new"}, p.lasts(10, time.Second))
		job := admit.Job{Circuit: "large", Deadline: time.Now().Add(10 * time.Second)}
		lt.Is(t, p.Run(t.Context(), job, p.takes(150)), nil)
	})
}

func TestAJobThatWouldBackOffBeyondItsDeadlineIsRefusedAtOnceAndToldWhenToReturn(t *testing.T) {
	backingOff(t, func(t *testing.T, p *process) {
		prove := func() error {
			return p.Run(t.Context(), admit.Job{Circuit: "new", Deadline: time.Now().Add(time.Minute)}, p.takes(10))
		}
		began := time.Now()
		err := prove()
		lt.Is(t, err, admit.ErrTooLate)
		lt.Mentions(t, err, "first runs or loads have failed")
		lt.Equal(t, "its wait", time.Since(began), 0)
		after, _ := admit.RetryAfter(err)
		lt.Pass(after)
		lt.Is(t, prove(), nil)
	})
}

func TestWorkThatNeedsNoFirstRunDoesNotBackOff(t *testing.T) {
	backingOff(t, func(t *testing.T, p *process) {
		began := time.Now()
		lt.Is(t, p.Preload(t.Context(), "new"), nil)
		lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "new", WorkingSet: 10 * mib}, p.takes(10)), nil)
		lt.Equal(t, "the time", time.Since(began), 200*time.Millisecond)
	})
}

func TestANewCircuitDoesNotBackOffForItsOwnJobs(t *testing.T) {
	measured(t, 1000, func(t *testing.T, p *process) {
		p.open()
		p.add("new", unsized)
		began := time.Now()
		for range 2 {
			p.run(t.Context(), admit.Job{Circuit: "new", Priority: high}, failsAfter(time.Minute))
			lt.Pass(time.Second)
		}
		lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "new", Priority: low}, p.takes(10)), nil)
		lt.Equal(t, "the whole minutes", time.Since(began).Truncate(time.Minute), 2*time.Minute)
	})
}
