// Package metrics shows an [admit.Controller] to Prometheus.
//
// The collector holds no state: each scrape is one call of [admit.Controller.Status], so admission
// pays nothing for being watched. Labels are circuit IDs and fixed words, never job IDs or tenants, so the
// limit on circuits bounds the number of series. Every series is there from the first scrape.
//
// To collect from two controllers, or to change the "headroom_" prefix, register through
// [prometheus.WrapRegistererWith] or [prometheus.WrapRegistererWithPrefix].
package metrics

import (
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headroom-go/headroom/admit"
)

// NewCollector returns a collector of c's metrics.
func NewCollector(c *admit.Controller) prometheus.Collector { return collector{c} }

type collector struct{ c *admit.Controller }

// descs is every metric that describe has made.
var descs []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	d := prometheus.NewDesc("headroom_"+name, help, labels, nil)
	descs = append(descs, d)
	return d
}

var (
	total       = describe("budget_bytes", "All that may be charged.")
	usable      = describe("usable_bytes", "The budget, or less while the host has no room for it.")
	reserve     = describe("urgent_reserve_bytes", "The part of the budget kept for critical work.")
	used        = describe("used_bytes", "Bytes charged, by kind.", "kind")
	peak        = describe("peak_bytes", "The most that has been charged at once.")
	unexplained = describe("unexplained_bytes", "Resident memory that is charged to no one.")

	queuedJobs     = describe("queued_jobs", "Jobs with partitions still to admit.")
	queuedRequests = describe("queued_requests", "Requests waiting on the budget directly.")
	headWait       = describe("queue_head_wait_seconds", "How long the first in the queue has waited; 0 if no one waits.")
	running        = describe("running_partitions", "Partitions that hold a grant.")
	synthesizing   = describe("synthesizing_partitions", "Partitions that hold a synthesis slot.")
	awaitingGPU    = describe("partitions_awaiting_gpu", "Partitions that wait for a GPU turn.")
	turns          = describe("gpu_turns", "GPU turns under way.", "device")
	turnsEnded     = describe("gpu_turns_total", "GPU turns that have ended.", "device")
	gpuBusy        = describe("gpu_busy_seconds_total", "Time for which the device had a turn.", "device")
	misses         = describe("try_lock_misses_total", "Evictions put off because the memory's lock was held.")
	dropped        = describe("trace_records_dropped_total", "Trace records that could not be written.")
	droppedLines   = describe("log_lines_dropped_total", "Log lines that the handler was too slow for.")

	charged     = describe("partition_charge_bytes", "What the circuit's next partition is charged.", "circuit")
	ended       = describe("jobs_total", "Accepted jobs that have ended, by outcome.", "circuit", "outcome")
	refusals    = describe("refusals_total", "Jobs refused, by reason.", "circuit", "reason")
	waits       = describe("job_wait_seconds", "Time from a job's arrival to the start of its first partition.", "circuit")
	gpuWaits    = describe("gpu_wait_seconds", "Time that partitions waited for a GPU turn.", "circuit")
	extractions = describe("extractions_total", "PCEs extracted.", "circuit")
	preemptions = describe("preemptions_total", "Partitions that were stopped before they were done.", "circuit")
	lost        = describe("preempted_seconds_total", "Time that those partitions had run.", "circuit")

	resident     = describe("loaded_bytes", "Bytes charged for the circuit's SRS or PCE, loaded or loading.", "circuit", "kind")
	loads        = describe("loads_total", "Loads that succeeded.", "circuit", "kind")
	loadTimes    = describe("load_duration_seconds", "Time taken by loads that succeeded.", "circuit", "kind")
	loadFailures = describe("load_failures_total", "Loads and extractions that failed.", "circuit", "kind")
	evictions    = describe("evictions_total", "Evictions.", "circuit", "kind")
)

func (collector) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range descs {
		ch <- d
	}
}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	out, s := scrape(ch), c.c.Status()

	m := s.Memory
	out.gauge(total, m.TotalBytes)
	out.gauge(usable, m.UsableBytes)
	out.gauge(reserve, m.ReserveBytes)
	out.gauge(peak, m.PeakBytes)
	out.gauge(unexplained, m.UnexplainedBytes)
	out.gauge(used, m.SRSBytes, "srs")
	out.gauge(used, m.PCEBytes, "pce")
	out.gauge(used, m.WorkingSetBytes, "working_set")
	out.gauge(used, m.PooledBytes, "pooled")
	out.gauge(used, m.OtherBytes, "other")

	q := s.Queue
	out.gauge(queuedJobs, int64(q.Jobs))
	out.gauge(queuedRequests, int64(q.Requests))
	out.gauge(running, int64(q.Running))
	out.gauge(synthesizing, int64(q.Synthesizing))
	out.gauge(awaitingGPU, int64(q.AwaitingGPU))
	for _, gpu := range byDevice(s.GPUs) {
		device := strconv.Itoa(gpu.Device)
		out.gauge(turns, int64(gpu.Turns), device)
		out.counter(turnsEnded, gpu.TurnsEnded, device)
		out <- prometheus.MustNewConstMetric(gpuBusy, prometheus.CounterValue, gpu.BusySecs, device)
	}
	var waited float64
	if q.Head != nil {
		waited = q.Head.WaitedSecs
	}
	out <- prometheus.MustNewConstMetric(headWait, prometheus.GaugeValue, waited)
	out.counter(misses, s.TryLockMisses)
	out.counter(dropped, s.TraceRecordsDropped)
	out.counter(droppedLines, s.LogLinesDropped)

	srsBytes, pceBytes := byCircuit(s.Allocations.SRS), byCircuit(s.Allocations.PCE)
	for _, cs := range s.Circuits {
		id := label(cs.Circuit)
		out.gauge(charged, cs.ChargedBytes, id)
		out.counter(ended, cs.Jobs.Done, id, "done")
		out.counter(ended, cs.Jobs.Failed, id, "failed")
		out.counter(ended, cs.Jobs.Cancelled, id, "cancelled")
		out.counter(refusals, cs.Jobs.TooLarge, id, "too_large")
		out.counter(refusals, cs.Jobs.QueueFull, id, "queue_full")
		out.counter(refusals, cs.Jobs.TooLate, id, "too_late")
		out.histogram(waits, cs.Waits, id)
		out.histogram(gpuWaits, cs.GPUWaits, id)
		out.counter(extractions, cs.Extractions, id)
		out.counter(preemptions, cs.Preemptions.Count, id)
		out <- prometheus.MustNewConstMetric(lost, prometheus.CounterValue, cs.Preemptions.SumSecs, id)
		out.file(cs.SRS, srsBytes[cs.Circuit], id, "srs")
		out.file(cs.PCE, pceBytes[cs.Circuit], id, "pce")
	}
}

// byDevice adds up a device that the config lists twice: one duplicate series fails the whole scrape.
func byDevice(list []admit.GPUStatus) map[int]admit.GPUStatus {
	sums := map[int]admit.GPUStatus{}
	for _, gpu := range list {
		sum := sums[gpu.Device]
		sums[gpu.Device] = admit.GPUStatus{
			Device: gpu.Device, Turns: sum.Turns + gpu.Turns, TurnsEnded: sum.TurnsEnded + gpu.TurnsEnded, BusySecs: sum.BusySecs + gpu.BusySecs,
		}
	}
	return sums
}

func byCircuit(list []admit.Allocation) map[string]int64 {
	bytes := make(map[string]int64, len(list))
	for _, a := range list {
		bytes[a.Circuit] += a.Bytes
	}
	return bytes
}

// label quotes an ID that is not UTF-8, which Prometheus refuses. An ID that begins with a quote
// is quoted too, so that no two IDs share a label: one duplicate fails the whole scrape.
func label(id string) string {
	if !utf8.ValidString(id) || id != "" && id[0] == '"' {
		return strconv.Quote(id)
	}
	return id
}

// A scrape is where one collection's metrics go.
type scrape chan<- prometheus.Metric

func (out scrape) gauge(d *prometheus.Desc, n int64, labels ...string) {
	out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(n), labels...)
}

func (out scrape) counter(d *prometheus.Desc, n int64, labels ...string) {
	out <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(n), labels...)
}

func (out scrape) histogram(d *prometheus.Desc, h admit.Histogram, labels ...string) {
	buckets := make(map[float64]uint64, len(h.Buckets))
	for _, b := range h.Buckets {
		buckets[b.Secs] = uint64(b.Count)
	}
	out <- prometheus.MustNewConstHistogram(d, uint64(h.Count), h.SumSecs, buckets, labels...)
}

func (out scrape) file(f admit.FileStatus, bytes int64, labels ...string) {
	out.gauge(resident, bytes, labels...)
	out.counter(loads, f.Loads.Count, labels...)
	out.histogram(loadTimes, f.Loads, labels...)
	out.counter(loadFailures, f.LoadFailures, labels...)
	out.counter(evictions, f.Evictions, labels...)
}
