package main

import (
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

func newSimulateCommand() *cobra.Command {
	var flags simFlags
	cmd := &cobra.Command{
		Use:   "simulate [TRACE]",
		Short: "Replay a workload through the admission code in virtual time",
		Long: `Replay a workload through the admission code in virtual time.

TRACE is a Headroom trace, a file of job lines or a cuzk daemon log, plain or in
gzip; "-" is standard input. Each setting comes from its flag, or else from
--config, or else from the trace, or else is the daemon's default.`,
		Example: `  headroom simulate --workload porep-32g:20,snap-32g:5 --budget 128GiB
  headroom simulate cuzk.log --budget 256GiB --gpus 2 --html run.html`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in, err := flags.load(cmd, args)
			if err != nil {
				return err
			}
			meter := newSimProgress(cmd.ErrOrStderr(), "jobs")
			watch := sim.Watch{Progress: meter.show}
			if flags.html != "" {
				watch.Page = new(report.Run)
			}
			s := simulation{in: in}
			if s.Result, err = sim.Run(in.Scenario, watch); err == nil {
				s.diagnosis, err = sim.Diagnose(in.Scenario, s.Result)
			}
			meter.erase()
			if err != nil {
				return err
			}
			if page := watch.Page; page != nil {
				page.Summary = report.Summary{Subject: in.subject, Verdict: s.verdict(), Figures: s.figures(), Warnings: append(in.warnings, s.refusals()...)}
				page.Tables = []report.Table{s.circuitTable(), in.settingsTable(s.Result)}
				if err := writePage(flags.html, func(w io.Writer) error { return report.WriteRun(w, *page) }); err != nil {
					return err
				}
			}
			if flags.asJSON {
				return printJSON(cmd.OutOrStdout(), s.json())
			}
			return s.print(cmd.OutOrStdout())
		},
	}
	flags.register(cmd, "the budget's `SIZE`; no margin is taken off (default "+size.Exact(sim.DefaultBudget)+")")
	return cmd
}

// A simulation is one run and its input.
type simulation struct {
	in simInput
	*sim.Result
	diagnosis sim.Diagnosis
}

type simulationJSON struct {
	Jobs        int                    `json:"jobs"`
	Completed   int                    `json:"completed"`
	Rejected    int                    `json:"rejected"`
	Abandoned   int                    `json:"abandoned"`
	Partitions  int                    `json:"partitions"`
	Makespan    float64                `json:"makespan_s"`
	Recorded    float64                `json:"recorded_s,omitempty"`
	PerProof    float64                `json:"s_per_proof"`
	Budget      int64                  `json:"budget_bytes"`
	Reserve     int64                  `json:"reserve_bytes"`
	Peak        int64                  `json:"peak_bytes"`
	Slots       int                    `json:"slots"`
	GPUs        int                    `json:"gpus"`
	Mode        engine.Mode            `json:"pce"`
	Contention  float64                `json:"contention"`
	GPUBusy     float64                `json:"gpu_busy"`
	SRSLoads    int                    `json:"srs_loads"`
	PCELoads    int                    `json:"pce_loads"`
	Extractions int                    `json:"extractions"`
	Evictions   int                    `json:"evictions"`
	Limit       string                 `json:"limit"`
	Verdict     string                 `json:"verdict"`
	Circuits    map[string]circuitJSON `json:"circuits"`
}

type circuitJSON struct {
	Jobs        int     `json:"jobs"`
	Rejected    int     `json:"rejected"`
	Refusal     string  `json:"refusal,omitempty"`
	UsesPCE     bool    `json:"uses_pce"`
	MeanWait    float64 `json:"mean_wait_s"`
	MaxWait     float64 `json:"max_wait_s"`
	MeanLatency float64 `json:"mean_latency_s"`
	MaxLatency  float64 `json:"max_latency_s"`
}

func (s simulation) json() simulationJSON {
	out := simulationJSON{
		Jobs: len(s.in.Jobs), Completed: s.Completed, Rejected: s.Rejected, Abandoned: s.Abandoned, Partitions: s.Partitions,
		Makespan: seconds(s.Makespan), Recorded: seconds(s.in.trace.Duration), PerProof: seconds(s.PerProof()),
		Budget: s.Budget, Reserve: s.Reserve, Peak: s.Peak,
		Slots: s.in.Slots, GPUs: s.in.GPUs, Mode: s.in.Mode, Contention: s.in.Contention, GPUBusy: fraction(s.GPUBusy),
		SRSLoads: s.SRSLoads, PCELoads: s.PCELoads, Extractions: s.Extractions, Evictions: s.Evictions,
		Limit: s.diagnosis.Limit.String(), Verdict: s.verdict(), Circuits: map[string]circuitJSON{},
	}
	for i, c := range s.Circuits {
		if c.Jobs == 0 {
			continue
		}
		circuit := circuitJSON{
			Jobs: c.Jobs, Rejected: c.Rejected, UsesPCE: c.Fit.UsesPCE,
			MeanWait: seconds(c.Wait.Mean()), MaxWait: seconds(c.Wait.Max),
			MeanLatency: seconds(c.Latency.Mean()), MaxLatency: seconds(c.Latency.Max),
		}
		if c.Refusal != nil {
			circuit.Refusal = c.Refusal.Error()
		}
		out.Circuits[s.in.Circuits[i].ID] = circuit
	}
	return out
}

func (s simulation) print(w io.Writer) error {
	var out sheet
	out.line("Simulated %s", s.in.describe())
	out.pairs(s.in.settingsTable(s.Result).Rows)
	var rows [][]string
	for _, f := range s.figures() {
		rows = append(rows, []string{f.Label, f.Value, f.Note})
	}
	out.pairs(rows)
	out.table(s.circuitTable())
	out.paragraph(append(s.refusals(), s.verdict())...)
	return out.writeTo(w)
}

func (s simulation) figures() []report.Figure {
	perProof := report.Figure{Label: "Time per proof", Value: "none"}
	if t := s.PerProof(); t > 0 {
		perProof.Value, perProof.Note = duration(t), fmt.Sprintf("%.1f proofs an hour", 3600/t.Seconds())
	}
	total := report.Figure{Label: "Total time", Value: duration(s.Makespan)}
	loads := report.Figure{Label: "Loads", Value: strconv.Itoa(s.SRSLoads + s.PCELoads), Note: fmt.Sprintf("%d SRS, %d PCE", s.SRSLoads, s.PCELoads)}
	if s.Extractions > 0 {
		loads.Note += ", and " + plural(s.Extractions, "extraction")
	}
	evictions := report.Figure{Label: "Evictions", Value: strconv.Itoa(s.Evictions)}
	if t := s.in.trace; t.Duration > 0 {
		total.Note = duration(t.Duration) + " in the trace"
		loads.Note += fmt.Sprintf("; %d in the trace", recordedLoads(t))
		evictions.Note = fmt.Sprintf("%d in the trace", len(t.Evictions))
	}
	completed := report.Figure{Label: "Completed", Value: fmt.Sprintf("%d of %d", s.Completed, len(s.in.Jobs)), Note: plural(s.Partitions, "partition")}
	if s.Rejected > 0 {
		completed.Note += fmt.Sprintf("; %d rejected", s.Rejected)
	}
	if s.Abandoned > 0 {
		completed.Note += fmt.Sprintf("; %d failed or cancelled in the trace", s.Abandoned)
	}
	return []report.Figure{
		perProof, total, completed,
		{Label: "Peak memory", Value: size.Format(s.Peak), Note: "of " + size.Format(s.Budget)},
		{Label: "GPU busy", Value: percent(s.GPUBusy)},
		loads, evictions,
	}
}

func recordedLoads(t *workload.Trace) (n int) {
	for _, l := range t.Loads {
		if !l.Extraction && l.Err == "" {
			n++
		}
	}
	return n
}

func (s simulation) circuitTable() report.Table {
	t := report.Table{Title: "Circuits", Head: []string{"Circuit", "Jobs", "PCE", "Room for", "Mean wait", "Max wait", "Mean latency", "Max latency"}}
	for i, c := range s.Circuits {
		if c.Jobs == 0 {
			continue
		}
		pce, room := "no", c.Fit.Without
		if c.Fit.UsesPCE {
			pce, room = "yes", c.Fit.With
		}
		row := []string{text.Show(s.in.Circuits[i].ID), strconv.Itoa(c.Jobs), pce, plural(int(room), "partition"), "-", "-", "-", "-"}
		if c.Rejected < c.Jobs {
			copy(row[4:], []string{duration(c.Wait.Mean()), duration(c.Wait.Max), duration(c.Latency.Mean()), duration(c.Latency.Max)})
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}

func (s simulation) refusals() (lines []string) {
	for i, c := range s.Circuits {
		if c.Refusal != nil {
			lines = append(lines, fmt.Sprintf("Rejected %s of %s: %v.", plural(c.Rejected, "job"), text.Show(s.in.Circuits[i].ID), c.Refusal))
		}
	}
	return lines
}

// verdict says what limits the run and what to change.
func (s simulation) verdict() string {
	d := s.diagnosis
	gain := func(with string) string {
		if d.Lifted == 0 {
			return "."
		}
		return fmt.Sprintf("; with %s a proof would take %s.", with, duration(d.Lifted))
	}
	switch {
	case s.Partitions == 0 && s.Rejected > 0:
		return "Memory limits this run: no job fits, so raise the budget."
	case d.Both:
		return "Memory and synthesis slots both limit this run: raise the budget and max_parallel_synthesis" + gain("ample memory and twice the slots")
	case d.Limit == sim.Memory:
		return "Memory limits this run: raise the budget (headroom plan says how far)" + gain("ample memory")
	case d.Limit == sim.Slots:
		return "Synthesis slots limit this run: raise max_parallel_synthesis" + gain("twice as many")
	case d.Limit == sim.Reloading:
		return fmt.Sprintf("Reloading limits this run: evicted files are read again %s, so raise the budget or max_bypass", plural(s.Reloads, "time")) + gain("ample memory")
	case d.Limit == sim.CPU:
		return "The CPU limits this run: more syntheses at once only slow each other down, so add cores, not memory."
	case d.Limit == sim.GPU:
		return "The GPU limits this run: add a GPU, since more memory or slots would buy little."
	}
	return "The workload limits this run: the machine keeps up with the jobs as they arrive, and could take more."
}
