package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/plan"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/size"
)

func newPlanCommand() *cobra.Command {
	var (
		flags  simFlags
		target time.Duration
	)
	cmd := &cobra.Command{
		Use:   "plan [TRACE]",
		Short: "Find the budget that a workload needs",
		Long: `Find the budget that a workload needs, by simulating it at many.

It names the budget past which more memory buys neither speed nor latency or,
with --target, the smallest that meets the target. It never names one that rejects
a job or misses a deadline, and the exit status is 1 if there is none.

With --fill it keeps to one budget, and finds how many proofs a day the machine can
take beside the workload. TRACE and the other settings are as for simulate.`,
		Example: `  headroom plan --workload porep-32g:20 --target 45s
  headroom plan --workload wpost-32g:6/h --for 24h --budget 251GiB --fill porep-32g
  headroom plan cuzk.log --budget 512GiB --html plan.html`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			flags.Sweep = flags.Fill == ""
			if !flags.Sweep {
				return planFill(cmd, args, &flags, target)
			}
			in, err := flags.load(cmd, args)
			if err != nil {
				return err
			}
			meter := newSimProgress(cmd.ErrOrStderr(), "budgets")
			sweep, err := plan.Budgets(in.Scenario, flags.Budget, target, meter.show)
			meter.erase()
			if err != nil {
				return err
			}
			p := budgetPlan{in: in, Sweep: sweep, target: target}
			p.config, err = p.configToPaste(flags.Flags)
			if err != nil {
				return err
			}
			if flags.html != "" {
				if err := writePage(flags.html, func(w io.Writer) error { return report.WritePlan(w, p.page()) }); err != nil {
					return err
				}
			}
			if flags.asJSON {
				err = printJSON(cmd.OutOrStdout(), p.json())
			} else {
				err = p.print(cmd.OutOrStdout())
			}
			if err == nil && p.Chosen == nil {
				return errors.New(p.shortfall())
			}
			return err
		},
	}
	cmd.Flags().Func("target", "find the smallest budget that takes at most this `DURATION` a proof", positiveTime(&target))
	cmd.Flags().Func("fill", "find how many more jobs of `CIRCUIT` a day fit the budget, with no deadline missed", func(s string) error {
		flags.Fill = s
		return notEmpty(s)
	})
	flags.register(cmd, "the largest `SIZE` to try (default: as far as memory is of use)")
	return cmd
}

// A budgetPlan is a sweep and its input.
type budgetPlan struct {
	in simInput
	*plan.Sweep
	target time.Duration
	config string // to paste; empty if no budget was chosen
}

type planJSON struct {
	Budget   int64                  `json:"budget_bytes"` // 0 if none will do
	Machine  int64                  `json:"machine_bytes,omitempty"`
	PerProof float64                `json:"s_per_proof"`
	Target   float64                `json:"target_s,omitempty"`
	Found    bool                   `json:"found"`
	Verdict  string                 `json:"verdict"`
	Config   string                 `json:"config,omitempty"`
	Circuits map[string]circuitJSON `json:"circuits,omitempty"` // at that budget
	Less     *pointJSON             `json:"fifth_less,omitempty"`
	Sweep    []pointJSON            `json:"sweep"`
}

type pointJSON struct {
	Budget    int64   `json:"budget_bytes"`
	PerProof  float64 `json:"s_per_proof"`
	Makespan  float64 `json:"makespan_s"`
	MaxWait   float64 `json:"max_wait_s"`
	Mean      float64 `json:"mean_latency_s"`
	Median    float64 `json:"p50_latency_s"`
	P99       float64 `json:"p99_latency_s"`
	Missed    int     `json:"missed"`
	Completed int     `json:"completed"`
	Rejected  int     `json:"rejected"`
	Peak      int64   `json:"peak_bytes"`
	GPUBusy   float64 `json:"gpu_busy"`
	SRSLoads  int     `json:"srs_loads"`
	PCELoads  int     `json:"pce_loads"`
	Evictions int     `json:"evictions"`
	Limit     string  `json:"limit"`
}

func (p budgetPlan) json() planJSON {
	out := planJSON{Target: seconds(p.target), Verdict: p.verdict(), Config: p.config}
	if p.Chosen != nil {
		out.Budget, out.PerProof, out.Found = p.Chosen.Budget, seconds(p.Chosen.PerProof()), true
		out.Machine = p.machine()
		out.Circuits = p.in.circuitsJSON(p.Chosen)
	}
	if p.Less != nil {
		less := pointOf(p.Less)
		out.Less = &less
	}
	for _, r := range p.Points {
		out.Sweep = append(out.Sweep, pointOf(r))
	}
	return out
}

func pointOf(r *sim.Result) pointJSON {
	return pointJSON{
		Budget: r.Budget, PerProof: seconds(r.PerProof()), Makespan: seconds(r.Makespan), MaxWait: seconds(maxWait(r)),
		Mean: seconds(r.Latency.Mean()), Median: seconds(r.Median), P99: seconds(r.P99), Missed: r.Missed,
		Completed: r.Completed, Rejected: r.Rejected, Peak: r.Peak, GPUBusy: fraction(r.GPUBusy),
		SRSLoads: r.SRSLoads, PCELoads: r.PCELoads, Evictions: r.Evictions, Limit: r.Limit.String(),
	}
}

func maxWait(r *sim.Result) (longest time.Duration) {
	for _, c := range r.Circuits {
		longest = max(longest, c.Wait.Max)
	}
	return longest
}

func (p budgetPlan) top() *sim.Result { return p.Points[len(p.Points)-1] }

// settings are those of the chosen run, or else of the last, without its budget.
func (p budgetPlan) settings() report.Table {
	t := p.in.settingsTable(cmp.Or(p.Chosen, p.top()))
	t.Rows = t.Rows[1:]
	return t
}

// machine is the memory that the chosen budget needs, with the safety margin and any use beyond the budget.
func (p budgetPlan) machine() int64 {
	return scenario.MachineFor(p.in.config, p.Chosen.Budget+p.Chosen.Overrun, p.Unit)
}

// figures are those of the chosen budget.
func (p budgetPlan) figures() []report.Figure {
	r := p.Chosen
	figures := []report.Figure{
		{Label: "Budget", Value: size.Format(r.Budget)},
		{Label: "Machine", Value: size.Format(p.machine()), Note: "with the safety margin, and nothing else on it"},
		{Label: "Time per proof", Value: duration(r.PerProof())},
		{Label: "Mean latency", Value: duration(r.Latency.Mean()), Note: "99% within " + duration(r.P99)},
	}
	if p.Less != nil {
		figures = append(figures, report.Figure{Label: "A fifth less", Value: size.Format(p.Less.Budget), Note: p.costOfLess()})
	}
	return figures
}

// costOfLess says what a fifth less memory would do, by the measure that chose the budget.
func (p budgetPlan) costOfLess() string {
	less, chosen := p.Less, p.Chosen
	change := func(to, from time.Duration) string {
		return fmt.Sprintf("%s, %+.0f%%", duration(to), 100*(float64(to)/float64(max(from, 1))-1))
	}
	if less.Rejected > 0 {
		return "rejects " + plural(less.Rejected, "job")
	}
	cost := "a proof takes " + change(less.PerProof(), chosen.PerProof())
	if p.target == 0 && p.Promptest != nil {
		cost = "a job takes " + change(less.Latency.Mean(), chosen.Latency.Mean()) + "; 99% within " + change(less.P99, chosen.P99)
	}
	if less.Missed > 0 {
		return "misses " + plural(less.Missed, "deadline") + "; " + cost
	}
	return cost
}

// table has a row for each point.
func (p budgetPlan) table() report.Table {
	t := timeTable{Table: report.Table{Head: []string{
		"Budget", "Per proof", "Mean latency", "99%", "Max wait", "Missed", "Rejected", "GPU busy", "Loads", "Evictions", "Limited by",
	}}}
	for _, r := range p.Points {
		t.row(size.Format(r.Budget))
		t.addTimes(r.Completed > 0, r.PerProof(), r.Latency.Mean(), r.P99, maxWait(r))
		t.add(strconv.Itoa(r.Missed), strconv.Itoa(r.Rejected), percent(r.GPUBusy), strconv.Itoa(r.SRSLoads+r.PCELoads), strconv.Itoa(r.Evictions), r.Limit.String())
	}
	return t.table()
}

func (p budgetPlan) print(w io.Writer) error {
	var out sheet
	out.line("Simulated %s", p.in.describe())
	out.pairs(p.settings().Rows)
	t := p.table()
	t.Head = append(t.Head, "")
	if p.Chosen != nil {
		i := slices.Index(p.Points, p.Chosen)
		t.Rows[i] = append(t.Rows[i], "<-")
	}
	out.table(t)
	if p.Chosen != nil {
		out.paragraph("At " + size.Format(p.Chosen.Budget) + ":")
		out.figures(p.figures())
		out.table(simulation{in: p.in, Result: p.Chosen}.circuitTable())
	}
	out.paragraph(p.verdict())
	if p.config != "" {
		out.paragraph(strings.TrimSuffix(p.config, "\n"))
	}
	return out.writeTo(w)
}

func (p budgetPlan) page() report.Plan {
	table := p.table()
	page := report.Plan{
		Summary: report.Summary{Subject: p.in.subject, Verdict: p.verdict(), Warnings: p.in.warnings},
		Target:  p.target, Config: p.config, Head: table.Head,
	}
	if r := p.Chosen; r != nil {
		page.Chosen = r.Budget
		page.Figures = p.figures()
		page.Circuits = simulation{in: p.in, Result: r}.circuitTable()
		page.Circuits.Title = "Latency and deadlines at " + size.Format(r.Budget)
	}
	page.Settings = p.settings()
	for i, r := range p.Points {
		page.Points = append(page.Points, report.Point{
			Budget: r.Budget, PerProof: r.PerProof(), Latency: r.Latency.Mean(), P99: r.P99, Rejected: r.Rejected, Missed: r.Missed, Cells: table.Rows[i],
		})
	}
	return page
}

// shortfall says why no budget was chosen.
func (p budgetPlan) shortfall() string {
	switch top := p.top(); {
	case p.Fastest != nil:
	case top.Rejected > 0:
		return "no budget up to " + size.Format(top.Budget) + " runs every job"
	case top.Missed > 0 && p.Capped:
		return "no budget up to " + size.Format(top.Budget) + " meets every deadline"
	case top.Missed > 0:
		return "no budget meets every deadline"
	default:
		return "no budget can be chosen: every job in the trace failed or was cancelled"
	}
	if p.Capped {
		return "no budget up to " + size.Format(p.top().Budget) + " meets the target of " + duration(p.target) + " a proof"
	}
	return "no budget meets the target of " + duration(p.target) + " a proof"
}

func (p budgetPlan) verdict() string {
	sentences := p.in.doubts()
	if p.Chosen != nil {
		return strings.Join(slices.Concat(sentences, []string{p.choice()}, simulation{in: p.in, Result: p.Chosen}.overrun()), " ")
	}
	top := simulation{in: p.in, Result: p.top(), diagnosis: p.Top}
	sentences = append(append(sentences, "N"+p.shortfall()[1:]+"."), top.misses()...)
	if r := p.Fastest; r != nil {
		sentences = append(sentences, fmt.Sprintf("The fastest is %s at %s.", duration(r.PerProof()), size.Format(r.Budget)))
	}
	if p.Fastest != nil || top.Missed > top.Rejected {
		sentences = append(sentences, top.advice())
	}
	return strings.Join(append(sentences, top.refusals()...), " ")
}

// choice says why the chosen budget is the one.
func (p budgetPlan) choice() string {
	r := p.Chosen
	budget, perProof, latency := size.Format(r.Budget), duration(r.PerProof()), duration(r.Latency.Mean())
	switch {
	case p.target > 0 && p.Promptest != nil:
		return fmt.Sprintf("%s is the smallest budget that meets the target of %s: a proof takes %s. A job takes %s on average, against %s in %s.",
			budget, duration(p.target), perProof, latency, duration(p.Promptest.Latency.Mean()), size.Format(p.Promptest.Budget))
	case p.target > 0:
		return fmt.Sprintf("%s is the smallest budget that meets the target of %s: a proof takes %s.", budget, duration(p.target), perProof)
	case p.Capped:
		return fmt.Sprintf("Up to %s the budget to take is %s, at %s a proof and %s a job. A larger --budget would be faster.",
			size.Format(p.top().Budget), budget, perProof, latency)
	case p.Promptest != nil:
		return fmt.Sprintf("Past %s more memory buys nothing: a job takes %s on average and 99%% take %s or less, within %s of the best at that speed, and no deadline is missed.",
			budget, latency, duration(r.P99), percent(plan.LatencyTolerance))
	}
	return fmt.Sprintf("Past %s more memory buys nothing: a proof takes %s, within %s of the fastest.", budget, perProof, percent(plan.Tolerance))
}

// configToPaste is the TOML that gives the chosen run, under comments on what no config can say.
func (p budgetPlan) configToPaste(flags scenario.Flags) (string, error) {
	if p.Chosen == nil {
		return "", nil
	}
	var out sheet
	out.line("# For a machine of at least %s.", size.Format(p.machine()))
	builtins := admit.DefaultConfig().Circuits
	filecoin := slices.ContainsFunc(p.in.Circuits, func(c sim.Circuit) bool { _, ok := builtins[c.ID]; return ok })
	if w := builtins["winning-32g"]; filecoin && p.Chosen.Reserve == 0 && p.in.Reserve == engine.AutoReserve {
		out.line("# Add %s if the daemon also serves WinningPoSt.", size.Format(w.SRSSize+w.PCESize+w.WorkingSet))
	}
	if flags.Warm {
		out.line("# The times are those of a daemon that has warmed up, as with --warm.")
	}
	if flags.Extract {
		out.line("# The times include making the PCEs, as with --extract.")
	}
	config, err := scenario.ConfigFor(p.in.Scenario, p.in.trace, p.in.config, p.Chosen.Budget)
	return out.String() + config, err
}
