package faultsim

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

// The checks read the ledger only through Snapshot, and work out what is right from the world's own
// account. Each message begins with the number of its promise in docs/architecture.md.

func (w *world) check() {
	require(w.failure == "", string(w.failure))
	s := w.l.Snapshot(w.entries...)
	if w.logf != nil {
		w.logf("%v %+v %+v", w.Now(), s.Stats, s.Entries)
	}
	admitted := w.observe(&s)
	w.checkCharges(&s)
	w.checkAdmissions(&s, admitted)
	w.checkProgress(&s)
	w.checkEvictions(&s)
	w.last = s
	w.seen["check"]++
}

func (w *world) jobOf(h ledger.Holder) *job {
	i, _ := strconv.Atoi(h.Label)
	return w.jobs[i]
}

func (j *job) waits() bool { return !j.ended && j.admitted < j.Count }

// observe notices refusals, and returns the jobs that were granted something in this step.
func (w *world) observe(s *ledger.Snapshot) (admitted []*job) {
	for _, j := range w.jobs {
		j.pending = 0
	}
	for _, h := range s.Holders {
		if h.Pending {
			w.jobOf(h).pending++
		}
	}
	for _, j := range w.jobs {
		if !j.ended && j.pending == 0 {
			if _, _, err := w.l.Take(&j.Waiter); err != nil {
				j.ended = true
				require(!errors.Is(err, errPCE), "7: the PCE never fails a job")
				require(errors.Is(err, errSRS) || errors.Is(err, ledger.ErrTooLarge) && !w.couldFit(j),
					"2: a job is refused only if it can never fit, or its SRS failed")
			}
		}
		require(!j.ended || j.pending == 0, "2: a job that has ended holds nothing")
		if j.taken+j.pending > j.admitted {
			admitted = append(admitted, j)
		}
		j.admitted = j.taken + j.pending
	}
	for i, v := range w.values {
		if s.Entries[i].InUse || w.last.Entries[i].InUse {
			v.lastBusy = w.Now()
		}
	}
	return admitted
}

func (w *world) couldFit(j *job) bool {
	least := j.Bytes
	if j.c != nil {
		least = j.c.WorkingSet + j.c.files.SRSBytes
	}
	if j.Priority != ledger.Critical {
		least += w.l.Stats().Reserve
	}
	return least <= w.total
}

func (w *world) checkCharges(s *ledger.Snapshot) {
	var allocated, expected int64
	slots := 0
	for _, g := range w.grants {
		allocated, expected = allocated+g.bytes, expected+g.bytes
		if g.slot {
			slots++
		}
	}
	for _, h := range s.Holders {
		switch {
		case h.Pending:
			expected += h.Bytes
			if j := w.jobOf(h); j.c != nil && j.Priority != ledger.Critical {
				slots++
			}
		case h.Label == "buffers":
			expected += h.Entry.Owner.(*buffers).bytes
		}
	}
	for _, b := range w.pooled {
		allocated += b.bytes
	}
	for i, v := range w.values {
		allocated += v.bytes
		if e := s.Entries[i]; e.State == ledger.Loading {
			require(e.Bytes >= v.bytes, "1: a load is charged before it allocates")
			expected += e.Bytes
		} else {
			require(!v.loading && v.ready == (e.State != ledger.Absent), "6: the ledger knows what is loaded")
			expected += v.bytes
		}
	}
	require(s.Used == expected, "1: usage is the sum of the live charges")
	require(allocated <= s.Used, "1: every byte is charged")
	require(s.Used <= max(w.last.Used, w.total), "1: usage never rises past the total")
	require(slots <= w.settings.Slots, "1: no more partitions synthesize than there are slots")
}

// unusedReserve is what must stay free for critical work. An extraction is not critical work.
// One that the ledger has yet to start cannot be told from a load, so the answer has two bounds.
func (w *world) unusedReserve(s *ledger.Snapshot) (least, most int64) {
	least, most = s.Reserve, s.Reserve
	for _, h := range s.Holders {
		if h.Entry == nil && w.jobOf(h).Priority != ledger.Critical || h.Entry != nil && !h.Entry.Urgent {
			continue
		}
		if i := slices.Index(w.entries, h.Entry); i >= 0 && s.Entries[i].State == ledger.Loading {
			if v := w.values[i]; v.building {
				continue
			} else if !v.loading {
				most += h.Bytes
			}
		}
		least, most = least-h.Bytes, most-h.Bytes
	}
	return max(least, 0), max(most, 0)
}

// checkRoom is for the moment after something has been granted.
func (w *world) checkRoom(s *ledger.Snapshot, critical bool, ceiling int64) {
	require(s.Used <= w.total, "1: nothing starts past the total")
	if !critical {
		reserve, _ := w.unusedReserve(s)
		require(s.Used+reserve <= w.total, "4: ordinary work leaves the reserve free")
		require(s.Used+reserve <= ceiling, "1: ordinary work does not start past a squeeze")
	}
}

func (w *world) checkAdmissions(s *ledger.Snapshot, admitted []*job) {
	for _, j := range admitted {
		ceiling := w.lone
		if j.c != nil && s.Partitions > 1 && len(admitted) == 1 {
			ceiling = w.ceiling
		}
		w.checkRoom(s, j.Priority == ledger.Critical, ceiling)
		if j.c != nil && j.Priority < ledger.High && w.Now() < w.rationEnds {
			require(w.ration > 0, "ordinary partitions do not start beyond the ration")
			w.ration--
		}
		earlier := true
		for _, other := range w.jobs {
			if earlier = earlier && other != j; other == j || !other.waits() {
				continue
			}
			require(other.Priority <= j.Priority, "4: a higher priority goes first")
			if earlier && other.Priority == j.Priority {
				w.checkPass(s, j, other)
			}
		}
	}
	for _, c := range w.circuits {
		if least := c.WorkingSet + c.files.SRSBytes; c.Priority == ledger.Critical && w.settings.Reserve == engine.AutoReserve {
			require(s.Reserve >= least || s.Reserve+least > w.total, "4: the reserve covers a critical circuit")
		}
	}
}

func resident(e ledger.EntryInfo) bool { return e.State == ledger.Loading || e.State == ledger.Ready }

func (w *world) checkPass(s *ledger.Snapshot, by, passed *job) {
	w.note("pass")
	require(by.c != nil && passed.c != nil && by.Priority != ledger.Critical, "4: only ordinary jobs pass and are passed")
	its, own := slices.Index(w.values, passed.c.srs), slices.Index(w.values, by.c.srs)
	// A job that went before both may have started the load in this very step.
	loadedIt := func(j *job) bool {
		first := j.Priority > passed.Priority || slices.Index(w.jobs, j) < slices.Index(w.jobs, passed)
		return j.c == by.c && j.pending > 0 && first
	}
	require(w.last.Entries[own].State != ledger.Absent || slices.ContainsFunc(w.jobs, loadedIt), "4: a job passes only if its SRS is resident")
	require(!resident(w.last.Entries[its]) || !resident(s.Entries[its]), "4: a job whose SRS is resident is not passed")
	if passed.passedAt < 0 {
		passed.passedAt = w.Now()
	}
	require(w.Now() < passed.passedAt+w.settings.MaxBypass, "4: no job is passed for longer than max_bypass")
}

// worstShortfall is the most that any waiter of the highest priority can lack, and that priority.
func (w *world) worstShortfall(s *ledger.Snapshot) (worst int64, top ledger.Priority) {
	top = ledger.Low - 1
	_, reserve := w.unusedReserve(s)
	for _, j := range w.jobs {
		if !j.waits() || j.Priority < top {
			continue
		}
		short := s.Used + j.Bytes - w.total
		if j.Priority != ledger.Critical {
			short += reserve + w.total - min(w.total, w.ceiling)
		}
		if c := j.c; c != nil {
			i := slices.Index(w.values, c.srs)
			short += c.WorkingSet + c.extra
			if !resident(s.Entries[i]) {
				short += c.files.SRSBytes
			}
			if !resident(s.Entries[i+1]) && c.files.PCE != engine.Nowhere {
				short += c.files.PCEBytes
				if c.files.PCE == engine.Extractor {
					short += c.ExtractionSet
				}
			}
		}
		if j.Priority > top || short > worst {
			worst, top = short, j.Priority
		}
	}
	return worst, top
}

func (w *world) checkProgress(s *ledger.Snapshot) {
	waiting, loading, pending := 0, false, false
	for _, v := range w.values {
		loading = loading || v.loading
	}
	at, more := w.Next()
	settled := w.tasks == 0 && !w.inTask && (!more || at > w.Now())
	for _, j := range w.jobs {
		if j.waits() {
			waiting++
			require(w.couldFit(j), "2: what can never fit is refused at once")
		}
		if pending = pending || j.pending > 0; j.pending > 0 && settled && j.c != nil {
			require(j.c.srs.loading || j.c.pce.loading && !j.c.pce.building, "7: a partition waits for its loads, and for no extraction")
		}
	}
	require(s.Waiting == waiting, "2: no waiter is lost")
	if waiting == 0 || w.tasks > 0 {
		return
	}
	worst, top := w.worstShortfall(s)
	if w.ration == 0 && w.Now() <= w.rationEnds && top < ledger.High && s.NextUp != nil {
		return
	}
	require(worst > 0 || top != ledger.Critical && s.Synthesizing == w.settings.Slots, "2: the head does not wait while it fits")
	require(len(w.grants) > 0 || pending || loading || w.lone < w.total || w.Now()-w.lastMiss < time.Second,
		"2: the machine is not left idle while work waits")
}

func (w *world) checkEvictions(s *ledger.Snapshot) {
	var leaving, largest, running int64
	young := false
	for i, e := range s.Entries {
		if e.State != ledger.Leaving {
			continue
		}
		require(!e.InUse, "5: an entry in use is never evicted")
		v := w.values[i]
		if v.entry.Urgent {
			continue // within the reserve, it may make less room than its size
		}
		leaving += e.Bytes
		if w.last.Entries[i].State != ledger.Leaving {
			largest = max(largest, e.Bytes)
			young = young || w.Now()-v.lastBusy < w.settings.MinIdle
		}
	}
	if largest == 0 {
		return
	}
	_, reserve := w.unusedReserve(s)
	over := s.Used + reserve - min(w.total, w.ceiling)
	worst, top := w.worstShortfall(s)
	require(leaving-largest < max(worst, over), "5: only the shortfall is evicted")
	for _, h := range s.Holders {
		if h.Class != nil && w.jobOf(h).Priority != ledger.Critical {
			running += h.Bytes
		}
	}
	var rest int64 // of any one job, which counts while several wait
	for _, j := range w.jobs {
		if j.c != nil && j.waits() && max(s.Jobs, w.last.Jobs) > 1 {
			rest = max(rest, int64(j.Count-1)*j.c.WorkingSet)
		}
	}
	require(!young || over > 0 || top >= ledger.High || worst+rest > running, "5: a recently used entry is spared if running work frees enough")
}
