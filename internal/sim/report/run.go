package report

import (
	"io"
	"strconv"
	"time"

	"github.com/headroom-go/headroom/internal/text"
)

// Run is one simulation. Its instants count from its start.
type Run struct {
	Summary
	Tables   []Table // shown under the charts
	GPUs     int
	Memory   []MemorySample // in order of time, one per change; of several at one instant, the last holds
	GPU      []GPUSample    // likewise
	Jobs     []Job          // in order of arrival
	Restarts []time.Duration
}

// A MemorySample is what is charged from At until the next sample.
type MemorySample struct {
	At                time.Duration
	SRS, PCE, Working int64
	Budget            int64
}

func (s MemorySample) used() int64 { return s.SRS + s.PCE + s.Working }

// AddMemory appends s, if it is a change.
func (r *Run) AddMemory(s MemorySample) {
	if n := len(r.Memory); n > 0 {
		last := r.Memory[n-1]
		last.At = s.At
		if last == s {
			return
		}
	}
	r.Memory = append(r.Memory, s)
}

// A GPUSample is how many GPUs are busy from At until the next sample.
type GPUSample struct {
	At   time.Duration
	Busy int
}

// AddGPU appends s, if it is a change. A handover, which takes no time, is none.
func (r *Run) AddGPU(s GPUSample) {
	if n := len(r.GPU); n > 0 && r.GPU[n-1].At == s.At {
		r.GPU = r.GPU[:n-1]
	}
	if n := len(r.GPU); n == 0 || r.GPU[n-1].Busy != s.Busy {
		r.GPU = append(r.GPU, s)
	}
}

// A Job is a row of the job chart.
type Job struct {
	ID, Circuit, Tenant string
	Arrived             time.Duration
	Rejected            string      // why it was; empty if it was not
	Missed              bool        // its deadline
	Abandoned           bool        // it failed or was cancelled when recorded
	Partitions          []Partition // every run, in any order
}

// JobLabel is what pages and tables call the job with the given ID and index. run.js numbers jobs likewise.
func JobLabel(id string, index int) string {
	if id == "" {
		return "job " + strconv.Itoa(index+1)
	}
	return text.ShowShort(id, longestLabel)
}

// A Partition is six instants, which never fall from one to the next.
type Partition struct {
	Admitted             time.Duration // it stopped waiting for memory or a slot
	Started              time.Duration // its loads were done
	Synthesized          time.Duration
	GPUStarted, GPUEnded time.Duration // both are Synthesized if it took no turn
	Ended                time.Duration
	Stopped              bool // it was preempted at Ended, and its work lost
}

// Past these, a page is thinned to stay a few megabytes.
const (
	maxSamples  = 400_000 // of memory, and of GPU activity
	maxSegments = 400_000 // of all jobs' bars
)

// The most characters of an ID that a table shows, and that the search knows. A recording keeps no more than the second.
const (
	longestLabel = 200
	longestID    = 4096
)

// runData is what run.js reads. Times are whole ticks, and a series holds the
// differences of its times, which are far shorter in JSON.
type runData struct {
	TickSeconds float64 `json:"tickSeconds"`
	End         int64   `json:"end"`
	Restarts    []int64 `json:"restarts"`
	Memory      struct {
		Steps  []int64    `json:"steps"`
		State  []int      `json:"state"`
		States [][4]int64 `json:"states"` // SRS, PCE, working sets, budget; few are distinct
	} `json:"memory"`
	GPU struct {
		Count int       `json:"count"`
		Steps []int64   `json:"steps"`
		Busy  []float64 `json:"busy"`
	} `json:"gpu"`
	Jobs struct {
		Names      []string  `json:"names"` // circuits, tenants and reasons
		ID         []string  `json:"id"`
		Circuit    []int     `json:"circuit"`
		Tenant     []int     `json:"tenant"`
		Rejected   []int     `json:"rejected"`
		Missed     []int     `json:"missed"`    // the indexes of such jobs
		Abandoned  []int     `json:"abandoned"` // likewise
		Partitions []int     `json:"partitions"`
		Stopped    []int     `json:"stopped"` // runs, which are not among Partitions
		Steps      []int64   `json:"steps"`
		Bars       [][]int64 `json:"bars"` // segments, each ticks*phases + phase
	} `json:"jobs"`
}

type runBody struct {
	Tables        []Table
	ThinnedMemory bool
	SummedPhases  bool
	UsesGPU       bool
}

// WriteRun writes the page of one simulation.
func WriteRun(w io.Writer, r Run) error {
	end := r.end()
	clock := clockFor(end)
	d := runData{TickSeconds: time.Duration(clock).Seconds(), End: max(clock.ticks(end), 1), Restarts: []int64{}}
	for _, at := range r.Restarts {
		d.Restarts = append(d.Restarts, clock.ticks(at))
	}
	body := runBody{Tables: r.Tables, ThinnedMemory: len(r.Memory) > maxSamples}
	d.setMemory(thinMemory(r.Memory, maxSamples), clock)
	d.setGPU(r, clock)
	body.UsesGPU = len(d.GPU.Busy) > 1
	body.SummedPhases = d.setJobs(r.Jobs, clock)
	script := asset("assets/labels.js") + asset("assets/run.js")
	return write(w, "run", script, page[runBody]{Summary: r.Summary, Title: "Simulated run", Body: body}, d)
}

func (r *Run) end() (end time.Duration) {
	if len(r.Memory) > 0 {
		end = r.Memory[len(r.Memory)-1].At
	}
	for _, j := range r.Jobs {
		end = max(end, j.Arrived)
		for _, p := range j.Partitions {
			end = max(end, p.Ended)
		}
	}
	return end
}

// A dictionary numbers distinct values in order of first use.
type dictionary[T comparable] struct {
	values []T
	index  map[T]int
}

func (d *dictionary[T]) number(v T) int {
	i, ok := d.index[v]
	if !ok {
		if d.index == nil {
			d.index = map[T]int{}
		}
		i, d.index[v], d.values = len(d.values), len(d.values), append(d.values, v)
	}
	return i
}

func (d *runData) setMemory(samples []MemorySample, c clock) {
	if len(samples) == 0 {
		samples = []MemorySample{{}}
	}
	if samples[0].At > 0 {
		samples = append([]MemorySample{{Budget: samples[0].Budget}}, samples...)
	}
	var states dictionary[[4]int64]
	for _, s := range samples {
		d.Memory.Steps = append(d.Memory.Steps, c.ticks(s.At))
		d.Memory.State = append(d.Memory.State, states.number([4]int64{s.SRS, s.PCE, s.Working, s.Budget}))
	}
	differences(d.Memory.Steps)
	d.Memory.States = states.values
}

func (d *runData) setGPU(r Run, c clock) {
	d.GPU.Count = max(r.GPUs, 1)
	for _, s := range averageActivity(gpuActivity(r.GPU, c), maxSamples) {
		d.GPU.Steps, d.GPU.Busy = append(d.GPU.Steps, s.at), append(d.GPU.Busy, s.busy)
	}
	differences(d.GPU.Steps)
}

// setJobs reports whether there were too many segments, so that each bar only has its phases' totals.
func (d *runData) setJobs(jobs []Job, c clock) (summed bool) {
	var names dictionary[string]
	names.number("") // no tenant, or no rejection
	out := &d.Jobs
	segments := 0
	var bars barMaker
	for i, j := range jobs {
		out.ID = append(out.ID, text.ShowShort(j.ID, longestID))
		out.Tenant = append(out.Tenant, names.number(text.ShowShort(j.Tenant, longestLabel)))
		if j.Missed {
			out.Missed = append(out.Missed, i)
		}
		if j.Abandoned {
			out.Abandoned = append(out.Abandoned, i)
		}
		out.Circuit = append(out.Circuit, names.number(text.Show(j.Circuit)))
		out.Rejected = append(out.Rejected, names.number(j.Rejected))
		stops := 0
		for _, p := range j.Partitions {
			if p.Stopped {
				stops++
			}
		}
		out.Partitions, out.Stopped = append(out.Partitions, len(j.Partitions)-stops), append(out.Stopped, stops)
		out.Steps = append(out.Steps, c.ticks(j.Arrived))

		bar := bars.bar(j, c)
		segments += len(bar)
		if segments > maxSegments && !summed {
			summed = true
			for k, earlier := range out.Bars {
				out.Bars[k] = sumPhases(earlier)
			}
		}
		if summed {
			bar = sumPhases(bar)
		}
		out.Bars = append(out.Bars, bar)
	}
	differences(out.Steps)
	out.Names = names.values
	return summed
}
