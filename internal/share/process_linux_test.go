package share

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"
)

// A pot is the simplest holder: it asks for some bytes, and later gives them back.
type pot struct {
	mu      sync.Mutex
	usage   Usage
	member  *Member
	granted chan struct{}
}

func (p *pot) Usage() Usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.usage
}

func (p *pot) Take(n, _ int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.usage.Want == 0 || p.usage.Want > n {
		return false
	}
	p.usage = Usage{Total: p.usage.Total, Held: p.usage.Want, Running: p.usage.Want}
	if p.granted != nil {
		p.granted <- struct{}{}
	}
	return true
}

func (*pot) SetCeilings(Ceilings) {}
func (*pot) Evict(int64)          {}

// ask gives back what the pot holds, and asks for n.
func (p *pot) ask(n int64) {
	p.mu.Lock()
	p.usage = Usage{Total: 100, Want: n}
	p.mu.Unlock()
	p.member.Wake()
}

func newPot(dir string, follows bool) (p *pot, err error) {
	p = &pot{granted: make(chan struct{}, 1)}
	p.member, err = Join(p, Options{Dir: dir, Name: "pot", Follows: follows, Warn: func(err error) { fmt.Fprintln(os.Stderr, err) }})
	return p, err
}

func joinPot(t testing.TB, dir string, follows bool) *pot {
	p, err := newPot(dir, follows)
	must(t, err)
	t.Cleanup(func() {
		p.ask(0)
		<-p.member.Leave()
	})
	return p
}

// A tally is a file that all processes map. It is an account of their use that owes nothing to the protocol.
type tally struct {
	// uses has a byte for each process, so that one atomic operation changes its own and reads all.
	uses             atomic.Uint64
	rounds           [8]atomic.Int64
	overdrawn, final atomic.Int64
}

func mapTally(path string) (*tally, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := f.Truncate(4096); err != nil {
		return nil, err
	}
	page, err := syscall.Mmap(int(f.Fd()), 0, 4096, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return (*tally)(unsafe.Pointer(&page[0])), nil
}

func (t *tally) use(slot int, n int64) {
	var sum int64
	for all := t.uses.Add(uint64(n) << (8 * slot)); all > 0; all >>= 8 {
		sum += int64(all & 0xff)
	}
	if sum > 100 {
		t.overdrawn.Store(sum)
	}
}

func (t *tally) free(slot int) { t.uses.And(^(uint64(0xff) << (8 * slot))) }

func TestMain(m *testing.M) {
	var role, dir string
	var slot int
	if _, err := fmt.Sscanf(os.Getenv("SHARE_TEST_CHILD"), "%s %q %d", &role, &dir, &slot); err != nil {
		os.Exit(m.Run())
	}
	if err := child(role, dir, slot); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// child either holds the whole budget until it is killed, or takes and frees random amounts until the tally is final.
func child(role, dir string, slot int) error {
	p, err := newPot(filepath.Join(dir, "shared"), slot%2 == 0)
	if err != nil {
		return err
	}
	if role == "hold" {
		p.ask(100)
		<-p.granted
		fmt.Println("holding")
		time.Sleep(time.Minute)
		return nil
	}
	t, err := mapTally(filepath.Join(dir, "tally"))
	if err != nil {
		return err
	}
	for t.final.Load() == 0 {
		n := 1 + rand.Int64N(70)
		p.ask(n)
		<-p.granted
		t.use(slot, n)
		time.Sleep(rand.N(500 * time.Microsecond))
		t.free(slot)
		t.rounds[slot].Add(1)
	}
	p.ask(0)
	<-p.member.Leave()
	return nil
}

func childCommand(t testing.TB, role, dir string, slot int) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprintf("SHARE_TEST_CHILD=%s %q %d", role, dir, slot), "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	return cmd
}

func TestProcessesThatAreKilledAtAnyPointNeverOverdrawAndAllDrain(t *testing.T) {
	dir := t.TempDir()
	tally, err := mapTally(filepath.Join(dir, "tally"))
	must(t, err)
	children := make([]*exec.Cmd, 6)
	start := func(slot int) {
		children[slot] = childCommand(t, "churn", dir, slot)
		must(t, children[slot].Start())
	}
	for slot := range children {
		start(slot)
	}
	for kill := range 30 {
		slot := kill % len(children)
		deadline := time.Now().Add(time.Minute)
		for goal := tally.rounds[slot].Load() + 3; tally.rounds[slot].Load() < goal; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("process %d is not served", slot)
			}
		}
		// It is stopped first, so that its use leaves the tally before its share can be taken.
		victim := children[slot]
		must(t, victim.Process.Signal(syscall.SIGSTOP))
		_, err := syscall.Wait4(victim.Process.Pid, nil, syscall.WUNTRACED, nil)
		must(t, err)
		tally.free(slot)
		must(t, victim.Process.Kill())
		_ = victim.Wait()
		start(slot)
	}
	tally.final.Store(1)
	for _, c := range children {
		must(t, c.Wait())
	}
	if sum := tally.overdrawn.Load(); sum > 0 {
		t.Errorf("%d was in use at once, of 100", sum)
	}
	if left, err := os.ReadDir(filepath.Join(dir, "shared")); len(left) > 0 || err != nil {
		t.Errorf("the folder still has %v, %v", left, err)
	}
}

func (p *pot) awaitLine() {
	for p.member.View().Self.Want == 0 {
		time.Sleep(time.Millisecond)
	}
}

func reportDelays(b *testing.B, delays []time.Duration) {
	slices.Sort(delays)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(delays[len(delays)-1].Seconds()*1000, "worst-ms")
}

// BenchmarkHandOver measures how long freed memory takes to reach a member that waits.
func BenchmarkHandOver(b *testing.B) {
	b.Run("released", func(b *testing.B) {
		dir := b.TempDir()
		holder, waiter := joinPot(b, dir, true), joinPot(b, dir, false)
		holder.ask(100)
		<-holder.granted
		var delays []time.Duration
		for b.Loop() {
			waiter.ask(100)
			waiter.awaitLine()
			freed := time.Now()
			holder.ask(0)
			<-waiter.granted
			delays = append(delays, time.Since(freed))
			holder, waiter = waiter, holder
		}
		reportDelays(b, delays)
	})
	b.Run("killed", func(b *testing.B) {
		dir := b.TempDir()
		waiter := joinPot(b, filepath.Join(dir, "shared"), false)
		var delays []time.Duration
		for b.Loop() {
			holder := childCommand(b, "hold", dir, 0)
			out, err := holder.StdoutPipe()
			must(b, err)
			must(b, holder.Start())
			_, err = bufio.NewReader(out).ReadString('\n')
			must(b, err)
			waiter.ask(100)
			waiter.awaitLine()
			time.Sleep(rand.N(closeWatch))
			killed := time.Now()
			must(b, holder.Process.Kill())
			<-waiter.granted
			delays = append(delays, time.Since(killed))
			_ = holder.Wait()
			waiter.ask(0)
		}
		reportDelays(b, delays)
	})
}

// BenchmarkTake measures one grant from a budget that has room.
func BenchmarkTake(b *testing.B) {
	for _, n := range []int{1, 4, 200} {
		b.Run(fmt.Sprint("members=", n), func(b *testing.B) {
			dir := b.TempDir()
			for range n - 1 {
				joinPot(b, dir, false)
			}
			p := joinPot(b, dir, true)
			for b.Loop() {
				p.ask(10)
				<-p.granted
			}
		})
	}
}
