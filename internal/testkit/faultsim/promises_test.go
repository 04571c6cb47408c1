package faultsim

import (
	"errors"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

// The checks work out what is right from the world's own account and the states of the entries. They use
// bounds, not the rules' arithmetic. A message begins with the number of its promise in docs/architecture.md.

// keep saves a broken promise for the next check.
func (w *world) keep(ok bool, promise string) {
	if !ok {
		w.failure = promise
	}
}

func (w *world) check() {
	require(w.failure == "", w.failure)
	for _, v := range w.values {
		needs := func(j *job) bool { return !j.ended && (j.leased == v || j.c == v.c && j.c != nil) }
		require(v.State() != ledger.Loading || v.was == ledger.Loading || slices.ContainsFunc(w.jobs, needs), "6: a value is loaded only on demand")
	}
	w.observe()
	// Stopping a job before it has taken its grant makes two changes of one step, which hides their order.
	oneChange := len(w.woken) == 0 || w.woken[0].c == nil || w.rng.IntN(4) > 0 || !w.fault("late cancel")
	if !oneChange {
		w.cancel(w.woken[0])
		w.observe()
	}
	older := len(w.grants)
	for len(w.woken) > 0 {
		j := w.woken[0]
		w.woken = w.woken[1:]
		w.collect(j)
	}
	s := w.e.Stats()
	if w.logf != nil {
		w.logf("%v %+v", w.Now(), w.e.Report(20))
	}
	w.checkCharges(&s)
	w.last = s
	w.checkCircuits()
	w.checkTurns()
	w.checkPreemption()
	if oneChange {
		w.checkAdmissions(w.grants[:older], w.grants[older:])
		w.checkEvictions()
	}
	w.checkProgress()
	for _, v := range w.values {
		v.was = v.State()
	}
	w.seen["check"]++
}

func (w *world) observe() {
	for _, v := range w.values {
		if v.State() == ledger.Cancelling && v.was != ledger.Cancelling {
			v.cancelledAt = w.Now()
		}
		if v.underWay() && !v.loading {
			v.since = w.Now()
		}
	}
	for _, c := range w.circuits {
		if !c.loads() {
			c.urgency = ledger.Low
		}
	}
	for _, j := range w.waiting() {
		if j.c != nil && j.c.loads() {
			j.c.urgency = max(j.c.urgency, j.rank)
		}
	}
}

func (c *circuit) loads() bool {
	return c.values[engine.SRS].underWay() || c.values[engine.PCE].underWay()
}

func (w *world) waiting() []*job {
	return slices.DeleteFunc(slices.Clone(w.jobs), func(j *job) bool { return j.ended })
}

func (w *world) refused(j *job, err error) {
	if j.ended {
		return
	}
	w.note("refusal")
	j.fail()
	_, most := w.smallestTotal(j)
	if errors.Is(err, ledger.ErrTooLarge) && j.stops > 0 {
		w.note("outgrown child")
	}
	if j.kills > 3 || j.stops >= 32 {
		return // Nothing is tried for ever.
	}
	require(errors.Is(err, ledger.ErrTooLarge) && most > w.total || (errors.Is(err, errLoad) || errors.Is(err, errFetch)) && j.mayFail ||
		errors.Is(err, errRemoved) && j.c.removed || errors.Is(err, ledger.ErrTooLarge) && j.c != nil && w.needsOfGPU(j.c) > w.gpuSize() ||
		errors.Is(err, ledger.ErrClosed) && w.shut || errors.Is(err, ledger.ErrStuck) && j.leased != nil && j.leased.State() == ledger.Stuck,
		"2, 7, 11: a job is refused only if it can never fit, its SRS failed, its circuit has gone, or the budget is shut")
}

// smallestTotal bounds the total that j could run in.
func (w *world) smallestTotal(j *job) (least, most int64) {
	least, most = j.request.Bytes, j.request.Bytes
	if v := j.key(); j.c != nil {
		least, most = j.refusedBy()
		most += max(j.c.files.SRSBytes, v.bytes)
		if v.ready {
			least += min(j.c.files.SRSBytes, v.bytes)
		} else {
			least += j.c.files.SRSBytes
		}
	} else if v != nil {
		most = max(v.Size, v.bytes)
	}
	reserve := w.e.Stats().Reserve
	if j.rank < ledger.Critical || j.rank == ledger.Critical && w.settings.Reserve == engine.AutoReserve {
		least += reserve
	}
	if j.rank < ledger.Reserved {
		most += reserve
	}
	return least, most
}

func (w *world) checkCharges(s *engine.Stats) {
	var want engine.Stats
	var mostExcess int64
	for _, g := range w.grants {
		require(!slices.ContainsFunc(g.values, func(v *value) bool { return !v.ready }), "6: a grant's values are loaded")
		if want.Used += g.bytes; g.Partition != nil {
			want.Partitions, want.PartitionBytes = want.Partitions+1, want.PartitionBytes+g.bytes
			mostExcess += g.excess()
		}
		if g.slot {
			want.Synthesizing++
		}
	}
	require(s.Started == s.Partitions, "2: a job is woken for every grant")
	excess := s.PartitionBytes - want.PartitionBytes
	require(0 <= excess && excess <= mostExcess, "1, 8: a partition is charged its measured excess at most, and never its pad")
	want.Used += excess
	for _, b := range w.pooled {
		want.Used += b.Bytes
	}
	for _, v := range w.values {
		if v.Owner == nil {
			require(v.Charged() == 0, "1: no key costs nothing")
			continue
		}
		require(v.Charged() == v.bytes || v.underWay() && v.Charged() > v.bytes, "1: a value is charged before it allocates, and until it is freed")
		require(v.underWay() || !v.loading && v.ready == (v.State() != ledger.Absent), "6: the ledger knows what is loaded")
		if want.Used += v.Charged(); v.c != nil {
			want.FileBytes[v.kind] += v.Charged()
		}
	}
	require(s.Used == want.Used, "1: usage is the sum of the live charges")
	require(s.Used <= max(w.last.Used, w.total)+w.grown || slices.ContainsFunc(w.grants, (*grant).bare),
		"1: usage rises past the total only by what preemptible work has taken")
	w.grown = 0
	require(want.Synthesizing <= w.settings.Slots, "1: no more partitions synthesize than there are slots")
	// A lease that has had its turn is out of the queue.
	all, queued := len(w.waiting()), len(slices.DeleteFunc(w.waiting(), func(j *job) bool { return j.leased != nil && w.awaitsLoad(j) }))
	require(queued <= s.Waiting && s.Waiting <= all && (!w.shut || all == 0), "2: no waiter is lost, or left once the budget is shut")
	require(s.Partitions == want.Partitions && s.Synthesizing == want.Synthesizing &&
		s.FileBytes == want.FileBytes, "the engine's counters agree with the world's")
	if err := w.e.Audit(); err != nil {
		require(false, err.Error())
	}
	for _, c := range w.circuits {
		if least := c.size + c.files.SRSBytes; c.estimate == nil && c.Priority == ledger.Critical && c.files.HasSRS && !c.removed && w.settings.Reserve == engine.AutoReserve {
			require(s.Reserve >= least || s.Reserve+least > w.total, "4: the reserve covers a critical circuit")
		}
	}
}

// unusedReserve bounds what work of the given rank must leave free.
func (w *world) unusedReserve(rank ledger.Priority) (least, most int64) {
	auto := w.settings.Reserve == engine.AutoReserve // then all of it is the critical circuits'
	if least, most = w.last.Reserve, w.last.Reserve; rank == ledger.Reserved {
		return 0, 0
	} else if rank == ledger.Critical && !auto {
		least = 0
	}
	for _, g := range w.grants {
		if j := g.job; j.rank == ledger.Reserved {
			least, most = least-g.bytes-g.excess(), most-g.bytes
		} else if j.rank == ledger.Critical && !auto {
			if least -= g.bytes; j.c != nil {
				least -= g.excess()
			}
		}
	}
	for _, v := range w.values {
		if v.inReserve() {
			if least -= v.Charged(); v.ready {
				most -= v.bytes
			}
		}
	}
	for _, b := range w.pooled {
		if b.c.Priority == ledger.Critical {
			least -= b.Bytes
		}
	}
	return max(least, 0), max(most, 0)
}

// checkRoom is for the moment after something has been granted.
func (w *world) checkRoom(rank ledger.Priority, limit int64) {
	reserve, _ := w.unusedReserve(rank)
	require(w.last.Used+reserve <= w.total, "1, 4: nothing starts past the total, or in a reserve that is not its own")
	require(w.last.Used+reserve <= limit || rank >= ledger.Critical, "1: ordinary work does not start past a squeeze")
}

func (w *world) checkAdmissions(older, admitted []*grant) {
	limit := w.hostLimit // the margin is waived only on an idle machine
	if slices.ContainsFunc(older, func(g *grant) bool { return g.Partition != nil }) {
		limit = w.ceiling
	}
	for _, g := range admitted {
		j := g.job
		if j.leased != nil {
			continue // a pin costs nothing, and may skip the queue
		}
		w.checkRoom(j.rank, limit)
		require(j.c == nil || !w.awaitsGPUQueue(j), "GPU: ordinary synthesis waits while the queue is deep")
		for _, other := range w.waiting() {
			if other.rank < j.rank || other.rank == j.rank && other.index >= j.index || w.awaitsLoad(other) || w.quietensFor(j.rank) || j.c == nil && (w.awaitsSlot(other) || w.padsFrom(other.rank) || w.switchesFor(other)) {
				continue
			}
			require(other.rank == j.rank, "4: a higher priority goes first")
			require(j.c != nil && other.c != nil && j.c != other.c && j.rank < ledger.Critical, "4: only ordinary jobs of another circuit are passed")
			if w.note("pass"); other.passedAt == 0 {
				other.passedAt = w.Now()
			}
			require(w.Now() < other.passedAt+w.settings.MaxBypass, "4: no job is passed for longer than max_bypass")
			require(other.halfway == 0 || w.Now() <= other.halfway, "4: no job is passed beyond half the time to its deadline")
		}
	}
}

func (v *value) loadsForUnder(d time.Duration) bool { return v.underWay() && v.w.Now()-v.since < d }

// awaitsLoad reports whether j may be waiting for a value or a load slot. Only its key may keep it waiting for ever.
func (w *world) awaitsLoad(j *job) bool {
	switch key := j.key(); {
	case j.c == nil:
		return key != nil && key.State() != ledger.Absent
	case j.c.fetching[engine.SRS] || j.c.files.Fetch[engine.SRS]:
		return true
	case key.State().Usable():
		pce, patience := j.c.values[engine.PCE], time.Minute
		if j.rank >= ledger.Critical {
			patience = time.Second
		}
		return pce.loadsForUnder(patience) && !pce.extracting
	case key.State() != ledger.Absent:
		return key.State() != ledger.Stuck
	}
	free := w.settings.Loads
	for _, v := range w.values[2:] {
		if v.loadsForUnder(3*time.Minute) && !v.extracting {
			free--
		}
	}
	return j.rank < ledger.High && w.settings.Loads > 0 && free <= 0
}

// kept bounds the room that j must leave for more urgent jobs whose loads have just begun.
func (w *world) kept(j *job) (bytes int64, slots int) {
	for _, other := range w.jobs {
		if c := other.c; !other.ended && c != nil && other.rank > j.rank &&
			(c.values[engine.SRS].loadsForUnder(time.Minute) || c.values[engine.PCE].loadsForUnder(time.Minute)) {
			bytes, slots = bytes+other.size()+c.excess(other.size()), slots+1
		}
	}
	return bytes, slots
}

func (w *world) awaitsSlot(j *job) bool {
	_, kept := w.kept(j)
	return j.c != nil && (j.rank < ledger.Critical && w.last.Synthesizing+kept >= w.settings.Slots || w.quietensFor(j.rank) || w.awaitsGPUQueue(j) || w.backsOff(j))
}

// pads bounds what j must leave free, for itself, for running partitions and for those whose room is kept.
func (w *world) pads(j *job) (n int64) {
	if j.c == nil {
		return 0
	}
	for _, g := range w.grants {
		if g.Partition != nil {
			n += g.excess() + g.job.c.pad(g.size) // a higher charge is a pad to what runs already
		}
	}
	beside := w.last.Partitions > 0
	for _, other := range w.waiting() {
		if other.c != nil && other.rank > j.rank && other.c.loads() {
			n, beside = n+other.c.pad(other.size()), true
		}
	}
	if beside {
		n += j.c.pad(j.size())
	}
	return n
}

// padsFrom reports whether a job of at least the given rank may be waiting for pads, and others behind it.
func (w *world) padsFrom(rank ledger.Priority) bool {
	return slices.ContainsFunc(w.waiting(), func(j *job) bool { return j.rank >= rank && w.pads(j) > 0 })
}

// need bounds what j's next grant costs, if the values for which gone is true must be loaded.
func (w *world) need(j *job, gone func(*value) bool) int64 {
	c := j.c
	if c == nil {
		if j.leased != nil && gone(j.leased) {
			return j.leased.Size
		}
		return j.request.Bytes
	}
	n, _ := w.kept(j)
	if n += max(j.size(), 1) + c.excess(j.size()); gone(j.key()) {
		n += max(c.files.SRSBytes, j.key().bytes)
	}
	if pce := c.values[engine.PCE]; gone(pce) && c.files.PCE != engine.Nowhere {
		if n += max(c.files.PCEBytes, pce.Charged()); c.files.PCE == engine.Extractor {
			n += c.ExtractionSet
		}
	}
	return n
}

// shortfall bounds what any of the jobs lacks beside used bytes. A request leaves room for a job that it overtakes.
func (w *world) shortfall(jobs []*job, used int64, gone func(*value) bool) int64 {
	var forJob, forRequest int64
	rank := ledger.Reserved
	for _, j := range jobs {
		if rank = min(rank, j.rank); j.c != nil {
			forJob = max(forJob, w.need(j, gone))
		} else {
			forRequest = max(forRequest, w.need(j, gone))
		}
	}
	_, reserve := w.unusedReserve(rank)
	if used += forJob + forRequest + reserve; rank < ledger.Critical {
		return used - min(w.total, w.ceiling)
	}
	return used - w.total
}

func (v *value) inReserve() bool { return v.c != nil && v.c.Priority == ledger.Critical }

func notReady(v *value) bool { return !v.State().Usable() }

// held bounds the bytes that work of the given rank cannot have by evictions, or by cancelling loads.
func (w *world) held(rank ledger.Priority) int64 {
	held := w.last.PartitionBytes
	for _, g := range w.grants {
		held += g.job.request.Bytes
	}
	for _, v := range w.values {
		wanted := slices.ContainsFunc(w.jobs, func(j *job) bool { return !j.ended && j.c == v.c }) || v.extracting
		if wanted = wanted && (v.c == nil && v.underWay() || v.c != nil && v.c.loads() && v.c.urgency >= rank); wanted ||
			v.used() || v.State().InEviction() || v.underWay() && v.State() != ledger.Loading || v.inReserve() {
			held += v.Charged()
		}
	}
	return held
}

// switchesFor reports whether head may be waiting for the stretch of another circuit, whose load is not late.
func (w *world) switchesFor(head *job) bool {
	return w.last.Blocked == engine.Switch && slices.ContainsFunc(w.waiting(), func(j *job) bool {
		return j.c != nil && j.c != head.c && j.rank == head.rank && (j.index < head.index || w.settings.MaxBypass > 0) &&
			(j.c.values[engine.SRS].loadsForUnder(time.Minute) || j.c.values[engine.PCE].loadsForUnder(time.Minute))
	})
}

// checkProgress requires a reason for the first waiter to wait. A hung callback is one only to those who need its value or its memory.
func (w *world) checkProgress() {
	var head *job
	for _, j := range w.waiting() {
		least, _ := w.smallestTotal(j)
		require(least <= w.total, "2: what can never fit is refused at once")
		if !w.awaitsLoad(j) && !w.awaitsSlot(j) && (head == nil || j.rank > head.rank) {
			head = j
		}
	}
	if head == nil || w.unstarted > 0 {
		return
	}
	if w.quietensFor(head.rank) || w.switchesFor(head) {
		return
	}
	rivals := slices.DeleteFunc(w.waiting(), func(j *job) bool { return j.rank < head.rank || j.key() != nil && j.key().underWay() })
	var pads int64
	for _, j := range rivals {
		pads = max(pads, w.pads(j))
	}
	require(w.shortfall(rivals, w.last.Used+pads, notReady) > 0, "2: the head does not wait while it fits")
	evicting := slices.ContainsFunc(w.values, func(v *value) bool {
		return v.State().InEviction() && v.State() != ledger.Stuck || v.State() == ledger.Cancelling && w.Now()-v.cancelledAt < time.Minute
	})
	if evicting || w.Now()-w.lastMiss < time.Second || w.last.Partitions > 0 && head.rank < ledger.High {
		return
	}
	held := w.held(head.rank)
	if pads > 0 {
		return // nothing is evicted for them
	}
	require(w.shortfall(rivals, held, func(*value) bool { return true }) > 0, "2: the head does not wait for what it could evict or cancel")
	require(held > 0 || len(w.grants) > 0 || w.last.Loading > 0 || w.hostLimit < w.total || slices.ContainsFunc(rivals, w.awaitsSlot),
		"2: the machine is not left idle while work waits")
}

func (w *world) checkEvictions() {
	var leaving, largest, running, rest, size int64
	young := false
	for _, v := range w.values {
		// Within the reserve, a value may make less room than its size.
		if !v.State().InEviction() || v.State() == ledger.Stuck || v.Marked() || v.Owner == nil || w.shut || v.inReserve() {
			continue
		}
		if leaving += v.bytes; !v.was.InEviction() {
			largest, young = max(largest, v.bytes), young || w.Now()-v.lastBusy < w.settings.MinIdle
		}
	}
	if largest == 0 {
		return
	}
	waiting, urgent := w.waiting(), false
	over := w.shortfall([]*job{{}}, w.last.Used, notReady)
	worst := max(w.shortfall(waiting, w.last.Used, notReady), over)
	// Neither sum has a pad in it.
	require(leaving-largest < worst, "5, 8: only the shortfall is evicted, and nothing for a pad")
	if w.padsFrom(ledger.Low) {
		w.note("eviction beside a pad")
	}
	for _, g := range w.grants {
		if g.Partition != nil && g.job.rank < ledger.Critical {
			running += g.bytes
		}
	}
	for _, j := range waiting {
		// A lone job's rest counts only once the engine has times to weigh it by.
		if urgent = urgent || j.rank >= ledger.High; j.c != nil && (len(waiting) > 1 || j.foundBusy || j.c.timed) {
			rest, size = rest+int64(j.Partitions), max(size, j.size())
		}
	}
	rest = max(rest-1, 0) * size
	require(!young || over > 0 || urgent || w.last.Loading > 0 || worst+rest > running, "5: a recently used entry is spared if running work frees enough")
}
