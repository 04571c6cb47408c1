package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// sums is all that decide needs to know of the engine, as one request sees it.
type sums struct {
	ledger.Room
	unspared int64 // the room once all had been evicted but what was used within MinIdle
	surplus  int64 // what would stay free beside the request, after only the evictions that it needs
	margin   int64 // what the ceiling keeps free on the host

	sharedLeft int64 // what the other members of a shared budget would leave beside the request

	beside   int   // the running partitions that it minds
	pads     int64 // theirs, and what they are about to grow by
	keptPads int64 // of more urgent jobs that wait for a load
	freeing  int64 // what running partitions that are not critical will free

	trials    int   // under way
	trialPads int64 // theirs
	occupied  int64 // the charges and pads of the work that a trial would run beside

	slots                   int // that are free for it
	gpuQueueFull, switching bool

	recheck time.Duration // if it is positive, time alone may change the verdict then
}

const unlimited = 1 << 30

// gather returns the sums for r. It leaves out two costly ones where decide will not look at them.
func (e *Engine) gather(r *request) sums {
	class := classOf(r.Priority)
	s := sums{
		Room:    e.tx.RoomFor(&r.Need),
		beside:  e.running.all,
		freeing: e.running.ordinaryBytes,
		slots:   unlimited,
	}
	s.sharedLeft = e.share.left(r)
	if class.mindsOthers {
		s.margin = min(e.tx.Total(), e.host.limit) - min(e.tx.Total(), e.host.ceiling)
	}
	if r.circuit != nil {
		e.gatherForPartition(r, &s)
	}
	s.unspared = s.Free
	if s.Free < r.Bytes && r.Bytes <= s.Evictable {
		if class.patient && s.freeing > 0 {
			s.recheckAt(e.tx.Age(&r.Need, e.settings.MinIdle))
		}
		s.unspared = e.tx.RoomAfter(&r.Need, ledger.Stale)
	}
	if s.padsWith(r) > 0 && r.Bytes <= s.Evictable {
		s.surplus = e.tx.Surplus(&r.Need)
	}
	return s
}

// gatherForPartition adds what does not hold back the ledger's own waiters.
func (e *Engine) gatherForPartition(r *request, s *sums) {
	class, kept := classOf(r.Priority), e.keptFrom(r.Priority)
	s.keptPads = kept.pad
	s.pads = ledger.Sum(e.running.pads, e.rising)
	if !class.mindsOthers {
		ln := r.circuit.lane(r.Priority)
		s.beside = ln.running
		s.pads = ledger.Sum(ln.pads, e.rising)
	}
	if class.needsSlot {
		s.slots = e.settings.Slots - e.running.synthesizing - kept.slots
	}
	s.trials = e.trials.count
	s.trialPads = e.trials.pads
	s.occupied = s.freeing + e.running.ordinaryPads + e.rising
	if e.loads.young > 0 {
		s.occupied += e.tx.LoadingBytes()
	}
	s.gpuQueueFull = class.patient && e.gpuQueueIsFull()
	if r.job != nil {
		until := e.switchEnds(r.job)
		s.switching = until > 0
		s.recheckAt(until)
	}
	if r.claim == allRoom {
		s.recheckAt(r.circuit.alone.until)
	}
	if j := r.job; j != nil && r.measured && s.beside == 0 && r.doubt == 0 && e.tx.Now() < j.Since+TrialTime {
		s.recheckAt(j.Since + TrialTime)
	}
}

// recheckAt notes a time at which the sums will change by themselves. It ignores 0.
func (s *sums) recheckAt(t time.Duration) {
	if s.recheck == 0 || 0 < t && t < s.recheck {
		s.recheck = t
	}
}

// without returns the sums that r would see once the partitions of f had ended.
func (s sums) without(f *relief, r *request) sums {
	s.Free += f.charged
	s.Evictable += f.charged + f.files
	s.unspared += f.charged
	s.sharedLeft += f.charged + f.files + f.pads
	s.surplus = max(s.surplus, s.Free-r.Bytes)
	s.freeing -= f.charged
	s.slots += f.slots
	if classOf(r.Priority).mindsOthers {
		s.beside -= f.partitions
		s.pads -= f.pads + f.rising
	}
	s.trials -= f.trials
	s.trialPads -= f.trialPads
	s.occupied -= f.charged + f.pads + f.rising
	return s
}

// padsWith is what must stay free once r is granted. Work that runs alone needs no pad.
func (s *sums) padsWith(r *request) int64 {
	if s.beside == 0 {
		return 0
	}
	return ledger.Sum(s.pads, r.pad)
}
