package workload

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// A jsonlReader builds a Trace from records.
type jsonlReader struct {
	*builder
	dec      decoder
	cutLine  int               // an unfinished line, which only a header may follow
	names    map[string]string // one copy of each circuit's name
	circuits map[string]int    // index in Circuits

	// Of the current run, by seq: the index in Jobs, or what came without a job record.
	jobs    map[int64]int
	orphans map[int64]*Arrival
	lost    int // jobs whose records never came, in all runs

	// Decoding into these saves an allocation a line.
	job       trace.Job
	partition trace.Partition
	jobEnd    trace.JobEnd
}

func newJSONLReader() *jsonlReader {
	return &jsonlReader{
		builder: newBuilder(JobLines),
		names:   map[string]string{}, circuits: map[string]int{},
		jobs: map[int64]int{}, orphans: map[int64]*Arrival{},
	}
}

// line takes a line that is not blank. Only the last one can lack its newline.
func (r *jsonlReader) line(n int, line []byte, newline bool) error {
	err := r.dec.reset(line)
	if err != nil {
		// A restarted daemon appends its header to whatever the kill left. Inside a
		// string these quotes would be escaped, so the match is no accident.
		if i := bytes.LastIndex(line, []byte(`{"type":"header",`)); i > 0 && r.dec.reset(line[i:]) == nil {
			r.cutLine, err = cmp.Or(r.cutLine, n), nil
		}
	}
	var kind string
	if err == nil {
		r.dec.Word("type", &kind, trace.Required, recordTypes...)
	}
	if r.cutLine != 0 {
		if kind != "header" {
			return &lineError{r.cutLine, errCut}
		}
		r.warn("line %d was cut short before a restart, as by a kill, and is left out", r.cutLine)
		r.cutLine = 0
	}
	switch {
	case errors.Is(err, errCut) && newline:
		r.cutLine = n
		return nil
	case errors.Is(err, errCut):
		r.warn("the last line, %d, was cut short, as by a kill, and is left out", n)
		return nil
	case err != nil:
		return err
	case r.dec.err != nil:
		return r.dec.err
	case kind == "":
		return errors.New(`the record has no "type"; a job is ` + exampleJob)
	}

	known := len(r.dec.ignored)
	if err := r.record(n, kind); err != nil {
		return err
	}
	for _, key := range r.dec.ignored[known:] {
		r.warn("line %d: ignoring the unknown key %s here and below", n, excerpt([]byte(key)))
	}
	return r.checkLimits()
}

const exampleJob = `{"type":"job","id":"a","circuit":"porep-32g","at_ms":0}`

var recordTypes = []string{"partition", "job", "job_end", "header", "circuit", "load", "eviction", "resize", "dropped", "preemption"}

func (r *jsonlReader) record(n int, kind string) error {
	switch kind {
	case "header":
		return r.readHeader()
	case "circuit":
		return r.readCircuit()
	case "job":
		return r.readJob(n)
	case "partition":
		return r.readPartition()
	case "job_end":
		return r.readJobEnd()
	case "preemption":
		return r.readPreemption()
	case "load":
		return decodeThen(&r.dec, r.addLoad)
	case "eviction":
		return decodeThen(&r.dec, r.addEviction)
	case "resize":
		return decodeThen(&r.dec, func(s trace.Resize) {
			r.Resizes = append(r.Resizes, trace.Resize{Budget: s.Budget, At: r.instant(s.At)})
		})
	default:
		return decodeThen(&r.dec, func(d trace.Dropped) { r.Dropped += min(d.Count, math.MaxInt64-r.Dropped) })
	}
}

func decodeThen[R any, P interface {
	*R
	trace.Record
}](d *decoder, use func(R)) error {
	var r R
	err := d.decode(P(&r))
	if err == nil {
		use(r)
	}
	return err
}

func (r *jsonlReader) readHeader() error {
	// The version goes first: a newer header may have anything else in it.
	var version int
	r.dec.Count("version", &version, trace.Required)
	if version > trace.Version {
		return fmt.Errorf("the trace is of version %d, and this build reads up to version %d: use a newer headroom", version, trace.Version)
	}
	h := unknownSettings()
	if err := r.dec.decode(&h); err != nil {
		return err
	}
	if version == 0 {
		return errors.New("there is no version 0; the first is 1")
	}
	if h.Origin == trace.Recorded {
		h.PreemptAfter = max(h.PreemptAfter, 0) // the recorder leaves out a zero
	}
	r.endRun()
	r.beginRun(h)
	r.Source = Recording
	return nil
}

func (r *jsonlReader) circuitName(s string) (string, error) {
	s = strings.TrimSpace(s)
	if s == "" {
		return "", errors.New("the circuit's name is empty")
	}
	if _, ok := r.names[s]; !ok {
		if len(r.names) == maxCircuits {
			return "", fmt.Errorf("more than %d circuits, the limit for a trace", maxCircuits)
		}
		r.names[s] = strings.Clone(s)
		r.textBytes += len(s)
	}
	return r.names[s], nil
}

func (r *jsonlReader) readCircuit() (err error) {
	var c trace.Circuit
	if err := r.dec.decode(&c); err != nil {
		return err
	}
	if c.ID, err = r.circuitName(c.ID); err != nil {
		return err
	}
	if c.Partitions == 0 {
		return errNoPartitions
	}
	if c.EarlyRelease > c.WorkingSet {
		return fmt.Errorf("circuit %s releases %d bytes early of a working set of only %d", text.Show(c.ID), c.EarlyRelease, c.WorkingSet)
	}
	if i, ok := r.circuits[c.ID]; ok {
		c.PCEFile, c.Settled = r.Circuits[i].PCEFile, r.Circuits[i].Settled
		r.Circuits[i] = c
	} else {
		r.circuits[c.ID] = len(r.Circuits)
		r.Circuits = append(r.Circuits, c)
	}
	return checkPartitions(c.Partitions)
}

var errNoPartitions = errors.New(`"partitions" is 0: it must be at least 1`)

func (r *jsonlReader) readJob(n int) (err error) {
	j := &r.job
	*j = trace.Job{Seq: Unknown, Partitions: Unknown}
	if err := r.dec.decode(j); err != nil {
		return err
	}
	if j.Circuit, err = r.circuitName(j.Circuit); err != nil {
		return err
	}
	if j.Partitions == 0 {
		return errNoPartitions
	}
	a := Arrival{
		ID: j.ID, Circuit: j.Circuit, At: j.At, Line: n, Partitions: max(j.Partitions, 0), WorkingSet: j.WorkingSet,
		Priority: j.Priority, HasPriority: r.dec.has("priority"), Preemptible: j.Preemptible, Ended: Unknown,
		Tenant: j.Tenant, Deadline: j.Deadline,
	}
	if r.Source == JobLines && 0 < j.Deadline && j.Deadline <= j.At {
		r.warn(`line %d: "deadline_ms" is not after "at_ms", so the job is too late; both count from the start of the trace`, n)
	}
	if j.Seq != Unknown {
		if i, taken := r.jobs[j.Seq]; taken {
			return fmt.Errorf(`"seq" %d is already that of the job on line %d`, j.Seq, r.Jobs[i].Line)
		}
		r.jobs[j.Seq] = len(r.Jobs)
		if early := r.orphans[j.Seq]; early != nil {
			a.Outcome, a.Ended, a.Timings, a.Stops = early.Outcome, early.Ended, early.Timings, early.Stops
			delete(r.orphans, j.Seq)
		}
	}
	r.addJob(a)
	return checkPartitions(a.Partitions)
}

// arrival returns the job that has seq, or a stand-in until its record comes.
func (r *jsonlReader) arrival(seq int64) (*Arrival, error) {
	if i, ok := r.jobs[seq]; ok {
		return &r.Jobs[i], nil
	}
	if r.orphans[seq] == nil {
		if len(r.Jobs)+len(r.orphans) >= MaxJobs {
			return nil, fmt.Errorf("more than %d jobs, the limit for a trace", MaxJobs)
		}
		r.orphans[seq] = &Arrival{Ended: Unknown}
	}
	return r.orphans[seq], nil
}

func (r *jsonlReader) readPartition() error {
	p := &r.partition
	*p = trace.Partition{Synthesized: Unknown, ProveStarted: Unknown}
	if err := r.dec.decode(p); err != nil {
		return err
	}
	if p.Ended < p.Admitted {
		return errors.New("the partition ends before it is admitted")
	}
	j, err := r.arrival(p.Seq)
	if err != nil {
		return err
	}
	if count := cmp.Or(j.Partitions, MaxPartitionsPerJob); p.Index >= count {
		return fmt.Errorf(`"index" is %d, but the job's partitions end at %d`, p.Index, count-1)
	}
	if j.Timings == nil {
		const usualMost = 16 // more would let one short line claim megabytes
		j.Timings = make([]Timing, 0, min(j.Partitions, usualMost))
	}
	var measured int64
	if i, ok := r.circuits[j.Circuit]; ok {
		measured = r.Circuits[i].Measured
	}
	j.Timings = append(j.Timings, r.timing(Timing{
		Measured: measured, Peak: p.Peak,
		Admitted: p.Admitted, Started: p.Started, Synthesized: p.Synthesized, ProveStarted: p.ProveStarted, Ended: p.Ended,
		TurnBegan: p.TurnBegan, TurnEnded: p.TurnEnded, Busy: p.Busy, Index: int32(p.Index), WithPCE: p.WithPCE, Failed: p.Err != "",
	}))
	return nil
}

func (r *jsonlReader) readPreemption() error {
	var p trace.Preemption
	if err := r.dec.decode(&p); err != nil {
		return err
	}
	if p.Ended < p.Started {
		return errors.New("the run is stopped before it starts")
	}
	j, err := r.arrival(p.Seq)
	if err == nil {
		j.Stops = append(j.Stops, Stop{Started: r.instant(p.Started), Ended: r.end(p.Ended), Peak: p.Peak, Index: p.Index})
		r.timings++
	}
	return err
}

func (r *jsonlReader) readJobEnd() error {
	e := &r.jobEnd
	if err := r.dec.decode(e); err != nil {
		return err
	}
	j, err := r.arrival(e.Seq)
	if err == nil {
		j.Outcome, j.Ended = e.Outcome, r.end(e.At)
	}
	return err
}

func (r *jsonlReader) endRun() {
	r.lost += len(r.orphans)
	r.jobs, r.orphans = map[int64]int{}, map[int64]*Arrival{}
}

func (r *jsonlReader) close() (*builder, error) {
	if r.cutLine != 0 {
		return nil, &lineError{r.cutLine, errCut}
	}
	r.endRun()
	for i := range r.Jobs {
		j := &r.Jobs[i]
		slices.SortFunc(j.Timings, func(a, b Timing) int { return cmp.Compare(a.Index, b.Index) })
		for k, t := range j.Timings {
			if k > 0 && t.Index == j.Timings[k-1].Index {
				return nil, &lineError{j.Line, fmt.Errorf("this job has two records of partition %d", t.Index)}
			}
			if j.Partitions > 0 && int(t.Index) >= j.Partitions {
				return nil, &lineError{j.Line, fmt.Errorf("this job has a record of partition %d, but its partitions end at %d", t.Index, j.Partitions-1)}
			}
		}
	}
	if r.Dropped > 0 {
		r.warn("the recorder dropped %d record(s), so jobs or their times may be missing", r.Dropped)
	}
	if r.lost > 0 {
		r.warn("%d job(s) have times but no job record, and are left out", r.lost)
	}
	return r.builder, nil
}
