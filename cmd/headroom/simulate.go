package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/plan"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/scenario"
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
  headroom simulate --workload porep-32g:8/h,wpost-32g:6/h --for 24h --deadline porep-32g=10m
  headroom simulate cuzk.log --budget 256GiB --gpus 2 --html run.html`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in, err := flags.load(cmd, args)
			if err != nil {
				return err
			}
			meter := newSimProgress(cmd.ErrOrStderr(), "jobs")
			s := simulation{in: in}
			watch := sim.Watch{Progress: meter.show, Notable: &s.notable}
			if flags.html != "" {
				watch.Page = new(report.Run)
			}
			s.Result, err = sim.Run(in.Scenario, watch)
			if err == nil {
				s.diagnosis, err = plan.Diagnose(in.Scenario, s.Result)
			}
			meter.erase()
			if err != nil {
				return err
			}
			if page := watch.Page; page != nil {
				page.Summary = report.Summary{Subject: in.subject, Verdict: s.verdict(), Figures: s.figures(), Warnings: append(in.warnings, s.refusals()...)}
				page.Tables = append(s.jobTables(math.MaxInt), s.circuitTable(), in.settingsTable(s.Result))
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
	flags.register(cmd, "the budget's `SIZE`; no margin is taken off (default "+size.Exact(scenario.DefaultBudget)+")")
	return cmd
}

// A simulation is one run and its input.
type simulation struct {
	in simInput
	*sim.Result
	diagnosis plan.Diagnosis
	notable   sim.Notable
}

type simulationJSON struct {
	Jobs        int         `json:"jobs"`
	Completed   int         `json:"completed"`
	Rejected    int         `json:"rejected"`
	TooLate     int         `json:"too_late,omitempty"` // among the rejected
	Abandoned   int         `json:"abandoned"`
	Partitions  int         `json:"partitions"`
	Makespan    float64     `json:"makespan_s"`
	Recorded    float64     `json:"recorded_s,omitempty"`
	PerProof    float64     `json:"s_per_proof"`
	Budget      int64       `json:"budget_bytes"`
	Reserve     int64       `json:"reserve_bytes"`
	Peak        int64       `json:"peak_bytes"`
	RealPeak    int64       `json:"real_peak_bytes"`
	Overrun     int64       `json:"overrun_bytes"`
	Adaptive    bool        `json:"adaptive"`
	Missed      int         `json:"missed"`
	Disagrees   bool        `json:"disagrees_with_recording,omitempty"`
	Slots       int         `json:"slots"`
	GPUs        int         `json:"gpus"`
	Mode        engine.Mode `json:"pce"`
	Contention  float64     `json:"contention"`
	GPUBusy     float64     `json:"gpu_busy"`
	SRSLoads    int         `json:"srs_loads"`
	PCELoads    int         `json:"pce_loads"`
	Extractions int         `json:"extractions"`
	Evictions   int         `json:"evictions"`
	preemptionsJSON
	RecordedPreemptions int                    `json:"recorded_preemptions,omitempty"`
	RecordedLost        float64                `json:"recorded_lost_s,omitempty"`
	Limit               string                 `json:"limit"`
	Verdict             string                 `json:"verdict"`
	Circuits            map[string]circuitJSON `json:"circuits"`
	LateJobs            []jobJSON              `json:"late_jobs"`
	LongestWaits        []jobJSON              `json:"longest_waits"`
}

type circuitJSON struct {
	Jobs        int     `json:"jobs"`
	Rejected    int     `json:"rejected"`
	Refusal     string  `json:"refusal,omitempty"`
	UsesPCE     bool    `json:"uses_pce"` // most of its partitions did
	Partitions  int     `json:"partitions"`
	WithPCE     int     `json:"partitions_with_pce"`
	MostAtOnce  int     `json:"most_at_once"`
	RoomFor     int64   `json:"room_for"`
	MeanWait    float64 `json:"mean_wait_s"`
	MaxWait     float64 `json:"max_wait_s"`
	MeanLatency float64 `json:"mean_latency_s"`
	MaxLatency  float64 `json:"max_latency_s"`
	Median      float64 `json:"p50_latency_s"`
	P99         float64 `json:"p99_latency_s"`
	Deadline    float64 `json:"deadline_s,omitempty"`
	Missed      int     `json:"missed"`
	preemptionsJSON
}

type preemptionsJSON struct {
	Preemptions int     `json:"preemptions"`
	Lost        float64 `json:"lost_s"`
}

func preemptionsOf(d sim.Durations) preemptionsJSON {
	return preemptionsJSON{d.Count(), seconds(d.Sum())}
}

func (s simulation) json() simulationJSON {
	stops, lost := s.in.trace.Preemptions()
	return simulationJSON{
		Jobs: len(s.in.Jobs), Completed: s.Completed, Rejected: s.Rejected, TooLate: s.TooLate, Abandoned: s.Abandoned, Partitions: s.Partitions,
		Makespan: seconds(s.Makespan), Recorded: seconds(s.in.trace.Duration), PerProof: seconds(s.PerProof()),
		Budget: s.Budget, Reserve: s.Reserve, Peak: s.Peak, RealPeak: s.RealPeak, Overrun: s.Overrun,
		Adaptive: s.in.Adaptive, Missed: s.Missed, Disagrees: s.in.disagreement != "",
		Slots: s.in.Slots, GPUs: s.in.GPUs, Mode: s.in.Mode, Contention: s.in.Contention, GPUBusy: fraction(s.GPUBusy),
		SRSLoads: s.SRSLoads, PCELoads: s.PCELoads, Extractions: s.Extractions, Evictions: s.Evictions,
		preemptionsJSON: preemptionsOf(s.Preempted), RecordedPreemptions: stops, RecordedLost: seconds(lost),
		Limit: s.diagnosis.Limit.String(), Verdict: s.verdict(), Circuits: s.in.circuitsJSON(s.Result),
		LateJobs: s.jobsJSON(s.notable.Late), LongestWaits: s.jobsJSON(s.notable.Waiting),
	}
}

func (in simInput) circuitsJSON(r *sim.Result) map[string]circuitJSON {
	out := map[string]circuitJSON{}
	for i, c := range r.Circuits {
		if c.Jobs == 0 {
			continue
		}
		circuit := circuitJSON{
			Jobs: c.Jobs, Rejected: c.Rejected, UsesPCE: c.UsesPCE(),
			Partitions: c.Partitions, WithPCE: c.WithPCE, MostAtOnce: c.MostAtOnce, RoomFor: roomFor(c.LastFit),
			MeanWait: seconds(c.Wait.Mean()), MaxWait: seconds(c.Wait.Max),
			MeanLatency: seconds(c.Latency.Mean()), MaxLatency: seconds(c.Latency.Max),
			Median: seconds(c.Median), P99: seconds(c.P99), Deadline: seconds(in.Circuits[i].Deadline), Missed: c.Missed,
			preemptionsJSON: preemptionsOf(c.Preempted),
		}
		if c.Refusal != nil {
			circuit.Refusal = c.Refusal.Error()
		}
		out[in.Circuits[i].ID] = circuit
	}
	return out
}

func (s simulation) print(w io.Writer) error {
	var out sheet
	out.line("Simulated %s", s.in.describe())
	out.pairs(s.in.settingsTable(s.Result).Rows)
	out.figures(s.figures())
	out.table(s.circuitTable())
	const jobsInText = 5
	for _, t := range s.jobTables(jobsInText) {
		out.paragraph(t.Title + ":")
		out.table(t)
	}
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
		loads.Note += fmt.Sprintf("; %d in the trace", scenario.RecordedLoads(t))
		evictions.Note = fmt.Sprintf("%d in the trace", len(t.Evictions))
	}
	completed := report.Figure{Label: "Completed", Value: fmt.Sprintf("%d of %d", s.Completed, len(s.in.Jobs)), Note: plural(s.Partitions, "partition")}
	if s.Rejected > 0 {
		completed.Note += fmt.Sprintf("; %d rejected", s.Rejected)
	}
	if s.Abandoned > 0 {
		completed.Note += fmt.Sprintf("; %d failed or cancelled in the trace", s.Abandoned)
	}
	peak := report.Figure{Label: "Peak memory", Value: size.Format(s.Peak), Note: "of " + size.Format(s.Budget)}
	if len(s.in.Resizes) > 0 {
		peak.Note = "of a budget that starts at " + size.Format(s.Budget)
	}
	if s.RealPeak > s.Peak {
		peak.Note += "; " + size.Format(s.RealPeak) + " really used"
	}
	figures := []report.Figure{perProof, total, completed, peak}
	if s.GPUBusy > 0 {
		figures = append(figures, report.Figure{Label: "GPU busy", Value: percent(s.GPUBusy)})
	}
	figures = append(figures, loads, evictions)
	return append(figures, s.preemptionFigures()...)
}

// preemptionFigures has none unless the replay or its recording stopped a run.
func (s simulation) preemptionFigures() []report.Figure {
	recorded, recordedLost := s.in.trace.Preemptions()
	if s.Preempted.Count()+recorded == 0 {
		return nil
	}
	count := report.Figure{Label: "Preemptions", Value: strconv.Itoa(s.Preempted.Count())}
	lost := report.Figure{Label: "Time lost", Value: duration(s.Preempted.Sum())}
	if s.in.trace.Duration > 0 {
		count.Note, lost.Note = fmt.Sprintf("%d in the trace", recorded), duration(recordedLost)+" in the trace"
	}
	return []report.Figure{count, lost}
}

func (s simulation) circuitTable() report.Table {
	t := timeTable{Table: report.Table{
		Title: "Circuits", Head: []string{"Circuit", "Jobs", "With PCE", "Room for", "Most at once", "Mean wait", "Max wait", "Median latency", "99%", "Max", "Deadline", "Missed"},
	}}
	for i, c := range s.Circuits {
		if c.Jobs == 0 {
			continue
		}
		deadline := s.in.Circuits[i].Deadline
		t.row(text.Show(s.in.Circuits[i].ID), strconv.Itoa(c.Jobs), howMany(c.WithPCE, c.Partitions))
		t.add(plural(int(roomFor(c.LastFit)), "partition"), strconv.Itoa(c.MostAtOnce))
		t.addTimes(c.Wait.Count() > 0, c.Wait.Mean(), c.Wait.Max)
		t.addTimes(c.Latency.Count() > 0, c.Median, c.P99, c.Latency.Max)
		t.addTimes(deadline > 0, deadline)
		t.add(strconv.Itoa(c.Missed))
	}
	return t.table()
}

// roomFor is how many partitions fit if their circuit has the budget to itself.
func roomFor(f engine.Fit) int64 {
	if f.UsesPCE {
		return f.With
	}
	return f.Without
}

func (s simulation) refusals() (lines []string) {
	for i, c := range s.Circuits {
		switch id := text.Show(s.in.Circuits[i].ID); {
		case c.Rejected == 1:
			lines = append(lines, fmt.Sprintf("Rejected 1 job of %s: %v.", id, c.Refusal))
		case c.Rejected > 1:
			lines = append(lines, fmt.Sprintf("Rejected %d jobs of %s. The first: %v.", c.Rejected, id, c.Refusal))
		}
	}
	return lines
}

// misses names the circuits whose jobs were late.
func (s simulation) misses() (lines []string) {
	for i, c := range s.Circuits {
		switch circuit := s.in.Circuits[i]; {
		case c.Late == 0: // The refusals speak for any others.
		case c.OwnDeadlines:
			lines = append(lines, fmt.Sprintf("%d of %s of %s missed their deadlines.", c.Missed, plural(c.Jobs, "job"), text.Show(circuit.ID)))
		default:
			lines = append(lines, fmt.Sprintf("%d of %s of %s missed the deadline of %s; the slowest took %s.",
				c.Missed, plural(c.Jobs, "job"), text.Show(circuit.ID), duration(circuit.Deadline), duration(c.Latency.Max)))
		}
	}
	return lines
}

// doubts says why the result should not be taken at its word.
func (in simInput) doubts() (lines []string) {
	if in.disagreement != "" {
		lines = append(lines, in.disagreement)
	}
	if in.Untrusted(in.Slots) {
		lines = append(lines, fmt.Sprintf("%d slots are %s.", in.Slots, outOfRange))
	}
	return lines
}

var outOfRange = fmt.Sprintf("outside the model's range: it was checked up to %d, and with 30 a real machine ran out of cores and got slower", sim.TrustedSlots)

// overrun says by how much real use passes the budget, if it does.
func (s simulation) overrun() []string {
	if s.Overrun == 0 {
		return nil
	}
	remedy := "That lasts until adaptive has measured it; state working_set to prevent it."
	if !s.in.Adaptive {
		remedy = "Turn adaptive on, or raise working_set."
	}
	return []string{fmt.Sprintf("Real use would pass the budget by %s, as partitions use more than they are charged. %s", size.Format(s.Overrun), remedy)}
}

// verdict says what went wrong, what limits the run and what to change.
func (s simulation) verdict() string {
	sentences := slices.Concat(s.in.doubts(), s.misses(), s.overrun())
	if s.in.disagreement == "" || s.diagnosis.Limit != sim.Arrivals {
		sentences = append(sentences, s.advice())
	}
	return strings.Join(sentences, " ")
}

func (s simulation) advice() string {
	d := s.diagnosis
	gain := func(with string) string {
		if d.Untrusted {
			return ". Twice the slots would be " + outOfRange + "; measure it on yours."
		}
		if d.Lifted == 0 {
			return "."
		}
		return fmt.Sprintf("; with %s a proof would take %s.", with, duration(d.Lifted))
	}
	switch {
	case s.TooLarge > 0 && d.Limit == sim.GPU:
		return "The GPU's memory limits this run: " + plural(s.TooLarge, "job") + " can never fit."
	case s.TooLarge == len(s.in.Jobs):
		return "Memory limits this run: no job fits, so raise the budget."
	case s.TooLarge > 0:
		return fmt.Sprintf("Memory limits this run: %d of %d jobs can never fit, so raise the budget.", s.TooLarge, len(s.in.Jobs))
	case d.Latency > 0:
		return fmt.Sprintf("The machine keeps up, but jobs wait for memory: they take %s on average, and would take %s with ample (headroom plan says how much).",
			duration(s.Latency.Mean()), duration(d.Latency))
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
	case s.Missed+s.Rejected > 0:
		return "The workload sets the pace, but too many jobs arrive at once."
	}
	return "The workload limits this run: the machine keeps up with the jobs as they arrive, and could take more."
}
