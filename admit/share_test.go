//go:build linux

package admit_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// A member is a controller of 100 MiB in a shared folder. Members wait for real files, which
// a synctest bubble cannot, so these tests wait for a state and never for a time.
type member struct {
	*admit.Controller
	t      testing.TB
	keys   atomic.Int64 // the MiB that are loaded
	loads  atomic.Int64
	onLoad func()
}

// atRest shows a member a process that never grows, on a host with room to spare.
var atRest = admit.OnHost(100*size.GiB, func() int64 { return 0 }, func() int64 { return 0 })

// join has the circuits "any", which has no key, and "keyed", whose key takes keyMiB.
func join(t testing.TB, dir string, keyMiB int64, change ...func(*admit.Config)) *member {
	cfg := admit.EmptyConfig()
	cfg.TotalBudget = 100 * size.MiB
	cfg.Adaptive = false
	cfg.SharedBudget = dir
	cfg.ParamCache = t.TempDir()
	cfg.Circuits["any"] = admit.Circuit{WorkingSet: 10 * size.MiB, Partitions: 1}
	cfg.Circuits["keyed"] = admit.Circuit{WorkingSet: 10 * size.MiB, Partitions: 1, SRSFile: "key"}
	for _, f := range change {
		f(&cfg)
	}
	m := &member{t: t, onLoad: func() {}}
	loader := &admit.Loader[int]{
		Size: func(admit.File) int64 { return keyMiB * size.MiB },
		Load: func(context.Context, admit.File) (int, error) {
			m.keys.Add(keyMiB)
			m.loads.Add(1)
			m.onLoad()
			return 0, nil
		},
		Close: func(int) { m.keys.Add(-keyMiB) },
	}
	err := os.WriteFile(filepath.Join(cfg.ParamCache, "key"), nil, 0o600)
	if err == nil {
		m.Controller, err = admit.Open(cfg, admit.WithSRSLoader(loader, "keyed"), atRest, admit.WithLogger(slog.New(slog.DiscardHandler)))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func soon(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func (m *member) submit(circuit string, mib int64, p budget.Priority) *admit.Handle {
	h, err := m.Submit(admit.Job{Circuit: circuit, WorkingSet: mib * size.MiB, Priority: &p})
	if err != nil {
		m.t.Fatal(err)
	}
	return h
}

func (m *member) next(h *admit.Handle) *admit.Grant {
	m.t.Helper()
	g, err := h.Next(soon(m.t))
	if err != nil {
		m.t.Fatalf("%v: %+v", err, m.Status().Shared)
	}
	m.t.Cleanup(g.Release)
	return g
}

func (m *member) take(circuit string, mib int64) *admit.Grant {
	m.t.Helper()
	return m.next(m.submit(circuit, mib, budget.Normal))
}

// sees waits until the members hold and want so many MiB, as in "60 0+50", in the order of the status.
func (m *member) sees(want string) {
	m.t.Helper()
	ctx := soon(m.t)
	for {
		var shares []string
		for _, other := range m.Status().Shared.Members {
			share := fmt.Sprint(other.HeldBytes / size.MiB)
			if other.WantedBytes > 0 {
				share += fmt.Sprint("+", other.WantedBytes/size.MiB)
			}
			shares = append(shares, share)
		}
		got := strings.Join(shares, " ")
		if got == want {
			return
		}
		if ctx.Err() != nil {
			m.t.Fatalf("the shares are %q, want %q", got, want)
		}
		time.Sleep(time.Millisecond)
	}
}

func TestAJobWaitsForAnotherMemberAndSaysSo(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, 0), join(t, dir, 0)
	held := a.take("any", 60)
	h := b.submit("any", 50, budget.Critical)
	b.sees("60 0+50")
	lt.Equal(t, "reason", b.Status().Queue.Head.Reason, "shared")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := h.Next(ctx); err == nil || !strings.Contains(err.Error(), "other members of the shared budget hold 60 MiB") {
		t.Errorf("got %v", err)
	}
	held.Release()
	b.next(h)
	a.sees("50 0")
}

func TestABusyMemberDoesNotReuseWhatAnEarlierWaiterNeeds(t *testing.T) {
	dir := t.TempDir()
	busy, other := join(t, dir, 0), join(t, dir, 0)
	first, second := busy.take("any", 40), busy.take("any", 40)
	large := other.submit("any", 90, budget.Normal)
	busy.sees("80 0+90")
	small := busy.submit("any", 15, budget.Normal)
	first.Release()
	busy.sees("0+90 40+15")
	second.Release()
	other.next(large).Release()
	busy.next(small)
}

func TestAnIdleKeyGivesWayToAnotherMemberOnlyIfThatLetsItStart(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, 30), join(t, dir, 0)
	a.take("keyed", 10).Release()
	held := a.take("any", 40)
	h := b.submit("any", 80, budget.Normal)
	a.sees("70 0+80")
	lt.Equal(t, "loaded", a.keys.Load(), 30)
	held.Release()
	b.next(h)
	lt.Equal(t, "loaded", a.keys.Load(), 0)
}

func TestAJobKeepsItsTurnWhileItsKeyLoads(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, 50), join(t, dir, 0)
	loaded := make(chan struct{})
	a.onLoad = func() { <-loaded }
	first := a.submit("keyed", 30, budget.Normal)
	b.sees("80 0")
	second := b.submit("any", 90, budget.High)
	a.sees("80 0+90")
	close(loaded)
	a.next(first).Release()
	b.next(second)
	lt.Equal(t, "loads", a.loads.Load(), 1)
}

func TestKeysThatDoNotFitTogetherAreLoadedOnceForAJobAndNotForEachPartition(t *testing.T) {
	dir := t.TempDir()
	var jobs sync.WaitGroup
	for range 2 {
		m := join(t, dir, 60)
		jobs.Go(func() {
			err := m.Run(soon(t), admit.Job{Circuit: "keyed", Partitions: 30}, func(context.Context, *admit.Grant) error { return nil })
			if err != nil || m.loads.Load() != 1 {
				t.Errorf("%d loads, %v", m.loads.Load(), err)
			}
		})
	}
	jobs.Wait()
}

func criticalKey(cfg *admit.Config) {
	c := cfg.Circuits["keyed"]
	c.Priority = budget.Critical
	cfg.Circuits["keyed"] = c
}

func TestAReserveHoldsAgainstEveryMember(t *testing.T) {
	dir := t.TempDir()
	a, b, c := join(t, dir, 20, criticalKey), join(t, dir, 0), join(t, dir, 0)
	a.sees("30 0 0")
	b.submit("any", 80, budget.Critical)
	c.sees("30 0 0+80")
	c.take("any", 70) // It passes a waiter that can never fit beside the reserve.
	a.next(a.submit("keyed", 10, budget.Critical)).Release()
	c.sees("70 30 0+80")
}

func TestAKeyThatIsKeptLoadedStaysAndItsWaiterBlocksNoOne(t *testing.T) {
	dir := t.TempDir()
	a := join(t, dir, 40, func(cfg *admit.Config) {
		c := cfg.Circuits["keyed"]
		c.KeepLoaded = true
		cfg.Circuits["keyed"] = c
	})
	b, c := join(t, dir, 0), join(t, dir, 0)
	a.take("keyed", 10).Release()
	b.submit("any", 70, budget.High)
	c.sees("40 0 0+70")
	c.take("any", 60)
	lt.Equal(t, "loaded", a.keys.Load(), 40)
}

func TestCriticalWorkStopsItsOwnMembersWorkForTheSharedBudget(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, 0), join(t, dir, 0)
	b.take("any", 50)
	ctx, cancel := context.WithCancel(t.Context())
	var low sync.WaitGroup
	low.Go(func() {
		_ = a.Run(ctx, admit.Job{Circuit: "any", WorkingSet: 40 * size.MiB, Preemptible: true}, func(ctx context.Context, _ *admit.Grant) error {
			<-ctx.Done()
			return ctx.Err()
		})
	})
	b.sees("50 40")
	a.next(a.submit("any", 30, budget.Critical))
	cancel()
	low.Wait()
}

func TestCallsThatDoNotWaitDrawOnTheSharedBudget(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, 0), join(t, dir, 0)
	g := a.take("any", 30)
	// Such a call gives up if the member's goroutine is slow, as it may be on a busy machine.
	eventually := func(try func() bool) {
		for ctx := soon(t); !try(); {
			lt.Is(t, ctx.Err(), nil)
		}
	}
	var r budget.Reservation
	eventually(func() (ok bool) {
		r, ok = b.Budget().TryAcquire(20 * size.MiB)
		return ok
	})
	defer r.Release()
	eventually(func() bool { return r.TryGrow(20 * size.MiB) })
	eventually(func() bool { return g.TryGrow(20 * size.MiB) })
	_, acquired := b.Budget().TryAcquire(11 * size.MiB)
	if acquired || r.TryGrow(11*size.MiB) || g.TryGrow(11*size.MiB) {
		t.Error("the members took more than the budget")
	}
	a.sees("50 40")
}

func TestCapacityIsWhatOthersLeaveAndWaitCapacityHasATurn(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, 0), join(t, dir, 0)
	first := a.take("any", 65)
	b.sees("65 0")
	capacity, err := b.Capacity("any")
	lt.Is(t, err, nil)
	lt.Equal(t, "partitions", capacity.Partitions, 3)

	a.take("any", 30)
	b.sees("95 0")
	waited := make(chan error)
	go func() {
		_, err := b.WaitCapacity(soon(t), "any")
		waited <- err
	}()
	a.sees("95 0+10")
	a.submit("any", 65, budget.Normal)
	first.Release()
	lt.Is(t, <-waited, nil)
}

func TestAPadIsPartOfTheShare(t *testing.T) {
	dir := t.TempDir()
	a := join(t, dir, 0, func(cfg *admit.Config) { cfg.Adaptive = true })
	a.take("any", 30)
	a.sees("60")
}

// unknown has the circuit "any" measured, and adds "small", which is not.
func unknown(cfg *admit.Config) {
	cfg.Adaptive = true
	cfg.Circuits["any"] = admit.Circuit{WorkingSet: admit.Auto, Partitions: 1}
	cfg.Circuits["small"] = admit.Circuit{WorkingSet: 4 * size.MiB, Partitions: 1}
}

func TestFirstRunsOfTwoMembersDoNotOverlapAndSmallWorkGoesOn(t *testing.T) {
	dir := t.TempDir()
	a, b, c := join(t, dir, 0, unknown), join(t, dir, 0, unknown), join(t, dir, 0)
	first := a.take("any", 0)
	second := b.submit("any", 0, budget.Normal)
	c.sees("87 0 0+87")
	c.take("any", 10).Release()
	first.Release()
	b.next(second)
	c.sees("87 0 0")
}

func TestAFirstRunWaitsForAnotherMembersLoad(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, 50), join(t, dir, 0, unknown)
	loaded := make(chan struct{})
	a.onLoad = func() { <-loaded }
	keyed := a.submit("keyed", 1, budget.Normal)
	b.sees("51 0")
	first := b.submit("any", 0, budget.Normal)
	b.sees("51 0+87")
	close(loaded)
	a.next(keyed).Release()
	b.next(first)
}

func TestSmallWorkPassesItsOwnMembersFirstRunThatWaits(t *testing.T) {
	m := join(t, t.TempDir(), 0, unknown)
	m.take("small", 30)
	m.submit("any", 0, budget.Normal)
	m.take("small", 4)
}

func TestAFirstRunGrowsIntoItsOwnPad(t *testing.T) {
	m := join(t, t.TempDir(), 0, unknown)
	g := m.take("any", 0)
	lt.Equal(t, "it grows", g.TryGrow(60*size.MiB), true)
	m.sees("87")
}

func TestAFirstLoadTakesMostOfTheBudgetAndItsKeyIsChargedOutOfThat(t *testing.T) {
	dir := t.TempDir()
	other := join(t, dir, 0)
	cfg := admit.EmptyConfig()
	cfg.TotalBudget = 100 * size.MiB
	cfg.SharedBudget = dir
	cfg.ParamCache = t.TempDir()
	cfg.Circuits["a"] = admit.Circuit{WorkingSet: admit.Auto, Partitions: 1, SRSFile: "key"}
	lt.Is(t, os.WriteFile(filepath.Join(cfg.ParamCache, "key"), nil, 0o600), nil)
	loaded := make(chan struct{}, 1)
	loader := &admit.Loader[int]{
		Load: func(context.Context, admit.File) (int, error) {
			<-loaded // A second load would wait for ever.
			return 0, nil
		},
		Measure: func(int) int64 { return 60 * size.MiB },
	}
	c, err := admit.Open(cfg, admit.WithSRSLoader(loader, "a"), atRest, admit.WithLogger(slog.New(slog.DiscardHandler)))
	lt.Is(t, err, nil)
	m := &member{Controller: c, t: t}
	t.Cleanup(func() { m.Close() })

	h := m.submit("a", 0, budget.Normal)
	other.sees("87 0")
	loaded <- struct{}{}
	m.next(h)
	other.sees("95 0") // the key, and most of the rest for the first run
}

func TestALastCommandIsStoppedIfItOutgrowsWhatOtherMembersLeave(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, 0), join(t, dir, 0)
	held := a.take("any", 98)
	var runs atomic.Int32
	job := admit.Job{Circuit: "any", WorkingSet: size.MiB, Preemptible: true}
	err := b.Run(soon(t), job, func(ctx context.Context, g *admit.Grant) error {
		if runs.Add(1) > 1 {
			return nil
		}
		defer held.Release()
		return g.Exec(ctx, exec.Command("sh", "-c", "x=$(head -c 8000000 /dev/zero | tr '\\0' x); sleep 600; echo $x"))
	})
	lt.Is(t, err, nil)
	lt.Equal(t, "runs", runs.Load(), 2)
}

func TestAClosedMemberKeepsItsShareUntilItsWorkIsReleased(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, 20, criticalKey), join(t, dir, 0)
	g := a.take("any", 60)
	_ = a.Close() // It names the partition.
	b.sees("60 0")
	g.Release()
	b.sees("0")
}

func TestACommandOfExecInheritsTheLockAndKnowsThatItIsInside(t *testing.T) {
	dir := t.TempDir()
	var out strings.Builder
	cmd := exec.Command("sh", "-c", `echo "$HEADROOM_INSIDE"; head -qc 16 $(find /proc/$$/fd -lname '*.member')`)
	cmd.Stdout = &out
	lt.Is(t, join(t, dir, 0).take("any", 10).Exec(t.Context(), cmd), nil)
	if want := dir + "\nheadroom-share 1"; !strings.HasSuffix(out.String(), want) {
		t.Errorf("got %q, want %q", &out, want)
	}
}

func TestAFolderThatCannotBeUsedFailsOpen(t *testing.T) {
	cfg := admit.EmptyConfig()
	cfg.SharedBudget = filepath.Join(os.DevNull, "shared")
	if _, err := admit.Open(cfg); err == nil || !strings.Contains(err.Error(), "memory.shared_budget") {
		t.Errorf("got %v", err)
	}
}

func TestMembersWithKeysAndReservationsStayWithinOneBudgetAndFinish(t *testing.T) {
	dir := t.TempDir()
	members := []*member{join(t, dir, 5, criticalKey), join(t, dir, 25), join(t, dir, 45), join(t, dir, 45)}
	// Keys and work are counted only while they are in use, and in one sum, so that it is read at one moment.
	var used atomic.Int64
	use := func(mib int64) {
		if sum := used.Add(mib); sum > 100 {
			t.Errorf("%d MiB are in use", sum)
		}
		time.Sleep(200 * time.Microsecond)
		used.Add(-mib)
	}
	var workers sync.WaitGroup
	for i := range 3 * len(members) {
		m, random := members[i/3], rand.New(rand.NewPCG(1, uint64(i)))
		workers.Go(func() {
			for range 25 {
				mib := 1 + random.Int64N(35)
				priority := budget.Priority(random.IntN(4) - 1)
				job := admit.Job{Circuit: "any", WorkingSet: mib * size.MiB, Priority: &priority}
				var err error
				switch i % 3 {
				case 0: // Only this worker uses the member's key.
					job.Circuit = "keyed"
					err = m.Run(soon(t), job, func(context.Context, *admit.Grant) error { use(mib + m.keys.Load()); return nil })
				case 1:
					err = m.Run(soon(t), job, func(context.Context, *admit.Grant) error { use(mib); return nil })
				default:
					var r budget.Reservation
					r, err = m.Budget().Acquire(soon(t), job.WorkingSet)
					use(r.Bytes() / size.MiB)
					r.Release()
				}
				if err != nil {
					t.Errorf("%v: %+v", err, m.Status().Shared)
					return
				}
			}
		})
	}
	workers.Wait()
}

// BenchmarkSharedThroughput runs the same jobs through one controller and through four
// members, each of which has the jobs of one size. A job sleeps for 25 to 75 ms.
func BenchmarkSharedThroughput(b *testing.B) {
	sizes := []int64{8, 15, 27, 45}
	run := func(members []*member) time.Duration {
		random := rand.New(rand.NewPCG(1, 2))
		began := time.Now()
		var jobs sync.WaitGroup
		for i := range 240 {
			m, takes := members[i%len(members)], time.Duration(25+random.IntN(50))*time.Millisecond
			h := m.submit("any", sizes[i%len(sizes)], budget.Normal)
			jobs.Go(func() {
				g := m.next(h)
				time.Sleep(takes)
				g.Release()
			})
		}
		jobs.Wait()
		return time.Since(began)
	}
	dir := b.TempDir()
	one := []*member{join(b, "", 0)}
	four := []*member{join(b, dir, 0), join(b, dir, 0), join(b, dir, 0), join(b, dir, 0)}
	var alone, shared time.Duration
	for b.Loop() {
		alone += run(one)
		shared += run(four)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*alone.Seconds()/shared.Seconds(), "%-of-one")
}
