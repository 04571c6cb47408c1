//go:build linux

package admit_test

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// These tests are of the sizes that are learnt from commands. Sizes are in MiB.

// afterHelper runs a command that takes nothing, and then grows to n MiB in this process, unless it is stopped.
func (p *process) afterHelper(n int64) proveFunc {
	return func(ctx context.Context, g *admit.Grant) error {
		if err := g.Exec(ctx, exec.Command("true")); err != nil {
			return err
		}
		for range n {
			p.grow(1, 0)
			defer p.grow(-1, 0)
			if err := pause(ctx, 20*time.Millisecond); err != nil {
				return err
			}
		}
		return pause(ctx, 200*time.Millisecond)
	}
}

func TestARunThatCallsAHelperIsSizedByWhatItThenUsesInProcess(t *testing.T) {
	for _, preemptible := range []bool{false, true} {
		measured(t, 100, func(t *testing.T, p *process) {
			p.open()
			p.add("a", unsized)
			lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a", Preemptible: preemptible}, p.afterHelper(32)), nil)
			near(t, "the working set", p.circuit("a").WorkingSetBytes, 32)
		})
	}
}

func TestFirstRunsThatCallAHelperStayNearTheBudget(t *testing.T) {
	for _, preemptible := range []bool{false, true} {
		measured(t, 100, func(t *testing.T, p *process) {
			p.open()
			p.add("a", unsized)
			lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a", Preemptible: preemptible, Partitions: 10}, p.afterHelper(32)), nil)
			// Preemptible ones start together, like commands, and are then stopped for room.
			if p.peak > 110 {
				t.Errorf("preemptible is %v: the peak is %d in a budget of 100", preemptible, p.peak)
			}
		})
	}
}

// runHolding runs a job whose command takes n MiB, and ends once that has been seen.
func runHolding(t *testing.T, c *admit.Controller, job admit.Job, n int) {
	lt.Is(t, c.Run(t.Context(), job, func(ctx context.Context, g *admit.Grant) error {
		s := startScript(ctx, t, g, hold(n)+" & read x; kill $!")
		awaitCharge(c, int64(n)*mib)
		s.in.Close()
		return <-s.ended
	}), nil)
}

// chargeOf returns what a job is charged as it starts.
func chargeOf(t *testing.T, c *admit.Controller, job admit.Job) (charge int64) {
	lt.Is(t, c.Run(t.Context(), job, func(context.Context, *admit.Grant) error {
		charge = c.Budget().Stats().Used
		return nil
	}), nil)
	return charge
}

func TestASmallCommandsOverheadDoesNotScaleToLargeOnes(t *testing.T) {
	c := openForCommands(t, "")
	lt.Is(t, c.AddCircuit("large", admit.Circuit{WorkingSet: 64 * mib}), nil)
	runHolding(t, c, admit.Job{Circuit: "large", WorkingSet: mib}, 20)
	near(t, "the charge", chargeOf(t, c, admit.Job{Circuit: "large"}), 64+19)
}

func TestOneOutlierDoesNotSetTheChargeOfCommandsThatCanBeStopped(t *testing.T) {
	for _, circuit := range []string{"auto", "small"} {
		c := openForCommands(t, "")
		job := admit.Job{Circuit: circuit, Preemptible: true}
		runHolding(t, c, job, 70)
		lt.Is(t, c.Run(t.Context(), job, func(ctx context.Context, g *admit.Grant) error { return g.Exec(ctx, exec.Command("true")) }), nil)
		if charge := chargeOf(t, c, job) / mib; charge > 70/2 {
			t.Errorf("%s: a command that can be stopped is charged %d MiB", circuit, charge)
		}
		near(t, "the charge of one that cannot", chargeOf(t, c, admit.Job{Circuit: circuit}), 70)
	}
}
