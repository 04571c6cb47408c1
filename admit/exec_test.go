//go:build linux

package admit_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/proctree"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// hold takes so many MiB, in a grandchild, and keeps them while its output is not read.
func hold(mib int) string { return fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 2>/dev/null", mib) }

func openForCommands(t *testing.T, stateFile string) *admit.Controller {
	cfg := admit.EmptyConfig()
	cfg.TotalBudget, cfg.StateFile = 128*size.MiB, stateFile
	cfg.Circuits = map[string]admit.Circuit{
		"small": {WorkingSet: 4 * size.MiB, Partitions: 1}, "other": {WorkingSet: 4 * size.MiB, Partitions: 1}, "auto": {WorkingSet: admit.Auto, Partitions: 1},
	}
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)))
	lt.Is(t, err, nil)
	t.Cleanup(func() { lt.Is(t, c.Close(), nil) })
	return c
}

func grantOf(t *testing.T, c *admit.Controller, circuit string) *admit.Grant {
	h, err := c.Submit(admit.Job{Circuit: circuit})
	lt.Is(t, err, nil)
	g, err := h.Next(t.Context())
	lt.Is(t, err, nil)
	return g
}

// A script is a shell under Exec, whose input and output the test holds.
type script struct {
	in    io.Closer
	out   *bufio.Reader
	ended chan error
}

func startScript(ctx context.Context, t *testing.T, g *admit.Grant, text string) script {
	cmd := exec.Command("sh", "-c", text)
	in, err := cmd.StdinPipe()
	lt.Is(t, err, nil)
	out, err := cmd.StdoutPipe()
	lt.Is(t, err, nil)
	s := script{in, bufio.NewReader(out), make(chan error, 1)}
	go func() { s.ended <- g.Exec(ctx, cmd) }()
	return s
}

func (s script) line() string {
	line, _ := s.out.ReadString('\n')
	return strings.TrimSpace(line)
}

func awaitCharge(c *admit.Controller, n int64) {
	for {
		changed := admit.Changed(c)
		if c.Budget().Stats().Used >= n {
			return
		}
		<-changed
	}
}

func requireGone(t *testing.T, pid string) {
	t.Helper()
	if stat, err := os.ReadFile("/proc/" + pid + "/stat"); pid == "" || err == nil && !strings.Contains(string(stat), ") Z ") {
		t.Errorf("process %q is still there: %s", pid, stat)
	}
}

func TestATreeIsChargedAtOnceAndCorrectsOnlyItsCircuit(t *testing.T) {
	state := filepath.Join(t.TempDir(), "state")
	c := openForCommands(t, state)
	for _, circuit := range []string{"auto", "small"} {
		g := grantOf(t, c, circuit)
		// One half has lost its parent, and the other has left the process group.
		s := startScript(t.Context(), t, g, "("+hold(16)+" &); setsid "+hold(16)+" & read x; true")
		awaitCharge(c, 32*size.MiB)
		beside := grantOf(t, c, "other")
		s.in.Close()
		lt.Is(t, <-s.ended, nil)
		g.Release()
		beside.Release()
		lt.Equal(t, "used", c.Budget().Stats().Used, 0)
	}
	lt.Is(t, c.Close(), nil)
	for _, status := range []admit.Status{c.Status(), openForCommands(t, state).Status()} {
		for _, s := range status.Circuits {
			mib := max(s.MeasuredBytes, s.WorkingSetBytes) / size.MiB
			if s.Circuit == "other" && mib > 16 || s.Circuit != "other" && (mib < 32 || mib > 36) {
				t.Errorf("%s is taken to use %d MiB", s.Circuit, mib)
			}
		}
	}
}

func TestTheTreeHasGoneWhenExecReturns(t *testing.T) {
	c := openForCommands(t, "")
	for _, end := range []string{"context", "exit", "release"} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		g := grantOf(t, c, "small")
		s := startScript(ctx, t, g, "sleep 600 & echo $!; read x; true")
		pid := s.line()
		switch end {
		case "context":
			cancel()
			lt.Is(t, <-s.ended, context.Canceled)
		case "exit":
			s.in.Close()
			lt.Is(t, <-s.ended, nil)
		default:
			g.Release()
			lt.Mentions(t, <-s.ended, "released")
			lt.Equal(t, "used", c.Budget().Stats().Used, 0)
			lt.Mentions(t, g.Exec(ctx, exec.Command("true")), "released")
		}
		requireGone(t, pid)
		g.Release()
	}
}

func TestAChildIsTheKernelsFirstVictim(t *testing.T) {
	g := grantOf(t, openForCommands(t, ""), "small")
	defer g.Release()
	cmd := exec.Command("timeout", "60", "sh", "-c", `until [ "$(cat /proc/$PPID/oom_score_adj)" = 1000 ]; do :; done`)
	lt.Is(t, g.Exec(t.Context(), cmd), nil)
}

// countKills stands in for the kernel's count of its kills for memory. It returns a script that adds one.
func countKills(t *testing.T) (script string) {
	kernels := proctree.KillCounter
	t.Cleanup(func() { proctree.KillCounter = kernels })
	proctree.KillCounter = filepath.Join(t.TempDir(), "vmstat")
	lt.Is(t, os.WriteFile(proctree.KillCounter, []byte("nr_free_pages 1\noom_kill 1"), 0o600), nil)
	return "printf 0 >>" + proctree.KillCounter + "; "
}

func TestAKilledChildRunsAgainWithMoreButNotForEver(t *testing.T) {
	c := openForCommands(t, "")
	kernelKills := countKills(t)
	run := func(preemptible bool, scripts ...string) (charges []int64, err error) {
		err = c.Run(t.Context(), admit.Job{Circuit: "small", Preemptible: preemptible}, func(ctx context.Context, g *admit.Grant) error {
			script := scripts[min(len(charges), len(scripts)-1)]
			charges = append(charges, c.Budget().Stats().Used/size.MiB)
			return g.Exec(ctx, exec.Command("sh", "-c", script))
		})
		return charges, err
	}

	charges, err := run(true, kernelKills+"kill -9 $$")
	lt.Is(t, err, budget.ErrTooLarge)
	lt.Equal(t, "charges", fmt.Sprint(charges), "[4 8 16 128]")

	// The status is that of make, when the kernel has killed one of its children.
	charges, err = run(true, kernelKills+"exit 2", "true")
	lt.Is(t, err, nil)
	lt.Equal(t, "charges", fmt.Sprint(charges), "[4 8]")

	var exit *exec.ExitError
	charges, err = run(false, kernelKills+"kill -9 $$")
	lt.Equal(t, "ran once, with the command's error", errors.As(err, &exit) && len(charges) == 1, true)
	lt.Mentions(t, err, "for lack of memory")

	for _, script := range []string{"kill -9 $$", "exit 137"} {
		charges, err = run(true, script)
		lt.Equal(t, "without evidence, ran once and failed", errors.As(err, &exit) && len(charges) == 1, true)
	}
}

func TestAStoppedCommandCleansUpAndIsNotDoneWhateverItsStatus(t *testing.T) {
	g := grantOf(t, openForCommands(t, ""), "small")
	defer g.Release()
	ctx, cancel := context.WithCancel(t.Context())
	var out strings.Builder
	// The outer shell exits first, and with 0.
	cmd := exec.Command("sh", "-c", `trap 'exit 0' TERM; (trap 'sleep 0.05; echo cleaned; exit' TERM; echo >&2; while :; do sleep 0.01; done) & wait`)
	cmd.Stdout = &out
	cmd.Stderr = onWrite(cancel)
	cmd.WaitDelay = time.Minute
	lt.Is(t, g.Exec(ctx, cmd), context.Canceled)
	lt.Equal(t, "output", out.String(), "cleaned\n")
}

func TestACommandsOwnCancelAndWaitDelayAreHonoured(t *testing.T) {
	c := openForCommands(t, "")
	for _, end := range []string{"its own context", "that of Exec", "both", "release"} {
		g := grantOf(t, c, "small")
		own, cancelOwn := context.WithCancel(t.Context())
		defer cancelOwn()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if end == "both" {
			own = ctx
		}
		var out strings.Builder
		var calls atomic.Int32
		cmd := exec.CommandContext(own, "sh", "-c", `trap 'sleep 0.05; echo cleaned; exit 0' USR1; echo >&2; while :; do sleep 0.01; done`)
		cmd.Cancel = func() error {
			calls.Add(1)
			return cmd.Process.Signal(syscall.SIGUSR1)
		}
		cmd.WaitDelay = time.Minute
		cmd.Stdout = &out
		cmd.Stderr = map[string]onWrite{"its own context": onWrite(cancelOwn), "that of Exec": onWrite(cancel), "both": onWrite(cancel), "release": g.Release}[end]
		lt.Is(t, g.Exec(ctx, cmd), context.Canceled)
		lt.Equal(t, end+": output", out.String(), "cleaned\n")
		lt.Equal(t, end+": calls of Cancel", calls.Load(), 1)
		g.Release()
	}
}

func TestTheGraceEndsWhenMemoryRunsOut(t *testing.T) {
	c := openForCommands(t, "")
	unread, out, err := os.Pipe()
	lt.Is(t, err, nil)
	defer unread.Close()
	defer out.Close()
	err = c.Run(t.Context(), admit.Job{Circuit: "small", Preemptible: true}, func(ctx context.Context, g *admit.Grant) error {
		cmd := exec.Command("sh", "-c", "trap '' TERM; "+hold(160))
		cmd.Stdout = out
		cmd.WaitDelay = time.Hour
		return g.Exec(ctx, cmd)
	})
	lt.Is(t, err, budget.ErrTooLarge)
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestAChildThatCannotFitAloneFailsWithItsSize(t *testing.T) {
	c := openForCommands(t, "")
	err := c.Run(t.Context(), admit.Job{Circuit: "small", Preemptible: true}, func(ctx context.Context, g *admit.Grant) error {
		return <-startScript(ctx, t, g, hold(140)).ended
	})
	lt.Is(t, err, budget.ErrTooLarge)
	lt.Mentions(t, err, "stopped when it used 1")
	lt.Equal(t, "what the circuit has learnt from it", c.Status().Circuits[2].MeasuredBytes, 0)
}
