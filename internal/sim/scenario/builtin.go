package scenario

import (
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/size"
)

// PoRep is the circuit that was measured best, so others are scaled from it.
const (
	porepWorkingSet = 14 * size.GiB
	porepPCE        = 26 * size.GiB
	porepExtraction = 47 * time.Second
)

// A builtin is what is known of one of Filecoin's circuits beyond the daemon's estimates.
type builtin struct {
	sim.Work
	uses     int64 // if that is more than cuzk charges
	deadline time.Duration
}

// cuzkWork frees the early part when the GPU's kernels end, as they read it until then.
func cuzkWork(synthesis, proving time.Duration) sim.Work {
	return sim.Work{Synthesis: synthesis, Proving: proving, Shape: sim.Shape{Frees: sim.AtTurnEnd}}
}

var (
	porepWork = sim.Work{Synthesis: 29 * time.Second, Proving: 3600 * time.Millisecond}
	// Its 130 million constraints and as many variables take 15.5 GiB.
	builtinPoRep = builtin{Work: cuzkWork(porepWork.Synthesis, porepWork.Proving), uses: 31 * size.GiB / 2}
	builtinSnap  = builtin{Work: cuzkWork(18*time.Second, 2200*time.Millisecond)}

	builtins = map[string]builtin{
		"porep-32g": builtinPoRep, "porep-64g": builtinPoRep,
		"snap-32g": builtinSnap, "snap-64g": builtinSnap,
		"wpost-32g":   {Work: cuzkWork(28*time.Second, 3500*time.Millisecond), deadline: 30 * time.Minute},
		"winning-32g": {Work: cuzkWork(50*time.Millisecond, 670*time.Millisecond), deadline: 30 * time.Second},
	}
	estimates = admit.DefaultConfig().Circuits
)

// scaled returns w with its times multiplied by n / per.
func scaled(w sim.Work, n, per int64) sim.Work {
	return sim.Work{Synthesis: sim.Scale(w.Synthesis, n, per), Proving: sim.Scale(w.Proving, n, per), Tail: sim.Scale(w.Tail, n, per), Shape: w.Shape}
}
