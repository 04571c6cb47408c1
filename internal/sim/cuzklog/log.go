// Package cuzklog recovers jobs and their times from the log of the cuzk daemon.
//
// The daemon writes two streams with two clocks: tracing lines, stamped with wall
// time, to stdout, and TIMELINE lines, stamped with milliseconds since its start,
// to stderr. A capture may hold either or both. The work goes in three steps: a
// [Parser] turns lines into events and splits them at restarts (log.go, line.go);
// each run's events are put on one clock (clock.go); then they are gathered into
// jobs (jobs.go), and the GPU's time is shared out among the partitions (gpu.go).
package cuzklog

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headroom-go/headroom/budget"
)

// Unknown stands for an instant that the log does not give.
const Unknown time.Duration = -1

// A Log is what a capture says.
type Log struct {
	Runs     []Run // those with jobs
	Warnings []string
}

// A Run is one life of the daemon. Its instants count from the engine's start, or
// from the first event if the capture lacks that.
type Run struct {
	Budget    int64 // rounded down to GiB; this and the next two are 0 if not logged
	Slots     int
	GPUs      int
	Jobs      []Job
	Loads     []Load
	Evictions []Eviction
}

// A Job is one request. A retry is a job of its own, with the same ID.
type Job struct {
	ID          string
	Circuit     string
	Line        int
	Arrived     time.Duration
	Ended       time.Duration // Unknown unless all its partitions ended, or one failed
	Partitions  int           // 0 if the log does not say
	Priority    budget.Priority
	HasPriority bool
	Failed      bool
	Work        []Work // the partitions that started, by index
}

// Work is one partition. Synthesis never has a PCE: this daemon does not prove with one.
type Work struct {
	Index       int
	Admitted    time.Duration
	Started     time.Duration // after any load
	Synthesized time.Duration
	Ended       time.Duration
	GPU         time.Duration // how long the GPU served it, without its wait for the GPU's lock
	Failed      bool

	gpuStart time.Duration
	worker   int
}

// A Load is an SRS read from disk, or a PCE extracted.
type Load struct {
	Circuit         string
	Extraction      bool
	Start, Duration time.Duration
}

// An Eviction is an SRS or a PCE dropped from memory.
type Eviction struct {
	Circuit string
	PCE     bool
	At      time.Duration
}

const (
	// maxEvents bounds the lines that a Parser keeps, of which a partition has about eight.
	maxEvents = 8_000_000
	// maxNameBytes bounds the distinct job and circuit IDs, each counted with its overhead.
	maxNameBytes = 128 << 20
	// restartFall is how far TIMELINE's clock must go back to mean a restart.
	// Lines that merely race are milliseconds apart.
	restartFall = 5 * time.Second
)

// A Parser takes a log line by line. The zero value is ready.
type Parser struct {
	runs      []*capture
	names     []string
	nameIndex map[string]int32
	nameBytes int
	events    int
	plain     []byte // scratch for a line without its colours

	damaged, firstDamaged int
	notes                 []string
}

// A capture is one run's events, each stream in the file's order.
type capture struct {
	stdout, stderr []event
	engineStarted  bool
	latest         time.Duration // on stderr
	budget         int64
	slots, gpus    int
	workersPerGPU  int
}

// Line takes line number n, and reports whether the daemon wrote it.
// Other lines are skipped. The only error is a limit passed.
func (p *Parser) Line(n int, line []byte) (bool, error) {
	stream, stamp, body := locate(p.withoutColour(line))
	var ok bool
	switch stream {
	case neither:
		return false, nil
	case stderr:
		ok = p.timelineLine(int32(n), string(body))
	case stdout:
		ok = p.tracingLine(int32(n), stamp, string(body))
	}
	if !ok {
		if p.damaged++; p.damaged == 1 {
			p.firstDamaged = n
		}
	}
	if p.events > maxEvents {
		return true, fmt.Errorf("more than %d events, the limit for a log: take a shorter stretch of it", maxEvents)
	}
	if p.nameBytes > maxNameBytes {
		return true, fmt.Errorf("more than %d MiB of job IDs, the limit for a log: take a shorter stretch of it", maxNameBytes>>20)
	}
	return true, nil
}

// Finish returns the log, unless it has more than maxJobs. The Parser is of no further use.
func (p *Parser) Finish(maxJobs int) (Log, error) {
	var log Log
	room := maxJobs
	if p.damaged > 0 {
		p.note(fmt.Sprintf("skipped %d cut or garbled line(s), the first at line %d", p.damaged, p.firstDamaged))
	}
	p.rejoinStreams()
	for i, c := range p.runs {
		run, ok := p.assemble(c, room)
		if !ok {
			return Log{}, fmt.Errorf("more than %d jobs, the limit for a log: take a shorter stretch of it", maxJobs)
		}
		if room -= len(run.Jobs); len(run.Jobs) > 0 {
			log.Runs = append(log.Runs, run)
		}
		p.runs[i] = nil
	}
	log.Warnings = p.notes
	return log, nil
}

func (p *Parser) note(s string) {
	if !slices.Contains(p.notes, s) {
		p.notes = append(p.notes, s)
	}
}

func (p *Parser) current() *capture {
	if len(p.runs) == 0 {
		p.runs = append(p.runs, new(capture))
	}
	return p.runs[len(p.runs)-1]
}

func (p *Parser) restart() *capture {
	const cost = 8 // a capture is as large as several events
	p.events += cost
	p.runs = append(p.runs, new(capture))
	return p.current()
}

func (p *Parser) addStdout(e event) {
	p.events++
	c := p.current()
	c.stdout = append(c.stdout, e)
}

func (p *Parser) addStderr(e event) {
	p.events++
	c := p.current()
	// A run's first TIMELINE line is always a SYNTH_START.
	if e.kind == synthStart && e.at < c.latest-restartFall {
		old := c
		c = p.restart()
		// The job that starts here was announced since the old run's last line.
		last, keep := old.stderr[len(old.stderr)-1].line, len(old.stdout)
		for keep > 0 && old.stdout[keep-1].line > last {
			keep--
		}
		old.stdout, c.stdout = old.stdout[:keep:keep], old.stdout[keep:]
	}
	c.latest = max(c.latest, e.at)
	c.stderr = append(c.stderr, e)
}

// rejoinStreams deals with two files put one after the other, where the order of
// lines does not say which run of stderr goes with which of stdout. Job IDs do.
func (p *Parser) rejoinStreams() {
	var outs, errs []*capture
	for _, c := range p.runs {
		if len(c.stdout) > 0 {
			outs = append(outs, c)
		}
		if len(c.stderr) > 0 {
			errs = append(errs, c)
		}
	}
	if len(outs) == 0 || len(errs) == 0 {
		return
	}
	lastOut, lastErr := outs[len(outs)-1].stdout, errs[len(errs)-1].stderr
	if lastOut[len(lastOut)-1].line > errs[0].stderr[0].line && lastErr[len(lastErr)-1].line > outs[0].stdout[0].line {
		return // interleaved
	}

	runsOfJob := map[int32][]int{}
	for i, c := range outs {
		for _, e := range c.stdout {
			if e.kind == enqueued {
				runsOfJob[e.name] = append(runsOfJob[e.name], i)
			}
		}
	}
	streams := make([][]event, len(errs))
	for i, c := range errs {
		streams[i], c.stderr = c.stderr, nil
	}
	next := 0
	for _, stream := range streams {
		runs := runsOfJob[stream[0].name]
		if i, _ := slices.BinarySearch(runs, next); i < len(runs) {
			outs[runs[i]].stderr, next = stream, runs[i]+1
		} else if len(outs) == 1 && len(streams) == 1 {
			outs[0].stderr = stream
		} else {
			p.restart().stderr = stream
		}
	}
}

// intern returns the index of s in p.names.
func (p *Parser) intern(s string) int32 {
	if i, ok := p.nameIndex[s]; ok {
		return i
	}
	if p.nameIndex == nil {
		p.nameIndex = map[string]int32{}
	}
	const overhead = 64
	s = strings.Clone(s) // not the whole line that it is part of
	p.nameBytes += len(s) + overhead
	p.nameIndex[s] = int32(len(p.names))
	p.names = append(p.names, s)
	return p.nameIndex[s]
}
