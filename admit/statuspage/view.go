package statuspage

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// A view is what the page shows of one reading. All but the sample is ready to read, and the script only places it.
type view struct {
	Subject  string           `json:"subject"`
	Verdict  string           `json:"verdict"`
	Warnings []string         `json:"warnings,omitempty"`
	Figures  []figure         `json:"figures"`
	Tables   map[string]table `json:"tables"` // by the ID of their section
	Sample   sample           `json:"sample"`
}

type figure struct {
	Label string `json:"label"`
	Value string `json:"value"`
	Note  string `json:"note"`
}

// A sample is one point of the charts.
type sample struct {
	Uptime   float64          `json:"uptime"`
	Layers   map[string]layer `json:"layers"` // by colour, without those that are empty
	Budget   int64            `json:"budget"`
	Usable   int64            `json:"usable"`
	Resident *int64           `json:"resident"`
	GPUs     int              `json:"gpus"`    // 0 until a turn has been taken
	GPUBusy  float64          `json:"gpuBusy"` // seconds, of all devices together
}

type layer struct {
	Label string `json:"label"`
	Bytes int64  `json:"bytes"`
}

// newView lists only the circuits and keys whose circuit ID contains search, and those of the jobs that it found.
func newView(r reading, search string, jobs ...admit.JobStatus) view {
	part := text.Fold(search)
	ofJob := map[string]bool{}
	for _, j := range jobs {
		ofJob[j.Circuit] = true
	}
	wanted := func(circuit string) bool {
		return part == "" || ofJob[circuit] || strings.Contains(text.Fold(circuit), part)
	}
	v := view{Subject: "up " + duration(r.UptimeSecs), Verdict: verdict(r.Queue), Warnings: warnings(r), Sample: newSample(r)}
	v.Figures = figures(r, v.Sample.GPUs > 0)
	v.Tables = map[string]table{
		"running": running(r), "waiting": waiting(r), "holders": otherHolders(r), "members": members(r), "found": found(search, jobs),
		"keys": keys(r, wanted), "faults": faults(r, wanted), "circuits": circuits(r, wanted),
	}
	if v.Sample.GPUs > 0 {
		v.Tables["gpus"] = gpus(r)
	}
	return v
}

func newSample(r reading) sample {
	m := r.Memory
	s := sample{Uptime: r.UptimeSecs, Budget: m.TotalBytes, Usable: m.UsableBytes, Resident: r.resident, Layers: map[string]layer{
		"srs": {"SRS", m.SRSBytes}, "pce": {"PCE", m.PCEBytes}, "working": {"Working sets", m.WorkingSetBytes},
		"pooled": {"Pooled buffers", m.PooledBytes}, "other": {"Other", m.OtherBytes},
	}}
	for colour, l := range s.Layers {
		if l.Bytes == 0 {
			delete(s.Layers, colour)
		}
	}
	// Every config has a GPU, even that of a daemon that uses none.
	if slices.ContainsFunc(r.GPUs, func(g admit.GPUStatus) bool { return g.Turns > 0 || g.TurnsEnded > 0 }) {
		s.GPUs = len(r.GPUs)
	}
	for _, g := range r.GPUs {
		s.GPUBusy += g.BusySecs
	}
	return s
}

func verdict(q admit.QueueStatus) string {
	runs := "Nothing runs"
	if q.Running > 0 {
		runs = count(q.Running) + english.PluralWord(q.Running, " partition runs", " partitions run")
	}
	head, next := q.Head, q.Next
	if head == nil {
		return runs + ", and nothing waits to start."
	}
	first := fmt.Sprintf("%s, which has waited %s: %s.", name(head.Label), duration(head.WaitedSecs), sentence(head.Why))
	switch {
	case head.Circuit == "":
		return runs + ". Next is the reservation " + first
	case next == nil, next.Reason == "trial": // Small jobs may go before one that waits for a first run.
	case head.Reason == "passed":
		return runs + ". Next is " + describeNext(next) + " It goes before " + first
	case head.Reason == next.Reason && head.Label == next.ID:
		return runs + ". Next is " + describeNext(next)
	}
	// The head waits for a file, or for a first run. Whether others start before it depends on how long that takes.
	return runs + ". First in the queue is " + first
}

func describeNext(j *admit.JobStatus) string {
	if j.PartitionsDone+j.PartitionsRunning > 0 {
		return fmt.Sprintf("another partition of %s (%s): %s.", name(j.ID), partitions(job{JobStatus: *j}), sentence(j.Why))
	}
	return fmt.Sprintf("%s, which has waited %s: %s.", name(j.ID), duration(j.WaitedSecs), sentence(j.Why))
}

func warnings(r reading) (list []string) {
	if r.Shared != nil && r.Shared.Error != "" {
		list = append(list, "Shared budget: "+sentence(r.Shared.Error)+".")
	}
	if n := r.TraceRecordsDropped; n > 0 {
		list = append(list, "The trace's writer is slow or has failed. Records dropped: "+count(n)+".")
	}
	if n := r.LogLinesDropped; n > 0 {
		list = append(list, "The logger is slow. Lines dropped: "+count(n)+".")
	}
	return list
}

func figures(r reading, usesGPU bool) []figure {
	m, q := r.Memory, r.Queue
	var done, failed, refused, loads, evictions int64
	for i := range r.Circuits {
		c := &r.Circuits[i]
		done, failed, refused = done+c.Jobs.Done, failed+c.Jobs.Failed, refused+c.Jobs.TooLarge+c.Jobs.QueueFull+c.Jobs.TooLate
		loads, evictions = loads+c.SRS.Loads.Count+c.PCE.Loads.Count, evictions+c.SRS.Evictions+c.PCE.Evictions
	}
	resident := figure{"Resident", "unknown", "it cannot be read"}
	if r.resident != nil {
		resident.Value, resident.Note = size.Format(*r.resident), "with child processes"
	}
	if m.UnexplainedBytes > 0 {
		resident.Note = size.Format(m.UnexplainedBytes) + " unexplained"
	}
	total := figure{"Budget", size.Format(m.TotalBytes), when(m.ReserveBytes > 0, size.Format(m.ReserveBytes)+" reserve")}
	if m.UsableBytes < m.TotalBytes {
		total.Note = size.Format(m.UsableBytes) + " usable"
	}
	charged := figure{"Charged", size.Format(m.UsedBytes), "peak " + size.Format(m.PeakBytes)}
	partitions := figure{"Running partitions", count(q.Running), count(q.Synthesizing) + " with a synthesis slot"}
	if usesGPU {
		partitions.Note += ", " + count(q.AwaitingGPU) + " awaiting a GPU"
	}
	var notes []string
	if n := partlyRunning(r); n > 0 {
		notes = append(notes, count(n)+" partly running")
	}
	if q.Requests > 0 {
		notes = append(notes, "and "+count(q.Requests)+english.PluralWord(q.Requests, " reservation", " reservations"))
	}
	queue := figure{"Waiting jobs", count(q.Jobs), strings.Join(notes, ", ")}
	return []figure{
		total, charged, resident, partitions, queue,
		{"Jobs done", count(done), count(failed) + " failed, " + count(refused) + " refused"},
		{"Loads", count(loads), count(evictions) + " evicted"},
	}
}

// The most characters that are shown of users' text, which may be of any length.
const (
	longestName     = 200
	longestSentence = 400
)

func sentence(s string) string { return text.ShowShort(s, longestSentence) }

func name(id string) string {
	if id == "" {
		return "(unnamed)"
	}
	return text.ShowShort(id, longestName)
}

func count[N int | int64](n N) string { return humanize.Comma(int64(n)) }

func duration(secs float64) string {
	switch d := time.Duration(secs * float64(time.Second)); {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", secs)
	case d < time.Hour:
		return fmt.Sprintf("%dm %ds", d/time.Minute, d%time.Minute/time.Second)
	default:
		return fmt.Sprintf("%dh %dm", d/time.Hour, d%time.Hour/time.Minute)
	}
}

func mean(h admit.Histogram) string {
	if h.Count == 0 {
		return ""
	}
	return duration(h.SumSecs / float64(h.Count))
}
