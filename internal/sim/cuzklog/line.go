package cuzklog

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/headroom-go/headroom/budget"
)

type eventKind uint8

const (
	engineStart eventKind = iota
	enqueued
	dequeued
	dispatched
	synthStart
	synthEnd
	gpuStart
	gpuEnd
	failed
	srsLoaded
	pceExtracted
	srsEvicted
	pceEvicted
)

// An event is one line that matters, kept small because a log has millions.
type event struct {
	at        time.Duration // on stdout, since 1970 until the clocks are joined
	line      int32
	name      int32 // the job's ID or the circuit's, in Parser.names; or anonymous
	partition int32 // an index, or whole; for dispatched, the count
	tookMS    int32
	worker    int16
	kind      eventKind
	proof     proofKind
	priority  budget.Priority
	urgency   bool // priority was logged
}

const (
	anonymous = -1 // the line names no job
	whole     = -1 // the job is not split into partitions
	noWorker  = -1
)

func (e event) took() time.Duration { return time.Duration(e.tookMS) * time.Millisecond }

// A proofKind indexes proofKinds; 0 is unknown.
type proofKind uint8

const (
	porep proofKind = iota + 1
	snap
	windowPoSt
	winningPoSt
)

// The daemon's pipeline always picks the 32 GiB circuits.
var proofKinds = [...]struct {
	name, circuit string
	partitions    int
}{
	porep:       {"porep-c2", "porep-32g", 10},
	snap:        {"snap-update", "snap-32g", 16},
	windowPoSt:  {"window-post", "wpost-32g", 1},
	winningPoSt: {"winning-post", "winning-32g", 1},
}

// kindNamed takes the name of a proof kind or of its circuit.
func kindNamed(s string) proofKind {
	s = strings.Trim(s, `"`)
	for k := porep; k <= winningPoSt; k++ {
		if strings.EqualFold(s, proofKinds[k].name) || strings.EqualFold(s, proofKinds[k].circuit) {
			return k
		}
	}
	return 0
}

// withoutColour drops each ESC[...m. The result is good until the next call.
func (p *Parser) withoutColour(line []byte) []byte {
	if bytes.IndexByte(line, 0x1b) < 0 {
		return line
	}
	p.plain = p.plain[:0]
	for {
		before, after, found := bytes.Cut(line, []byte("\x1b["))
		p.plain = append(p.plain, before...)
		if !found {
			return p.plain
		}
		line = bytes.TrimPrefix(bytes.TrimLeft(after, "0123456789;"), []byte("m"))
	}
}

type stream uint8

const (
	neither stream = iota
	stdout
	stderr
)

// locate finds the daemon's own text behind whatever journald, syslog or docker put
// before it. The leftmost match wins, so a job's ID cannot pass for a line.
func locate(line []byte) (s stream, stamp time.Duration, body []byte) {
	const longestPrefix = 10 // words
	for range longestPrefix {
		line = bytes.TrimLeft(line, " \t")
		if body, ok := bytes.CutPrefix(line, []byte("TIMELINE,")); ok {
			return stderr, 0, bytes.TrimSpace(body)
		}
		word, rest, found := bytes.Cut(line, []byte(" "))
		if !found {
			break
		}
		if len(word) >= len("2006-01-02T15:04:05Z") && word[10] == 'T' {
			level, body, _ := bytes.Cut(bytes.TrimLeft(rest, " "), []byte(" "))
			switch string(level) {
			case "TRACE", "DEBUG", "INFO", "WARN", "ERROR":
				// Outside these years, differences of stamps could overflow.
				if t, err := time.Parse(time.RFC3339Nano, string(word)); err == nil && t.Year() >= 1970 && t.Year() < 2100 {
					return stdout, time.Duration(t.UnixNano()), bytes.TrimSpace(body)
				}
			}
		}
		line = rest
	}
	return neither, 0, nil
}

// timelineLine takes `<ms>,<EVENT>,<job>,<detail>`. The job's ID may hold commas,
// so the detail is matched from the right.
func (p *Parser) timelineLine(n int32, s string) bool {
	msText, s, _ := strings.Cut(s, ",")
	name, s, found := strings.Cut(s, ",")
	ms, err := strconv.ParseUint(msText, 10, 38) // eight years
	if err != nil || !found {
		return false
	}
	e := event{at: time.Duration(ms) * time.Millisecond, line: n, partition: whole, worker: noWorker}
	d := detail{s: s, ok: true}
	switch name {
	case "SYNTH_START":
		e.kind = synthStart
		if kind, ok := d.pop("kind"); ok {
			e.proof = kindNamed(kind)
		} else {
			e.partition = d.number("partition", 31)
		}
	case "SYNTH_END":
		e.kind, e.tookMS = synthEnd, d.number("synth_ms", 31)
		e.partition = d.partitionIfAny()
	case "GPU_END":
		e.kind, e.tookMS = gpuEnd, d.number("gpu_ms", 31)
		e.partition = d.partitionIfAny()
		e.worker = int16(d.number("worker", 15))
	case "GPU_PICKUP", "GPU_START":
		e.kind, e.partition = gpuStart, d.partitionIfAny()
		e.worker = int16(d.number("worker", 15))
	default:
		return true
	}
	if d.ok {
		e.name = p.intern(d.s)
		p.addStderr(e)
	}
	return d.ok
}

// A detail is the rest of a TIMELINE line, consumed from the right until the ID is left.
type detail struct {
	s  string
	ok bool
}

func (d *detail) pop(key string) (string, bool) {
	comma := strings.LastIndexByte(d.s, ',')
	k, value, found := strings.Cut(d.s[comma+1:], "=")
	if comma < 0 || !found || k != key {
		return "", false
	}
	d.s = d.s[:comma]
	return value, true
}

func (d *detail) number(key string, bits int) int32 {
	value, _ := d.pop(key)
	n, err := strconv.ParseUint(value, 10, bits)
	d.ok = d.ok && err == nil
	return int32(n)
}

func (d *detail) partitionIfAny() int32 {
	if !strings.HasPrefix(d.s[strings.LastIndexByte(d.s, ',')+1:], "partition=") {
		return whole
	}
	return d.number("partition", 31)
}

// tracingLine takes `[span{k=v}: ]target: message k=v`.
func (p *Parser) tracingLine(n int32, stamp time.Duration, s string) bool {
	spans := ""
	if !strings.HasPrefix(s, "cuzk_") {
		i := strings.Index(s, ": cuzk_")
		if i < 0 {
			return true
		}
		spans, s = s[:i], s[i+len(": "):]
	}
	_, message, _ := strings.Cut(s, ": ")
	f := fields{s: message, ok: true}
	if p.setting(&f) {
		return f.ok
	}

	e := event{at: stamp, line: n, name: anonymous, partition: whole, worker: noWorker}
	name := ""
	switch {
	case f.is("starting cuzk engine"):
		if c := p.current(); c.engineStarted {
			p.restart()
		}
		p.current().engineStarted = true
		e.kind = engineStart
	case f.is("job enqueued"):
		e.kind, name, e.proof = enqueued, f.jobID("proof_kind"), kindNamed(f.word("proof_kind"))
		e.urgency = e.priority.UnmarshalText([]byte(f.word("priority"))) == nil
		f.ok = f.ok && e.proof != 0
	case f.is("job dequeued for proving"):
		e.kind, name = dequeued, f.jobID("proof_kind")
	case f.is("dispatching per-partition"):
		e.kind, name, e.partition = dispatched, f.jobID("num_partitions"), f.number("num_partitions", 31)
		if e.proof = porep; f.is("dispatching per-partition SnapDeals") {
			e.proof = snap
		}
	case f.is("partition synthesis complete, pushing to GPU queue"):
		e.kind, name = synthEnd, f.jobID("partition")
		e.partition, e.tookMS = f.number("partition", 31), f.number("synth_ms", 31)
	case f.is("synthesis complete, sending to GPU"):
		e.kind, e.tookMS, e.proof = synthEnd, f.number("synth_ms", 31), kindNamed(f.word("circuit_id"))
	case f.is("GPU_TIMING hot_path pre-prove") && strings.Contains(spans, "gpu_worker{"):
		span := fields{s: spans, ok: true}
		e.kind, name, e.worker = gpuStart, span.jobID("proof_kind"), int16(f.number("worker_id", 15))
		if index, err := strconv.ParseUint(strings.Trim(f.word("partition"), "Some()"), 10, 31); err == nil {
			e.partition = int32(index)
		}
		f.ok = f.ok && span.ok
	case f.is("partition GPU prove complete"):
		e.kind, name = gpuEnd, f.jobID("partition")
		e.partition, e.tookMS = f.number("partition", 31), f.number("gpu_ms", 31)
	case f.is("proof completed successfully (pipeline)"):
		e.kind, e.tookMS = gpuEnd, f.number("gpu_ms", 31)
	case f.is("partition synthesis failed"), f.is("partition GPU proving failed"):
		// The error's text comes first and may say anything.
		f.s = f.s[max(strings.LastIndex(f.s, " job_id="), 0):]
		e.kind, name, e.partition = failed, f.jobID("partition"), f.number("partition", 31)
	case f.is("SRS loaded successfully"):
		e.kind, name, e.tookMS = srsLoaded, f.circuit(), f.number("elapsed_ms", 31)
	case f.is("PCE extraction complete"):
		f.s, _, _ = strings.Cut(f.s, " summary=")
		e.kind, name, e.tookMS = pceExtracted, f.circuit(), f.number("extract_ms", 31)
	case f.is("SRS evicted"):
		e.kind, name = srsEvicted, f.circuit()
	case f.is("PCE evicted"):
		e.kind, name = pceEvicted, f.circuit()
	default:
		return true
	}
	if f.ok {
		if name != "" {
			e.name = p.intern(name)
		}
		p.addStdout(e)
	}
	return f.ok
}

// setting takes the lines that describe a run, and reports whether f is one.
func (p *Parser) setting(f *fields) bool {
	switch {
	case f.is("cuzk-daemon starting"):
		p.restart()
	case f.is("memory budget initialized"):
		p.current().budget = int64(f.number("total_budget_gib", 31)) << 30
	case f.is("initializing GPU workers"):
		c := p.current()
		c.gpus, c.workersPerGPU = int(f.number("num_gpus", 15)), int(f.number("gpu_workers_per_device", 15))
	case f.is("starting pipeline: ") && f.word("synth_worker_count") != "":
		// This line has a num_gpus too, which counts workers.
		p.current().slots = int(f.number("synth_worker_count", 15))
	default:
		return false
	}
	return true
}

// fields is a message and its keys. Values are not quoted, and only a job's ID or an
// error is free text. Those come first, so the other keys are looked for from the right.
type fields struct {
	s  string
	ok bool // no key that was needed has been missing
}

func (f *fields) is(message string) bool { return strings.HasPrefix(f.s, message) }

func (f *fields) word(key string) string {
	i := strings.LastIndex(f.s, " "+key+"=")
	if i < 0 {
		return ""
	}
	value, _, _ := strings.Cut(f.s[i+len(key)+2:], " ")
	return value
}

func (f *fields) number(key string, bits int) int32 {
	n, err := strconv.ParseUint(f.word(key), 10, bits)
	if err != nil {
		f.ok = false
		return 0
	}
	return int32(n)
}

func (f *fields) circuit() string {
	id := strings.Trim(f.word("circuit_id"), `"`)
	f.ok = f.ok && id != ""
	return id
}

// jobID reads up to the next expected key.
func (f *fields) jobID(next string) string {
	_, rest, _ := strings.Cut(f.s, " job_id=")
	end := strings.LastIndex(rest, " "+next+"=")
	if end <= 0 {
		f.ok = false
		return ""
	}
	return rest[:end]
}
