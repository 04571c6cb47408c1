package batch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/share"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/proctree"
	"github.com/headroom-go/headroom/internal/text"
)

// quietWait is how long a command that a person has typed waits before it says so.
const quietWait = 10 * time.Second

// A turn is a single command's share of the budget. It is both a [share.Holder] and a [share.Host].
type turn struct {
	out           *console
	circuit       string
	sizes         sizes
	total, margin int64
	stated        int64 // 0 if the size is measured
	priority      ledger.Priority
	meter         *host.Meter   // nil if the host is not followed
	member        *share.Member // nil without a shared budget
	taken         chan struct{}

	mu       sync.Mutex
	want     int64
	held     int64
	resident int64
	outgrown int64 // held, if that is what it was seen to use
	atOnce   int   // 0 if its size is stated
	crowd    int   // how many commands of its circuit ran when it began
	passable int64 // what its want leaves of the room, if it is a first run
	firstRun bool
	started  bool
}

// awaitTurn returns once the command may start.
func awaitTurn(ctx context.Context, s *Single, out *console) (*turn, error) {
	t := &turn{out: out, circuit: s.Circuit, stated: max(s.WorkingSet, 0), taken: make(chan struct{})}
	t.sizes = sizesOf(s.Config, s.Circuit)
	for id, c := range s.Config.Circuits {
		if text.Fold(id) == s.Circuit {
			t.stated = max(c.WorkingSet, 0)
			t.priority = ledger.Priority(c.Priority)
		}
	}
	if err := t.findTotal(s.Config); err != nil {
		return nil, err
	}
	if t.stated > t.total {
		return nil, fmt.Errorf("a working set of %s %w of %s", size.Format(t.stated), budget.ErrTooLarge, size.Format(t.total))
	}
	if s.Config.SharedBudget == "" {
		return t, nil
	}
	// Other signals end the wait by themselves, but Go would answer Ctrl-\ with a dump of its goroutines.
	quit := make(chan os.Signal, 1)
	signal.Notify(quit, syscall.SIGQUIT)
	defer signal.Stop(quit)
	if err := t.join(s.Config.SharedBudget); err != nil {
		return nil, cannotJoin(err)
	}
	// Make and parallel give the terminal's input to one command at most, so hundreds that wait do not all say so.
	if isTerminal(s.Stdin) && terminalWidth(s.Stderr) > 0 {
		defer time.AfterFunc(quietWait, func() {
			out.note("waiting for memory; \"headroom doctor --shared %s\" shows who has it", text.Show(t.member.View().Dir))
		}).Stop()
	}
	select {
	case <-t.taken:
		return t, nil
	case <-quit:
		t.leave()
		return nil, &Ended{Status: Interrupted{syscall.SIGQUIT}.Status(), Killed: true}
	case <-ctx.Done():
		t.leave()
		return nil, ctx.Err()
	}
}

func isTerminal(in io.Reader) bool {
	f, ok := in.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func (t *turn) findTotal(cfg admit.Config) error {
	var mem host.Memory
	meter, err := host.Open("")
	if err == nil {
		mem, err = meter.Read()
	}
	if err != nil && cfg.TotalBudget == admit.Auto {
		return fmt.Errorf("%w; give a --budget", err)
	}
	if err == nil && cfg.Adaptive {
		t.meter = meter
	}
	t.total, err = cfg.TotalFor(mem.Limit)
	// The margin is that of an "auto" budget, but a larger budget must be usable in full.
	cfg.TotalBudget = admit.Auto
	auto, _ := cfg.TotalFor(mem.Limit)
	t.margin = max(mem.Limit-max(auto, t.total), 0)
	return err
}

func (t *turn) join(dir string) (err error) {
	o := share.Options{Dir: dir, Name: t.circuit, Warn: func(err error) { t.out.note("warning: %s", text.Show(err.Error())) }}
	if t.meter != nil {
		o.Host = t
	}
	t.member, err = share.Join(t, o)
	return err
}

// Usage implements [share.Holder].
func (t *turn) Usage() share.Usage {
	t.mu.Lock()
	defer t.mu.Unlock()
	return share.Usage{
		Total: t.total, Held: t.held, Running: t.held, Want: t.want, Priority: t.priority,
		Passable: t.passable, AtOnce: t.atOnce, Outgrown: t.outgrown,
	}
}

// SetCeilings works out the want again, since another command of the circuit may have been measured meanwhile.
func (t *turn) SetCeilings(c share.Ceilings) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.started {
		t.crowd = cmp.Or(t.crowd, c.Kin+1)
		return
	}
	if t.stated > 0 {
		t.want = t.stated
		return
	}
	learnt := t.sizes.read()
	t.atOnce = max(learnt.AtOnce, 1)
	// A measurement that is too large means that it runs alone, and refuses nothing.
	t.want = min(max(learnt.Largest, c.Outgrown), max(c.Ever, 1))
	t.firstRun = t.want == 0
	t.passable = 0
	if t.firstRun {
		room := max(c.FirstRunRoom(0, false), 1)
		t.want = engine.FirstRunPad(room)
		t.passable = room - t.want
	}
}

// Take implements [share.Holder].
func (t *turn) Take(n, _ int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.started {
		return false
	}
	t.started = true
	t.held = n
	t.want = 0
	t.passable = 0
	close(t.taken)
	return true
}

// Evict implements [share.Holder]. A command has nothing idle.
func (t *turn) Evict(int64) {}

// Room implements [share.Host].
func (t *turn) Room() int64 {
	mem, err := t.meter.Read()
	if err != nil {
		return math.MaxInt64
	}
	return mem.Room - t.margin
}

// Resident implements [share.Host].
func (t *turn) Resident() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.resident
}

// watch measures the command until ctx ends. What it uses beyond its share is added to that, room or no room.
func (t *turn) watch(ctx context.Context, tree *proctree.Tree) {
	const fastest, slowest = 2 * time.Millisecond, 125 * time.Millisecond
	began := time.Now()
	timer := time.NewTimer(fastest)
	defer timer.Stop()
	for peak := int64(0); ; {
		select {
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		age, resident := time.Since(began), tree.Resident()
		peak = max(peak, resident)
		if t.used(resident, peak, age) && t.member != nil {
			t.member.Wake()
		}
		timer.Reset(min(max(age/16, fastest), slowest))
	}
}

// used notes a reading, and reports whether the share has changed.
func (t *turn) used(resident, peak int64, age time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.resident = resident
	// A first run that hangs, or is a server, must not keep its guess for ever.
	lapsed := t.firstRun && age >= engine.TrialTime
	if t.held == 0 || peak <= t.held && !lapsed {
		return false
	}
	t.firstRun = false
	t.held = max(peak+peak/16, 1) // the sixteenth spares the others a change at every reading
	t.outgrown = t.held
	return true
}

// passOn has the command keep the share taken if this process is killed, and tells a run inside it not to wait for it.
func (t *turn) passOn(cmd *exec.Cmd) (closeLock func(), err error) {
	if t.member == nil {
		return func() {}, nil
	}
	cmd.Env = append(cmd.Environ(), t.member.ChildVariable())
	lock, err := t.member.Lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	return bequeath(lock)
}

// learn adds the command's peak to what is known of its circuit.
func (t *turn) learn(peak int64, endedWell bool) {
	if t.stated > 0 {
		return
	}
	t.mu.Lock()
	crowd := max(t.crowd, 1)
	t.mu.Unlock()
	if err := t.sizes.add(peak, crowd, endedWell, t.out.logger()); err != nil {
		t.out.note("warning: the command's size is not remembered: %s", text.Show(err.Error()))
	}
}

// leave gives the share back. If the folder hangs, the end of this process does that.
func (t *turn) leave() {
	if t.member == nil {
		return
	}
	t.mu.Lock()
	t.started = true
	t.held = 0
	t.want = 0
	t.mu.Unlock()
	select {
	case <-t.member.Leave():
	case <-time.After(time.Second):
	}
}
