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
	"testing"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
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

func TestAKilledChildRunsAgainWithMoreButNotForEver(t *testing.T) {
	c := openForCommands(t, "")
	run := func(preemptible bool, command func(context.Context, int) *exec.Cmd) (charges []int64, err error) {
		err = c.Run(t.Context(), admit.Job{Circuit: "small", Preemptible: preemptible}, func(ctx context.Context, g *admit.Grant) error {
			charges = append(charges, c.Budget().Stats().Used/size.MiB)
			return g.Exec(ctx, command(ctx, len(charges)))
		})
		return charges, err
	}
	dies := func(context.Context, int) *exec.Cmd { return exec.Command("sh", "-c", "kill -9 $$") }

	charges, err := run(true, dies)
	lt.Is(t, err, budget.ErrTooLarge)
	lt.Equal(t, "charges", fmt.Sprint(charges), "[4 8 16 128]")

	charges, err = run(true, func(_ context.Context, n int) *exec.Cmd {
		return exec.Command("sh", "-c", fmt.Sprint("exit ", 137*(2-n)))
	})
	lt.Is(t, err, nil)
	lt.Equal(t, "charges", fmt.Sprint(charges), "[4 8]")

	charges, err = run(false, dies)
	exited := errors.As(err, new(*exec.ExitError))
	lt.Equal(t, "ran once, with the command's error", exited && len(charges) == 1, true)

	// A command's own context kills it with the same signal.
	charges, err = run(true, func(ctx context.Context, _ int) *exec.Cmd {
		ctx, cancel := context.WithCancel(ctx)
		cmd := exec.CommandContext(ctx, "sh", "-c", "echo; sleep 600")
		cmd.Stdout = onWrite(cancel)
		return cmd
	})
	lt.Equal(t, "ran once, and failed", err != nil && len(charges) == 1, true)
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
