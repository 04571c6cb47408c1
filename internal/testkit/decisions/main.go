// Command decisions prints what the engine decides in seeded, simulated workloads: when each partition
// is granted, ends or is stopped, and when files are loaded and evicted. .ci/decisions compares two commits by it.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
)

const porep, snap, wpost, winning = "porep-32g", "snap-32g", "wpost-32g", "winning-32g"

// The jobs of a workload take their circuits from one of these, in turn.
var mixes = [][]string{
	{porep}, {snap}, {porep, snap}, {snap, porep}, {porep, porep, snap}, {porep, snap, snap, snap}, {porep, porep, snap, snap},
	{porep, snap, porep, snap, porep, snap, wpost},
	{porep, winning, snap, wpost},
	{porep, snap, "porep-64g"},
	{porep, snap, "porep-64g", "snap-64g"},
}

func main() {
	workloads := flag.Uint64("workloads", 2000, "how many to simulate")
	flag.Parse()
	out := bufio.NewWriter(os.Stdout)
	for seed := range *workloads {
		if err := simulate(out, seed); err != nil {
			log.Fatalf("workload %d: %v", seed, err)
		}
	}
	if err := out.Flush(); err != nil {
		log.Fatal(err)
	}
}

func simulate(out io.Writer, seed uint64) error {
	s, name, err := draw(seed)
	if err != nil {
		return err
	}
	var run report.Run
	result, err := sim.Run(s, sim.Watch{Page: &run})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "workload %d took %.3f s: %s\n", seed, result.Makespan.Seconds(), name)
	var last report.MemorySample
	for _, m := range run.Memory {
		if m.SRS != last.SRS || m.PCE != last.PCE {
			fmt.Fprintf(out, "%v: SRS %d, PCE %d\n", m.At, m.SRS, m.PCE)
		}
		last = m
	}
	for i, job := range run.Jobs {
		for _, p := range job.Partitions {
			fmt.Fprintf(out, "%v: job %d until %v, stopped %t\n", p.Started, i, p.Ended, p.Stopped)
		}
	}
	return nil
}

// draw makes a workload whose jobs arrive all at once or steadily, in a budget from 80 to 260 GiB.
func draw(seed uint64) (s *sim.Scenario, name string, err error) {
	random := rand.New(rand.NewPCG(seed, 0))
	mix := mixes[random.IntN(len(mixes))]
	jobs := 20 + random.IntN(21)
	gap := random.IntN(2) * (15 + random.IntN(120))
	budget := 80 + random.Int64N(181)
	preemptible := random.IntN(8) == 0
	cfg := scenario.DefaultConfig()
	cfg.ParamCache = os.DevNull // Files on this machine must not change the result.
	if random.IntN(2) == 0 {
		cfg.Adaptive = false
	}
	unsized := cfg.Adaptive && random.IntN(4) == 0

	var lines strings.Builder
	for i := range jobs {
		fmt.Fprintf(&lines, `{"type":"job","circuit":%q,"at_ms":%d,"preemptible":%t}`+"\n", mix[i%len(mix)], 1000*i*gap, preemptible)
	}
	trace, err := workload.Read(strings.NewReader(lines.String()), "the workload")
	if err != nil {
		return nil, "", err
	}
	s, err = scenario.Build(trace, cfg, scenario.Flags{Budget: budget * size.GiB})
	if err != nil {
		return nil, "", err
	}
	for i := range s.Circuits {
		c := &s.Circuits[i]
		c.Auto = unsized && c.ID != winning
	}
	name = fmt.Sprintf("%d of %v, %d s apart, in %d GiB, adaptive %t, unsized %t, preemptible %t",
		jobs, mix, gap, budget, s.Adaptive, unsized, preemptible)
	return s, name, nil
}
