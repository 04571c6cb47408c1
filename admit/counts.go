package admit

import (
	"sync/atomic"
	"time"
)

type circuitCounts struct {
	done, failed, cancelled      atomic.Int64
	tooLarge, queueFull, tooLate atomic.Int64
	extractions                  atomic.Int64
	waits, gpuWaits, preemptions histogram
}

type fileCounts struct {
	loads               histogram
	failures, evictions atomic.Int64
}

// bucketBounds span a WinningPoSt's load and a backlog of hours, in seconds.
var bucketBounds = [...]float64{0.001, 0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14400}

type histogram struct {
	counts [len(bucketBounds) + 1]atomic.Int64
	micros atomic.Int64 // nanoseconds would overflow within a deep backlog
}

func (h *histogram) observe(d time.Duration) {
	i, seconds := 0, d.Seconds()
	for i < len(bucketBounds) && seconds > bucketBounds[i] {
		i++
	}
	h.counts[i].Add(1)
	h.micros.Add(d.Microseconds())
}

// A Histogram counts durations.
type Histogram struct {
	Count   int64    `json:"count"`
	SumSecs float64  `json:"sum_secs"`
	Buckets []Bucket `json:"-"`
}

// A Bucket counts the durations of at most Secs, so each includes those before it.
type Bucket struct {
	Secs  float64
	Count int64
}

func (h *histogram) read() Histogram {
	out := Histogram{SumSecs: float64(h.micros.Load()) / 1e6, Buckets: make([]Bucket, len(bucketBounds))}
	for i := range h.counts {
		out.Count += h.counts[i].Load()
		if i < len(bucketBounds) {
			out.Buckets[i] = Bucket{bucketBounds[i], out.Count}
		}
	}
	return out
}
