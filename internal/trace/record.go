// Package trace records what a prover was asked to do and how long it took.
//
// A trace is JSON Lines, one record a line, as docs/traces.md describes. A [Writer]
// records one run of a daemon without ever making the daemon wait. Reading is in
// internal/sim/workload, so that a daemon does not link it.
//
// Every instant is a [time.Duration] since the run began.
package trace

import (
	"time"

	"github.com/headroom-go/headroom/budget"
)

// Version is the format that this package writes.
const Version = 1

// A Record is one line. Its Fields method is the only statement of its keys:
// it is run once to encode and once to decode.
type Record interface {
	Type() string
	Fields(c Codec)
}

type recordPointer[R any] interface {
	*R
	Record
}

// A Codec visits a record's fields.
type Codec interface {
	Text(key string, v *string, p Presence)
	Flag(key string, v *bool, p Presence)
	Count(key string, v *int, p Presence)
	Number(key string, v *int64, p Presence)
	Millis(key string, v *time.Duration, p Presence)
	Priority(key string, v *budget.Priority)
	Word(key string, v *string, p Presence, allowed ...string)
}

// Presence says when a key is in its record.
type Presence uint8

// The presences.
const (
	Optional Presence = iota // written unless zero
	Usual                    // always written, but a reader does without
	Required
)

// Origin says whether a trace's times were measured.
type Origin string

// The origins.
const (
	Recorded  Origin = "recorded"
	Synthetic Origin = "synthetic"
)

// Header begins a run and holds the settings in force. The writer adds the version.
type Header struct {
	Origin              Origin // a Writer takes "" for Recorded
	Note                string
	Budget              int64
	Reserve             int64 // the part of Budget kept for critical work
	AutoReserve         bool  // Reserve grows as the critical circuits' sizes become known
	Slots               int
	ConcurrentLoads     int
	PCEMode             string // "auto", "always" or "never"
	MinIdle             time.Duration
	MaxBypass           time.Duration
	PreemptAfter        time.Duration
	UnloadAfter         time.Duration
	MaxQueuedJobs       int // 0 for the default
	Adaptive            bool
	GPUs, GPUQueueDepth int
	GPUMemory           int64
	GPUWorkers          int
}

// Type implements [Record].
func (*Header) Type() string { return "header" }

// Fields implements [Record].
func (h *Header) Fields(c Codec) {
	version := Version
	c.Count("version", &version, Required)
	c.Word("origin", (*string)(&h.Origin), Optional, string(Recorded), string(Synthetic))
	c.Text("note", &h.Note, Optional)
	c.Number("budget_bytes", &h.Budget, Optional)
	c.Number("reserve_bytes", &h.Reserve, Usual)
	c.Flag("auto_reserve", &h.AutoReserve, Optional)
	c.Count("slots", &h.Slots, Optional)
	c.Count("concurrent_loads", &h.ConcurrentLoads, Optional)
	c.Word("pce", &h.PCEMode, Optional, "auto", "always", "never")
	c.Millis("min_idle_ms", &h.MinIdle, Usual)
	c.Millis("max_bypass_ms", &h.MaxBypass, Usual)
	adaptive := Usual // a reader takes silence for the default, which is on
	if h.Origin == Synthetic {
		adaptive = Optional
	}
	c.Flag("adaptive", &h.Adaptive, adaptive)
	c.Millis("preempt_after_ms", &h.PreemptAfter, Optional)
	c.Millis("unload_after_ms", &h.UnloadAfter, Optional)
	c.Count("max_queued_jobs", &h.MaxQueuedJobs, Optional)
	c.Count("gpus", &h.GPUs, Optional)
	c.Number("gpu_memory_bytes", &h.GPUMemory, Optional)
	c.Count("gpu_queue_depth", &h.GPUQueueDepth, Optional)
	c.Count("gpu_workers", &h.GPUWorkers, Optional)
}

// Circuit gives a circuit's sizes. It is written again when they change.
type Circuit struct {
	ID            string
	SRSBytes      int64
	PCEBytes      int64
	WorkingSet    int64
	EarlyRelease  int64
	ExtractionSet int64 // what an extraction holds besides the PCE itself
	Partitions    int
	Priority      budget.Priority
	PCEFile       bool // the PCE's file exists
	KeepLoaded    bool
	Extractor     bool // the daemon can extract the PCE
	Auto          bool // WorkingSet is a measurement, or 1 until there has been one
	GPUMemory     int64
	SRSFileBytes  int64 // the SRS on disk, if SRSBytes is a measurement
	Measured      int64 // what a partition was seen to use, if that is more than WorkingSet
	Settled       bool  // it has been measured, and is not padded
}

// Type implements [Record].
func (*Circuit) Type() string { return "circuit" }

// Fields implements [Record].
func (k *Circuit) Fields(c Codec) {
	c.Text("id", &k.ID, Required)
	c.Number("srs_bytes", &k.SRSBytes, Required)
	c.Number("pce_bytes", &k.PCEBytes, Usual)
	c.Number("working_set_bytes", &k.WorkingSet, Required)
	c.Number("early_release_bytes", &k.EarlyRelease, Usual)
	c.Number("extraction_bytes", &k.ExtractionSet, Usual)
	c.Count("partitions", &k.Partitions, Required)
	c.Priority("priority", &k.Priority)
	c.Flag("pce_file", &k.PCEFile, Usual)
	c.Flag("extractor", &k.Extractor, Usual)
	c.Flag("keep_loaded", &k.KeepLoaded, Optional)
	c.Flag("auto", &k.Auto, Optional)
	c.Number("gpu_memory_bytes", &k.GPUMemory, Optional)
	c.Number("measured_bytes", &k.Measured, Optional)
	c.Flag("settled", &k.Settled, Optional)
	c.Number("srs_file_bytes", &k.SRSFileBytes, Optional)
}

// Job is a job's arrival.
type Job struct {
	Seq         int64 // unique within the run, as IDs repeat; later records name the job by it
	ID          string
	Circuit     string
	At          time.Duration
	Partitions  int // 0 for the circuit's own count
	Priority    budget.Priority
	WorkingSet  int64 // 0 for the circuit's own
	Preemptible bool
	Tenant      string
	Deadline    time.Duration // an instant, as At is; 0 for none
}

// Type implements [Record].
func (*Job) Type() string { return "job" }

// Fields implements [Record].
func (j *Job) Fields(c Codec) {
	c.Text("id", &j.ID, Usual)
	c.Text("circuit", &j.Circuit, Required)
	c.Millis("at_ms", &j.At, Required)
	c.Count("partitions", &j.Partitions, Optional)
	c.Priority("priority", &j.Priority)
	c.Number("seq", &j.Seq, Usual)
	c.Number("working_set_bytes", &j.WorkingSet, Optional)
	c.Flag("preemptible", &j.Preemptible, Optional)
	c.Text("tenant", &j.Tenant, Optional)
	c.Millis("deadline_ms", &j.Deadline, Optional)
}

// Partition is one partition's life, written when its grant is released.
type Partition struct {
	Seq          int64 // the job's
	Index        int
	Admitted     time.Duration // its memory was charged
	Started      time.Duration // its loads were done and the caller had the grant
	Synthesized  time.Duration // 0 if the caller did not say
	ProveStarted time.Duration // 0 if the caller did not say
	Ended        time.Duration
	Busy         time.Duration // how much [Busy] rose from Started to Ended
	WithPCE      bool
	// Its first GPU turn's start and its last one's end, or 0; and the position of the first one's device.
	TurnBegan, TurnEnded time.Duration
	Device               int
	Peak                 int64 // what its child processes were measured to use, or 0
	Err                  string
}

// Type implements [Record].
func (*Partition) Type() string { return "partition" }

// Fields implements [Record].
func (p *Partition) Fields(c Codec) {
	c.Number("seq", &p.Seq, Required)
	c.Count("index", &p.Index, Required)
	c.Millis("admitted_ms", &p.Admitted, Required)
	c.Millis("started_ms", &p.Started, Required)
	c.Millis("synthesized_ms", &p.Synthesized, Optional)
	c.Millis("prove_started_ms", &p.ProveStarted, Optional)
	c.Millis("ended_ms", &p.Ended, Required)
	c.Millis("cpu_busy_ms", &p.Busy, Optional)
	c.Flag("pce", &p.WithPCE, Usual)
	c.Millis("turn_began_ms", &p.TurnBegan, Optional)
	c.Millis("turn_ended_ms", &p.TurnEnded, Optional)
	c.Count("device", &p.Device, Optional)
	c.Number("peak_bytes", &p.Peak, Optional)
	c.Text("error", &p.Err, Optional)
}

// Preemption is a run of a partition that was stopped. It stands in place of that run's [Partition].
type Preemption struct {
	Seq            int64 // the job's
	Index          int
	Started, Ended time.Duration
	Cause          string // "memory", "urgent" or "killed"
	Peak           int64  // as in Partition
}

// Type implements [Record].
func (*Preemption) Type() string { return "preemption" }

// Fields implements [Record].
func (p *Preemption) Fields(c Codec) {
	c.Number("seq", &p.Seq, Required)
	c.Count("index", &p.Index, Required)
	c.Millis("started_ms", &p.Started, Required)
	c.Millis("ended_ms", &p.Ended, Required)
	c.Word("cause", &p.Cause, Required, "memory", "urgent", "killed")
	c.Number("peak_bytes", &p.Peak, Optional)
}

// Outcome is how a job ended.
type Outcome string

// The outcomes.
const (
	Done      Outcome = "done"
	Refused   Outcome = "refused" // it could never fit, the queue was full, or it would have been late
	Cancelled Outcome = "cancelled"
	Failed    Outcome = "failed"
)

// JobEnd says that a job holds nothing more and waits for nothing more.
type JobEnd struct {
	Seq     int64
	At      time.Duration
	Outcome Outcome // a Writer takes "" for Done
	Err     string
}

// Type implements [Record].
func (*JobEnd) Type() string { return "job_end" }

// Fields implements [Record].
func (e *JobEnd) Fields(c Codec) {
	c.Number("seq", &e.Seq, Required)
	c.Millis("at_ms", &e.At, Required)
	c.Word("outcome", (*string)(&e.Outcome), Required, string(Done), string(Refused), string(Cancelled), string(Failed))
	c.Text("error", &e.Err, Optional)
}

// Kind tells a circuit's two cached things apart.
type Kind string

// The kinds.
const (
	SRS Kind = "srs"
	PCE Kind = "pce"
)

// Load is a finished or failed load from a file, or an extraction.
type Load struct {
	Circuit    string
	Kind       Kind
	Extraction bool
	Bytes      int64
	Start      time.Duration
	Duration   time.Duration
	Err        string
}

// Type implements [Record].
func (*Load) Type() string { return "load" }

// Fields implements [Record].
func (l *Load) Fields(c Codec) {
	c.Text("circuit", &l.Circuit, Required)
	c.Word("kind", (*string)(&l.Kind), Required, string(SRS), string(PCE))
	c.Flag("extraction", &l.Extraction, Usual)
	c.Number("bytes", &l.Bytes, Usual)
	c.Millis("start_ms", &l.Start, Required)
	c.Millis("duration_ms", &l.Duration, Required)
	c.Text("error", &l.Err, Optional)
}

// Eviction is an idle entry's removal.
type Eviction struct {
	Circuit string
	Kind    Kind
	Bytes   int64
	At      time.Duration
}

// Type implements [Record].
func (*Eviction) Type() string { return "eviction" }

// Fields implements [Record].
func (e *Eviction) Fields(c Codec) {
	c.Text("circuit", &e.Circuit, Required)
	c.Word("kind", (*string)(&e.Kind), Required, string(SRS), string(PCE))
	c.Number("bytes", &e.Bytes, Usual)
	c.Millis("at_ms", &e.At, Required)
}

// Resize is a change of the budget's total.
type Resize struct {
	Budget int64
	At     time.Duration
}

// Type implements [Record].
func (*Resize) Type() string { return "resize" }

// Fields implements [Record].
func (r *Resize) Fields(c Codec) {
	c.Number("budget_bytes", &r.Budget, Required)
	c.Millis("at_ms", &r.At, Required)
}

// Dropped counts the records lost since the last such record.
type Dropped struct{ Count int64 }

// Type implements [Record].
func (*Dropped) Type() string { return "dropped" }

// Fields implements [Record].
func (d *Dropped) Fields(c Codec) { c.Number("count", &d.Count, Required) }
