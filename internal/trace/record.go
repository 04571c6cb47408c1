// Package trace writes and reads what a prover was asked to do and how long it took.
//
// A trace is JSON Lines, one record a line, as docs/traces.md describes. A [Writer]
// records one run of a daemon without ever making the daemon wait. [Read] turns a
// recording, hand-written job lines or a cuzk daemon log into one [Trace] to replay.
//
// Every instant is a [time.Duration] since the run began.
package trace

import (
	"time"

	"github.com/headroom-go/headroom/budget"
)

// Version is the format that this package writes, and the newest that it reads.
const Version = 1

// A record is one line. Its fields method is the only statement of its keys:
// it is run once to encode and once to decode.
type record interface {
	recordType() string
	fields(c codec)
}

type recordPointer[R any] interface {
	*R
	record
}

// A codec visits a record's fields. Fields that are not required are left out when zero.
type codec interface {
	text(key string, v *string, p presence)
	flag(key string, v *bool)
	count(key string, v *int, p presence)
	number(key string, v *int64, p presence)
	millis(key string, v *time.Duration, p presence)
	priority(key string, v *budget.Priority)
	word(key string, v *string, p presence, allowed ...string)
}

type presence uint8

const (
	optional presence = iota // written unless zero
	usual                    // always written, but a reader does without
	required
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
	Origin          Origin // a Writer takes "" for Recorded
	Note            string
	Budget          int64
	Reserve         int64 // the part of Budget kept for critical work
	Slots           int
	ConcurrentLoads int
	PCEMode         string // "auto", "always" or "never"
	MinIdle         time.Duration
	MaxBypass       time.Duration
}

func (*Header) recordType() string { return "header" }

func (h *Header) fields(c codec) {
	version := Version
	c.count("version", &version, required)
	c.word("origin", (*string)(&h.Origin), optional, string(Recorded), string(Synthetic))
	c.text("note", &h.Note, optional)
	c.number("budget_bytes", &h.Budget, optional)
	c.number("reserve_bytes", &h.Reserve, usual)
	c.count("slots", &h.Slots, optional)
	c.count("concurrent_loads", &h.ConcurrentLoads, optional)
	c.word("pce", &h.PCEMode, optional, "auto", "always", "never")
	c.millis("min_idle_ms", &h.MinIdle, usual)
	c.millis("max_bypass_ms", &h.MaxBypass, usual)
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
	Extractor     bool // the daemon can extract the PCE
}

func (*Circuit) recordType() string { return "circuit" }

func (k *Circuit) fields(c codec) {
	c.text("id", &k.ID, required)
	c.number("srs_bytes", &k.SRSBytes, required)
	c.number("pce_bytes", &k.PCEBytes, usual)
	c.number("working_set_bytes", &k.WorkingSet, required)
	c.number("early_release_bytes", &k.EarlyRelease, usual)
	c.number("extraction_bytes", &k.ExtractionSet, usual)
	c.count("partitions", &k.Partitions, required)
	c.priority("priority", &k.Priority)
	c.flag("pce_file", &k.PCEFile)
	c.flag("extractor", &k.Extractor)
}

// Job is a job's arrival.
type Job struct {
	Seq        int64 // unique within the run, as IDs repeat; later records name the job by it
	ID         string
	Circuit    string
	At         time.Duration
	Partitions int // 0 for the circuit's own count
	Priority   budget.Priority
}

func (*Job) recordType() string { return "job" }

func (j *Job) fields(c codec) {
	c.text("id", &j.ID, usual)
	c.text("circuit", &j.Circuit, required)
	c.millis("at_ms", &j.At, required)
	c.count("partitions", &j.Partitions, optional)
	c.priority("priority", &j.Priority)
	c.number("seq", &j.Seq, usual)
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
	Err          string
}

func (*Partition) recordType() string { return "partition" }

func (p *Partition) fields(c codec) {
	c.number("seq", &p.Seq, required)
	c.count("index", &p.Index, required)
	c.millis("admitted_ms", &p.Admitted, required)
	c.millis("started_ms", &p.Started, required)
	c.millis("synthesized_ms", &p.Synthesized, optional)
	c.millis("prove_started_ms", &p.ProveStarted, optional)
	c.millis("ended_ms", &p.Ended, required)
	c.millis("cpu_busy_ms", &p.Busy, optional)
	c.flag("pce", &p.WithPCE)
	c.text("error", &p.Err, optional)
}

// Outcome is how a job ended.
type Outcome string

// The outcomes.
const (
	Done      Outcome = "done"
	Refused   Outcome = "refused" // it could never fit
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

func (*JobEnd) recordType() string { return "job_end" }

func (e *JobEnd) fields(c codec) {
	c.number("seq", &e.Seq, required)
	c.millis("at_ms", &e.At, required)
	c.word("outcome", (*string)(&e.Outcome), required, string(Done), string(Refused), string(Cancelled), string(Failed))
	c.text("error", &e.Err, optional)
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

func (*Load) recordType() string { return "load" }

func (l *Load) fields(c codec) {
	c.text("circuit", &l.Circuit, required)
	c.word("kind", (*string)(&l.Kind), required, string(SRS), string(PCE))
	c.flag("extraction", &l.Extraction)
	c.number("bytes", &l.Bytes, usual)
	c.millis("start_ms", &l.Start, required)
	c.millis("duration_ms", &l.Duration, required)
	c.text("error", &l.Err, optional)
}

// Eviction is an idle entry's removal.
type Eviction struct {
	Circuit string
	Kind    Kind
	Bytes   int64
	At      time.Duration
}

func (*Eviction) recordType() string { return "eviction" }

func (e *Eviction) fields(c codec) {
	c.text("circuit", &e.Circuit, required)
	c.word("kind", (*string)(&e.Kind), required, string(SRS), string(PCE))
	c.number("bytes", &e.Bytes, usual)
	c.millis("at_ms", &e.At, required)
}

// Resize is a change of the budget's total.
type Resize struct {
	Budget int64
	At     time.Duration
}

func (*Resize) recordType() string { return "resize" }

func (r *Resize) fields(c codec) {
	c.number("budget_bytes", &r.Budget, required)
	c.millis("at_ms", &r.At, required)
}

// dropped counts the records lost since the last such record.
type dropped struct{ count int64 }

func (*dropped) recordType() string { return "dropped" }

func (d *dropped) fields(c codec) { c.number("count", &d.count, required) }
