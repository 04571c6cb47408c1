// Package sim replays a workload through the real scheduler and ledger in virtual time.
//
// It holds no rule of admission. It plays the machine and the daemon around them: it submits
// jobs, takes their grants, lets loads, syntheses and GPUs take time, and releases.
//
// [Run] simulates a [Scenario] once. The same scenario always gives the same result. Package scenario
// builds one from a trace, a config and flags, and package plan runs it at many budgets.
// docs/simulator.md has the model.
package sim

import (
	"math"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/trace"
)

// Unlimited is a budget that never holds anything back.
const Unlimited = 1 << 61

// MaxSize limits each of a circuit's sizes, so that all that a partition needs fits in Unlimited.
const MaxSize = Unlimited / 8

// TrustedSlots is the most for which the default contention agrees with published times.
const TrustedSlots = 20

// A Scenario is a machine and a workload, with nothing left to decide. Run does not change it.
type Scenario struct {
	Budget, Reserve    int64 // Reserve may be engine.AutoReserve
	Slots, GPUs        int
	Loads, MaxJobs     int // files that may load at once, and jobs that may queue
	GPUMemory          int64
	GPUQueueDepth      int
	GPUWorkers         int
	Mode               engine.Mode
	Adaptive           bool
	MinIdle, MaxBypass time.Duration
	PreemptAfter       time.Duration
	UnloadAfter        time.Duration
	Contention         float64 // as engine.Contention, for this machine

	Circuits []Circuit // those with jobs come first, in order of first use
	Jobs     []Job     // in order of arrival
	Restarts []time.Duration
	Resizes  []trace.Resize
	Spikes   []Spike

	From     Origins
	Warnings []string
}

// A Spike is memory that the daemon takes for a while, and charges to no one.
type Spike struct {
	At, Lasts time.Duration
	Bytes     int64
}

// An Origin says where a setting came from.
type Origin string

// The origins.
const (
	Flag     Origin = "flag"
	Config   Origin = "config"
	Host     Origin = "auto, on this machine"
	Recorded Origin = "trace"
	Default  Origin = "default"
	Scaled   Origin = "scaled from its working set"
)

// Origins are those of a scenario's settings.
type Origins struct{ Budget, Slots, GPUs, Mode, Adaptive, Contention Origin }

// A Circuit is a kind of proof and how long its steps take.
type Circuit struct {
	engine.Spec
	engine.Files
	Partitions int
	Warm       bool          // its SRS and PCE start loaded, as far as there is room
	Deadline   time.Duration // for a job's latency; 0 for none

	// Auto says that the daemon is not told Spec.WorkingSet, and measures it. With Files.MeasuredSRS, nor is it told SRSBytes.
	Auto bool
	// Uses is what a partition really takes.
	Uses int64
	// Measured says that Uses was measured, so a job's own working set is as far short.
	Measured bool
	// Known is what the daemon knows of that when it starts.
	Known    adapt.Memory
	KnownKey adapt.Key

	Typical    Work // of a partition that was not measured
	TimesFrom  Origin
	Speedup    float64 // of synthesis, by the PCE
	Growth     float64 // the share of a synthesis over which child processes grow to their peak
	Extraction time.Duration
	// Measured loads in their order, as if each had had the disk to itself.
	SRSLoads, PCELoads []time.Duration
}

// Settle has the daemon start as one that has measured c.
func (c *Circuit) Settle() {
	c.Known = adapt.Memory{WorkingSet: c.WorkingSet, Measured: c.Uses, Settled: true}
	if !c.Auto {
		return
	}
	c.Known.Auto = true
	c.Known.KeyBytes = c.KeyFileBytes
	c.Known.AtOnce = math.MaxInt32
	for i := range c.Known.Readings {
		c.Known.Readings[i] = max(c.WorkingSet, c.Uses)
	}
	c.KnownKey = adapt.Key{FileBytes: c.KeyFileBytes, Bytes: c.SRSBytes, Peak: c.SRSBytes + c.Scratch[engine.SRS]}
}

// Work is how long one partition takes.
type Work struct {
	Synthesis time.Duration // alone, and with the PCE
	Proving   time.Duration // on its GPU
	Tail      time.Duration // from then until it is released
	Uses      int64         // as Circuit.Uses, when it was recorded; 0 if it was not
	Peak      int64         // of the child processes that do the work, in place of Uses; 0 if there are none
	Shape
}

// A Shape says how a daemon marks the phases.
type Shape struct {
	KeepsSlot bool // it holds its slot until proving starts
	NoGPU     bool // proving is a plain delay
	Frees     Moment
}

// A Moment is when a partition frees the early part of its working set.
type Moment uint8

// The moments.
const (
	AtTurnStart Moment = iota
	AtTurnEnd
	AtSynthesisEnd
	AtRelease
)

// A Job is one proof.
type Job struct {
	ID         string
	Circuit    int // index in Scenario.Circuits
	At         time.Duration
	Partitions int
	WorkingSet int64 // 0 for the circuit's own
	Priority   ledger.Priority
	Work       []Work // of its first partitions; the others are typical
	// Abandoned says that it failed or was cancelled when recorded. Partitions is then how many it ran.
	Abandoned   bool
	Preemptible bool
	Tenant      string
	Deadline    time.Duration // an instant, as At is; 0 for none. Unlike its circuit's, it can refuse the job.
}

// Untrusted reports whether so many slots are outside the range in which the model was checked.
func (s *Scenario) Untrusted(slots int) bool {
	return slots > TrustedSlots && s.From.Contention == Default
}

// Partitions counts the partitions of all jobs.
func (s *Scenario) Partitions() (n int) {
	for i := range s.Jobs {
		n += s.Jobs[i].Partitions
	}
	return n
}

// A Result is what one run measured.
type Result struct {
	Budget, Peak int64
	Reserve      int64         // the largest, since it grows as critical circuits are measured
	RealPeak     int64         // with what partitions really use in place of their charges
	Overrun      int64         // the most by which that passed the budget
	Missed       int           // deadlines
	Latency      Durations     // of all completed jobs
	Median, P99  time.Duration // of that
	// Every job is one of these three.
	Completed, Rejected, Abandoned int
	TooLarge                       int           // among Rejected, those that can never fit
	TooLate                        int           // and those that would have missed their own deadlines
	Partitions                     int           // that ran
	Makespan                       time.Duration // from the first arrival to the last end
	GPUBusy                        float64       // from 0 to 1
	SRSLoads, PCELoads             int
	Reloads                        int // the loads that followed an eviction
	Extractions, Evictions         int
	Preempted                      Durations       // how long each run that was stopped had lasted
	Circuits                       []CircuitResult // as in Scenario.Circuits
	Limit                          Limit           // what the GPUs mostly waited for; see plan.Diagnose
}

// PerProof is the makespan over the completed jobs, or zero if there are none.
func (r *Result) PerProof() time.Duration {
	if r.Completed == 0 {
		return 0
	}
	return r.Makespan / time.Duration(r.Completed)
}

// A CircuitResult is what happened to one circuit's jobs.
type CircuitResult struct {
	Jobs, Rejected int
	Missed         int           // those that were late, or had a deadline and were rejected
	Late           int           // among those, the ones that ran
	OwnDeadlines   bool          // some of them had deadlines of their own, and not the circuit's
	Refusal        error         // why the first rejected job was
	Fit            engine.Fit    // at the start
	LastFit        engine.Fit    // at the end, with what had been measured by then
	Partitions     int           // that ran
	WithPCE        int           // among those
	MostAtOnce     int           // partitions that held memory at one time
	Wait           Durations     // from arrival until the first partition is admitted
	Latency        Durations     // from arrival until the job is complete
	Median, P99    time.Duration // of that
	Preempted      Durations     // as in Result
}

// UsesPCE reports whether most of the circuit's partitions ran with the PCE.
func (c *CircuitResult) UsesPCE() bool { return 2*c.WithPCE > c.Partitions }

// percentiles returns the median and the 99th percentile, by nearest rank. It sorts the series.
func percentiles(series []time.Duration) (median, p99 time.Duration) {
	n := len(series)
	if n == 0 {
		return 0, 0
	}
	slices.Sort(series)
	return series[(n+1)/2-1], series[(99*n+99)/100-1]
}

// Durations sums up a series.
type Durations struct {
	Max   time.Duration
	count int
	sum   float64 // a million long waits would overflow a Duration
}

// Add appends t to the series.
func (d *Durations) Add(t time.Duration) {
	d.Max = max(d.Max, t)
	d.count++
	d.sum += float64(t)
}

// Count is the length of the series.
func (d Durations) Count() int { return d.count }

// Sum stops just past the horizon.
func (d Durations) Sum() time.Duration { return Clamp(d.sum) }

// Mean is zero for an empty series.
func (d Durations) Mean() time.Duration { return time.Duration(d.sum / float64(max(d.count, 1))) }
