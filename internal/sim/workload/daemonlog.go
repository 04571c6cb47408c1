package workload

import (
	"time"

	"github.com/headroom-go/headroom/internal/sim/cuzklog"
	"github.com/headroom-go/headroom/internal/trace"
)

func fromLog(p *cuzklog.Parser) (*builder, error) {
	log, err := p.Finish(MaxJobs)
	if err != nil {
		return nil, err
	}
	b := newBuilder(DaemonLog)
	b.Warnings = log.Warnings
	for i, run := range log.Runs {
		if i == 0 {
			b.GPUs = run.GPUs
		}
		h := unknownSettings()
		h.Budget, h.Slots = run.Budget, run.Slots
		b.beginRun(h)
		for _, l := range run.Loads {
			b.addLoad(trace.Load{Circuit: l.Circuit, Kind: kindOf(l.Extraction), Extraction: l.Extraction, Start: l.Start, Duration: l.Duration})
		}
		for _, e := range run.Evictions {
			b.addEviction(trace.Eviction{Circuit: e.Circuit, Kind: kindOf(e.PCE), At: e.At})
		}
		for _, j := range run.Jobs {
			b.addLoggedJob(j)
			if err := checkPartitions(j.Partitions); err != nil {
				return nil, &lineError{j.Line, err}
			}
			if err := b.checkLimits(); err != nil {
				return nil, &lineError{j.Line, err}
			}
		}
	}
	return b, nil
}

func kindOf(pce bool) trace.Kind {
	if pce {
		return trace.PCE
	}
	return trace.SRS
}

func (b *builder) addLoggedJob(j cuzklog.Job) {
	a := Arrival{
		ID: j.ID, Circuit: j.Circuit, At: j.Arrived, Line: j.Line, Partitions: j.Partitions,
		Priority: j.Priority, HasPriority: j.HasPriority, Ended: b.end(j.Ended),
		Timings: make([]Timing, len(j.Work)),
	}
	if j.Failed {
		a.Outcome = trace.Failed
	} else if j.Ended != cuzklog.Unknown {
		a.Outcome = trace.Done
	}
	for i, w := range j.Work {
		var proveStarted time.Duration = Unknown
		if w.GPU != cuzklog.Unknown {
			proveStarted = w.Ended - w.GPU
		}
		a.Timings[i] = b.timing(Timing{
			Admitted: w.Admitted, Started: w.Started, Synthesized: w.Synthesized, ProveStarted: proveStarted, Ended: w.Ended,
			Index: int32(w.Index), Failed: w.Failed,
		})
	}
	b.addJob(a)
}
