package faultsim

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

var errRemoved, errFetch = errors.New("the circuit was removed"), errors.New("the fetch failed")

// A circuit is the engine's driver for one, and what is really true of its files and partitions.
type circuit struct {
	*engine.Circuit
	w          *world
	files      engine.Files
	values     [2]*value // the newest, by Kind
	size       int64     // its working set; 0 until an unsized one has been measured
	correction engine.Correction
	urgency    ledger.Priority // of the jobs that have waited during its present loads
	fetching   [2]bool         // by Kind
	removed    bool
	timed      bool // a partition has ended
}

func (w *world) addCircuit() {
	spec := engine.Spec{
		ID: "c" + strconv.Itoa(len(w.circuits)), WorkingSet: w.between(2, 20), ExtractionSet: w.between(1, 20),
		Priority:  pick(w, ledger.Low, ledger.Normal, ledger.Normal, ledger.Normal, ledger.High, ledger.Critical),
		GPUMemory: pick(w, 0, w.between(1, 5), w.between(1, 11)), Keyless: w.rng.IntN(8) == 0,
	}
	c := &circuit{w: w, files: engine.Files{
		HasSRS: true, SRSBytes: w.between(1, 60), PCEBytes: w.between(1, 30), PCE: pick(w, engine.Nowhere, engine.File, engine.Extractor),
	}}
	if spec.Priority == ledger.Critical {
		spec.WorkingSet, c.files.SRSBytes, c.files.PCEBytes = w.between(2, 4), w.between(1, 4), w.between(1, 4)
	}
	if c.size, spec.EarlyRelease = spec.WorkingSet, w.between(0, spec.WorkingSet); w.rng.IntN(8) == 0 {
		spec.WorkingSet, c.size, spec.EarlyRelease = engine.Unsized, 0, 0
		c.files.MeasureSRS = !spec.Keyless && w.rng.IntN(2) == 0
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
}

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
	var doomed []*job
	switch {
	case w.fault("failed fetch"):
		if err = errFetch; kind == engine.SRS {
			doomed = slices.DeleteFunc(w.waiting(), func(j *job) bool { return j.c != c })
		}
	case kind == engine.SRS:
		c.files.HasSRS, c.files.Fetch[kind] = true, false
	default:
		c.files.PCE, c.files.Fetch[kind] = engine.File, false
	}
	w.look(c)
	w.check()
	for _, j := range doomed {
		j.mayFail = true
	}
	c.fetching[kind] = false
	w.e.Fetched(c.Circuit, kind, err)
	w.check()
	require(!slices.ContainsFunc(doomed, func(j *job) bool { return !j.ended }), "6: one failed fetch fails all who wait for it")
}

// look tells the engine of c's files, which may just have changed.
func (w *world) look(c *circuit) {
	if size := pick(w, &c.files.SRSBytes, &c.files.PCEBytes); *size > 0 && w.fault("changed file") {
		*size = max(*size+w.between(-5, 20), 1)
	}
	w.e.UpdateFiles(c.Circuit, func(f *engine.Files) { *f = c.files })
}

// measured gives an unsized circuit its working set, as the monitor does when a partition ends.
func (w *world) measured(c *circuit) {
	if c.size == 0 && !w.fault("spoiled measurement") {
		w.note("measured circuit")
		c.size = w.between(2, 20)
		w.e.SetSize(c.Circuit, engine.Size{Largest: c.size, Usual: c.size, Least: c.size, LeastUntil: math.MaxInt64, AtOnce: 1000})
		w.check()
	}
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
	return scale(size, c.correction.Charged)
}

// pad is what it must leave free beyond that.
func (c *circuit) pad(size int64) int64 { return scale(size, c.correction.Pad) }

func scale(n int64, by float64) int64 { return int64(math.Round(float64(n) * by)) }

// awaitsQuiet reports whether j may be waiting for a first run or a first load: its own, or another's.
func (w *world) awaitsQuiet(j *job) bool {
	firstLoad := func(v *value) bool { return v.c != nil && v.loadsForUnder(engine.TrialTime) && v.c.files.MeasureSRS }
	if slices.ContainsFunc(w.grants, (*grant).unsized) || slices.ContainsFunc(w.values, firstLoad) {
		return true
	}
	first := j.size() == 0 || j.c.files.MeasureSRS && j.key().State() == ledger.Absent
	return first && w.last.Partitions+w.last.Loading > 0
}

// quietensFor reports whether jobs of the given rank may be waiting for a measurement.
// The machine would never be quiet if they went past a job that awaits that.
func (w *world) quietensFor(rank ledger.Priority) bool {
	return slices.ContainsFunc(w.jobs, func(j *job) bool {
		return !j.ended && j.c != nil && j.rank >= rank && !j.c.fetching[engine.SRS] && w.awaitsQuiet(j)
	})
}

func (g *grant) unsized() bool { return g.Partition != nil && g.size == 0 }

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
