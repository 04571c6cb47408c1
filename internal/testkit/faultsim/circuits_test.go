package faultsim

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

var errRemoved, errFetch = errors.New("the circuit was removed"), errors.New("the fetch failed")

// A circuit is the engine's driver for one, and what is really true of its files and partitions.
type circuit struct {
	*engine.Circuit
	w          *world
	files      engine.Files
	values     [2]*value       // the newest, by Kind
	size       int64           // its working set; 0 until an unsized one has been measured
	uses       int64           // what a partition really takes
	estimate   *adapt.Estimate // nil unless it is unsized
	readings   int
	failures   []time.Duration // when the first runs that did not end well were freed
	spawns     bool            // its partitions are child processes
	correction engine.Correction
	urgency    ledger.Priority // of the jobs that have waited during its present loads
	fetching   [2]bool         // by Kind
	removed    bool
	timed      bool // a partition has ended
}

func (w *world) addCircuit() {
	spec := engine.Spec{
		ID: "c" + strconv.Itoa(len(w.circuits)), WorkingSet: w.mib(2, 20), ExtractionSet: w.mib(1, 20),
		Priority:  pick(w, ledger.Low, ledger.Normal, ledger.Normal, ledger.Normal, ledger.High, ledger.Critical),
		GPUMemory: pick(w, 0, w.between(1, 5), w.between(1, 11)), Keyless: w.rng.IntN(8) == 0,
	}
	c := &circuit{w: w, files: engine.Files{
		HasSRS: true, SRSBytes: w.mib(1, 60), PCEBytes: w.mib(1, 30), PCE: pick(w, engine.Nowhere, engine.File, engine.Extractor),
	}}
	if spec.Priority == ledger.Critical {
		spec.WorkingSet, c.files.SRSBytes, c.files.PCEBytes = w.mib(2, 4), w.mib(1, 4), w.mib(1, 4)
	}
	c.uses = spec.WorkingSet
	c.spawns = w.hasChildren && w.rng.IntN(4) > 0
	if w.rng.IntN(8) == 0 {
		spec.WorkingSet = engine.Unsized
		c.files.MeasureSRS = !spec.Keyless && w.rng.IntN(2) == 0
	} else {
		c.size = c.uses
	}
	if !c.spawns {
		spec.EarlyRelease = w.mib(0, c.size>>20)
	}
	if spec.Keyless {
		w.note("keyless circuit")
		c.files.SRSBytes = 0
	} else if w.rng.IntN(6) == 0 {
		c.files.HasSRS, c.files.Fetch[engine.SRS] = false, true
	}
	c.files.Fetch[engine.PCE] = c.files.PCE == engine.Nowhere && w.rng.IntN(3) == 0
	c.Circuit = w.e.Add(spec, c.files, c)
	c.values[engine.SRS].ready = spec.Keyless
	w.circuits = append(w.circuits, c)
	if spec.WorkingSet == engine.Unsized {
		w.watch(c)
	}
}

// steady reports whether c's partitions use what they are charged.
func (c *circuit) steady() bool { return c.estimate == nil && !c.spawns }

func (w *world) removeCircuit(c *circuit) {
	if !c.removed {
		w.note("removed circuit")
		c.removed = true
		w.e.Remove(c.Circuit, errRemoved)
	}
}

func (c *circuit) Bind(kind engine.Kind, e *ledger.Entry) { c.values[kind] = c.w.own(c, kind, e) }

func (c *circuit) Fetch(kind engine.Kind) {
	w := c.w
	require(w.task != nil, "3: owners are called only from background work")
	require(!c.fetching[kind] && c.files.Fetch[kind], "6: only a missing file is fetched, and once for all who wait")
	w.note("fetch")
	d := w.upTo(time.Minute)
	if c.fetching[kind] = true; w.fault("hung fetch") {
		d = faultsEnd
	}
	_ = w.sleep(d) // nothing cancels it
	var err error
	var failing []*job
	switch {
	case w.fault("failed fetch"):
		if err = errFetch; kind == engine.SRS {
			failing = slices.DeleteFunc(w.waiting(), func(j *job) bool { return j.c != c })
		}
	case kind == engine.SRS:
		c.files.HasSRS, c.files.Fetch[kind] = true, false
	default:
		c.files.PCE, c.files.Fetch[kind] = engine.File, false
	}
	w.look(c)
	w.check()
	for _, j := range failing {
		j.mayFail = true
	}
	c.fetching[kind] = false
	w.e.Fetched(c.Circuit, kind, err)
	w.check()
	require(!slices.ContainsFunc(failing, func(j *job) bool { return !j.ended }), "6: one failed fetch fails all who wait for it")
}

// look tells the engine of c's files, which may just have changed.
func (w *world) look(c *circuit) {
	if size := pick(w, &c.files.SRSBytes, &c.files.PCEBytes); *size > 0 && w.fault("changed file") {
		*size = max(*size+w.mib(-5, 20), 1)
	}
	w.e.UpdateFiles(c.Circuit, func(f *engine.Files) { *f = c.files })
}

// size is the working set of j's next partition, or 0 if that is to be measured.
func (j *job) size() int64 {
	if j.WorkingSet > 0 {
		return j.WorkingSet
	}
	return j.c.size
}

// excess is the most that a partition of the given working set is charged beyond it.
func (c *circuit) excess(size int64) int64 {
	if c.spawns {
		return anySize
	}
	return scale(size, c.correction.Charged)
}

// excess is the same for a partition that runs. One that was stopped before keeps what it was granted.
func (g *grant) excess() int64 {
	if g.bare() {
		return anySize
	}
	if g.Stops > 0 {
		return max(g.job.c.excess(g.size), g.size)
	}
	return g.job.c.excess(g.size)
}

// pad is what it must leave free beyond that.
func (c *circuit) pad(size int64) int64 { return scale(size, c.correction.Pad) }

func scale(n int64, by float64) int64 { return int64(math.Round(float64(n) * by)) }

// awaitsQuiet reports whether j may be waiting for a measurement, its own or another's, or for its slow start.
func (w *world) awaitsQuiet(j *job) bool {
	measuring := func(g *grant) bool { return g.unsized() || g.alone }
	firstLoad := func(v *value) bool {
		return v.c != nil && v.loadsForUnder(engine.TrialTime+time.Second) && v.c.files.MeasureSRS
	}
	if slices.ContainsFunc(w.grants, measuring) || slices.ContainsFunc(w.values, firstLoad) {
		return true
	}
	first := j.measured() || j.c.files.MeasureSRS && j.key().State() == ledger.Absent
	return first && w.last.Partitions+w.last.Loading > 0
}

// quietensFor reports whether jobs of the given rank may be waiting for a measurement.
// The machine would never be quiet if they went past a job that awaits that.
func (w *world) quietensFor(rank ledger.Priority) bool {
	return slices.ContainsFunc(w.jobs, func(j *job) bool {
		return !j.ended && j.c != nil && j.rank >= rank && !j.c.fetching[engine.SRS] && w.awaitsQuiet(j)
	})
}

// backsOff reports whether j may be waiting because its circuit's first runs have failed more than once.
func (w *world) backsOff(j *job) bool {
	n := len(j.c.failures)
	return j.measured() && j.c.size == 0 && j.rank < ledger.Critical && n > 1 && w.Now() <= j.c.failures[n-1]+engine.TrialTime
}

func (g *grant) unsized() bool { return g.Partition != nil && g.size == 0 }

// bare reports whether g may be charged what the process is seen to grow by, room or no room.
func (g *grant) bare() bool { return g.unsized() && g.job.Preemptible }

func (w *world) checkCircuits() {
	for _, j := range w.waiting() {
		require(j.c == nil || !j.c.removed, "2: a removed circuit's jobs fail at once")
	}
	for _, v := range w.values {
		if v.c != nil && v.c.removed && v.Owner != nil && !v.used() {
			require(!v.State().Usable() || v.Marked(), "1: a removed circuit's values go once they are idle")
		}
	}
}
