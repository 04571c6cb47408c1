package share

import (
	"errors"
	"flag"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

var (
	seeds = flag.Int("seeds", 150, "how many seeds the simulation runs")
	seed  = flag.Uint64("seed", 0, "run only this seed")
)

const simTotal = 100

// A world runs the real protocol for several members in virtual time. Each use of the
// store is a step, and between any two a member may be overtaken, stopped or killed.
type world struct {
	rand    *rand.Rand
	now     time.Time
	members []*simMember
	granted int
}

type simJob struct {
	bytes    int64
	first    bool // its size is not known, so it takes most of the room
	priority ledger.Priority
	takes    time.Duration
	ends     time.Time
}

// A simMember is a process, as both the store and the holder of its protocol.
type simMember struct {
	*world
	id       ID
	protocol protocol
	resume   func() (struct{}, bool)
	end      func()
	yield    func(struct{}) bool

	wakeAt                time.Time
	asleep, rung          bool
	stopped, dead         bool
	record                *Record
	damaged, cannotWrite  bool
	reserve, key          int64
	hasReserve, keyLoaded bool
	queue, running        []simJob
	atOnce                int
	ceilings              Ceilings
}

var errKilled = errors.New("killed")

// step lets the other members run. One that has been killed never comes back.
func (m *simMember) step() {
	if !m.yield(struct{}{}) {
		panic(errKilled)
	}
}

func (m *simMember) write(r Record) error {
	m.step()
	if m.cannotWrite {
		return errors.New("the disk is full")
	}
	m.record = &r
	m.damaged = false
	return nil
}

func (m *simMember) list() (ids []ID, _ error) {
	m.step()
	for _, other := range m.members {
		if other != m && other.record != nil {
			ids = append(ids, other.id)
		}
	}
	return ids, nil
}

func (m *simMember) read(id ID) (Record, error) {
	m.step()
	switch other := m.members[id-1]; {
	case other.dead:
		return Record{}, errGone
	case other.damaged:
		return Record{}, errDamaged
	default:
		return *other.record, nil
	}
}

func (m *simMember) ring(id ID) {
	m.step()
	m.members[id-1].rung = true
}

// charged is the member's true use, which the protocol never sees.
func (m *simMember) charged() (sum int64) {
	if m.hasReserve {
		sum += m.reserve
	}
	if m.keyLoaded {
		sum += m.key
	}
	for _, j := range m.running {
		sum += j.bytes
	}
	return sum
}

func (m *simMember) Usage() Usage {
	u := Usage{Total: simTotal, Held: m.charged(), AtOnce: m.atOnce}
	if m.hasReserve {
		u.Fixed = m.reserve
	}
	switch rest := u.Held - u.Fixed; {
	case len(m.running) > 0:
		u.Running = rest
	case len(m.queue) > 0:
		u.Evictable[Awaited] = rest
	default:
		u.Evictable[Idle] = rest
	}
	switch {
	case m.reserve > 0 && !m.hasReserve:
		u.Want, u.Priority = m.reserve, ledger.Critical
	case len(m.queue) > 0:
		u.Want, u.Priority = m.queue[0].bytes, m.queue[0].priority
		if m.queue[0].first {
			room := max(m.ceilings.FirstRunRoom(0, false), 1)
			u.Want, u.Passable = room-room/8, room/8
		}
		if !m.keyLoaded {
			u.Want += m.key
		}
	}
	return u
}

func (m *simMember) SetCeilings(c Ceilings) { m.ceilings = c }

func (m *simMember) Take(n, _ int64) bool {
	m.step()
	if want := m.Usage().Want; want == 0 || want > n {
		return false
	}
	if m.reserve > 0 && !m.hasReserve {
		m.hasReserve = true
		return true
	}
	j := m.queue[0]
	if j.first {
		j.bytes = n
	}
	j.ends = m.now.Add(j.takes)
	m.queue = m.queue[1:]
	m.running = append(m.running, j)
	m.keyLoaded = true
	m.granted++
	return true
}

func (m *simMember) Evict(int64) {
	if len(m.running) == 0 && m.keyLoaded {
		m.keyLoaded = false
		m.rung = true
	}
}

// live is Member.run in virtual time.
func (m *simMember) live(yield func(struct{}) bool) {
	defer func() {
		if v := recover(); v != nil && v != any(errKilled) {
			panic(v)
		}
	}()
	m.yield = yield
	_ = m.write(Record{})
	m.protocol.round()
	for {
		m.asleep = true
		m.wakeAt = m.now.Add(m.protocol.pause())
		m.step()
		m.asleep = false
		if m.rung {
			m.rung = false
			m.protocol.round()
		} else {
			m.protocol.poll()
		}
	}
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{rand: rand.New(rand.NewPCG(seed, 12)), now: time.Unix(1e9, 0)}
	t.Cleanup(func() {
		for _, m := range w.members {
			m.end()
		}
	})
	return w
}

func (w *world) join(follows bool, jobs ...simJob) *simMember {
	m := &simMember{world: w, id: ID(len(w.members) + 1), queue: jobs}
	m.protocol = protocol{store: m, holder: m, now: func() time.Time { return w.now }}
	m.protocol.self.ID = m.id
	m.protocol.self.Follows = follows
	m.resume, m.end = iter.Pull(m.live)
	w.members = append(w.members, m)
	return m
}

// joinAtRandom adds a single command, or a daemon with a key and perhaps a reserve.
func (w *world) joinAtRandom() {
	isDaemon := w.rand.IntN(2) == 0
	m := w.join(isDaemon)
	jobs := 1
	if isDaemon {
		jobs += w.rand.IntN(10)
		m.key = w.rand.Int64N(30)
		if len(w.members) <= 2 {
			m.reserve = w.rand.Int64N(10)
		}
	} else {
		m.atOnce = w.rand.IntN(3)
	}
	for range jobs {
		m.queue = append(m.queue, simJob{
			bytes:    1 + w.rand.Int64N(50),
			first:    !isDaemon && w.rand.IntN(3) == 0,
			priority: ledger.Low + ledger.Priority(w.rand.IntN(4)),
			takes:    time.Duration(w.rand.Int64N(int64(300 * time.Millisecond))),
		})
	}
}

// advance runs one step of a random member, or lets time pass until one has something to do.
func (w *world) advance() {
	var ready []*simMember
	next := w.now.Add(beat)
	for _, m := range w.members {
		if m.dead || m.stopped {
			continue
		}
		before := len(m.running)
		m.running = slices.DeleteFunc(m.running, func(j simJob) bool { return !j.ends.After(w.now) })
		m.rung = m.rung || len(m.running) < before
		if !m.asleep || m.rung || !m.wakeAt.After(w.now) {
			ready = append(ready, m)
		}
		next = earlier(next, m.wakeAt)
		for _, j := range m.running {
			next = earlier(next, j.ends)
		}
	}
	if len(ready) == 0 {
		w.now = next
		return
	}
	w.now = w.now.Add(10 * time.Microsecond)
	ready[w.rand.IntN(len(ready))].resume()
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// run advances until done, for at most d, and checks after every step that the charges are within the budget.
func (w *world) run(t *testing.T, d time.Duration, done func() bool) bool {
	t.Helper()
	for end := w.now.Add(d); w.now.Before(end); {
		if done() {
			return true
		}
		w.advance()
		var sum int64
		for _, m := range w.members {
			if !m.dead {
				sum += m.charged()
			}
		}
		if sum > simTotal {
			t.Fatalf("%d is charged, of %d:\n%s", sum, simTotal, w)
		}
	}
	return false
}

func never() bool { return false }

func (w *world) String() (s string) {
	for _, m := range w.members {
		s += fmt.Sprintf("%v dead=%v stopped=%v queued=%d %+v\n", m.id, m.dead, m.stopped, len(m.queue), m.record)
	}
	return s
}

func (w *world) injectFault() {
	switch m := w.members[w.rand.IntN(len(w.members))]; w.rand.IntN(8) {
	case 0:
		m.dead = true
	case 1, 2:
		m.stopped = !m.stopped
	case 3:
		m.damaged = m.record != nil
	case 4:
		m.cannotWrite = m.record != nil && !m.cannotWrite
	default:
		if len(w.members) < 10 {
			w.joinAtRandom()
		}
	}
}

// drained reports whether every member has done all that fits beside reserves and stopped members.
func (w *world) drained() bool {
	for _, m := range w.members {
		if m.dead || m.stopped {
			continue
		}
		needs := m.charged() + m.Usage().Want
		for _, other := range w.members {
			switch {
			case other == m || other.dead:
			case other.stopped && other.record != nil:
				needs += (&Peer{Record: *other.record}).taken()
			case other.hasReserve:
				needs += other.reserve
			}
		}
		if len(m.running) > 0 || m.Usage().Want > 0 && needs <= simTotal {
			return false
		}
	}
	return true
}

func TestASharedBudgetIsOneBudgetAndDrains(t *testing.T) {
	first, last := uint64(1), uint64(*seeds)
	if *seed != 0 {
		first, last = *seed, *seed
	}
	granted := 0
	for s := first; s <= last; s++ {
		t.Run(fmt.Sprint("-seed=", s), func(t *testing.T) {
			w := newWorld(t, s)
			for range 2 + w.rand.IntN(4) {
				w.joinAtRandom()
			}
			w.run(t, 10*time.Second, func() bool {
				if w.rand.IntN(150) == 0 {
					w.injectFault()
				}
				return false
			})

			for _, m := range w.members {
				m.cannotWrite = false
				m.damaged = m.damaged && !m.stopped // a stopped member cannot mend its file, and then no one may go on
			}
			if !w.run(t, time.Minute, w.drained) {
				t.Fatalf("work that fits beside the stopped members did not run:\n%s", w)
			}
			for _, m := range w.members {
				m.stopped = false
			}
			w.run(t, time.Minute, w.drained)
			if slices.ContainsFunc(w.members, func(m *simMember) bool { return !m.dead && len(m.queue)+len(m.running) > 0 }) {
				t.Fatalf("work is left:\n%s", w)
			}
			granted += w.granted
		})
	}
	t.Logf("%d simulated jobs ran", granted)
}

func stream(n int, bytes int64) []simJob {
	jobs := make([]simJob, n)
	for i := range jobs {
		jobs[i] = simJob{bytes: bytes, takes: time.Duration(50+i%7*10) * time.Millisecond}
	}
	return jobs
}

func (m *simMember) started() bool { return len(m.queue) == 0 }

func TestStreamsOfSmallJobsDoNotStarveALargeOne(t *testing.T) {
	w := newWorld(t, 1)
	w.join(true, stream(1000, 10)...)
	w.join(true, stream(1000, 7)...)
	w.run(t, time.Second, never)
	large := w.join(false, simJob{bytes: 95})
	if !w.run(t, 200*time.Millisecond, large.started) {
		t.Fatalf("it still waits after the jobs that ran have ended:\n%s", w)
	}
}

func TestSmallWorkPassesAFirstRunThatWaitsAndDoesNotDelayIt(t *testing.T) {
	w := newWorld(t, 1)
	holder := w.join(false, simJob{bytes: 50, takes: 5 * time.Second})
	w.run(t, time.Second, holder.started)
	first := w.join(false, simJob{first: true, takes: time.Second})
	w.run(t, 10*time.Millisecond, never)
	small := w.join(true, stream(10000, 5)...)
	w.run(t, 4*time.Second, never)
	if done := 10000 - len(small.queue); done < 80 || first.started() {
		t.Fatalf("%d small jobs have run:\n%s", done, w)
	}
	if !w.run(t, 1100*time.Millisecond, first.started) {
		t.Fatalf("the first run still waits:\n%s", w)
	}
}

func TestAFirstRunStopsWaitingForWorkThatNeverEnds(t *testing.T) {
	w := newWorld(t, 1)
	server := w.join(false, simJob{bytes: 36, takes: time.Hour})
	w.run(t, time.Second, server.started)
	first := w.join(false, simJob{first: true, takes: time.Hour})
	if w.run(t, LongRun-time.Second, first.started) || !w.run(t, 3*time.Second, first.started) || first.charged() != 56 {
		t.Fatalf("it did not take most of the rest, once the other had run long:\n%s", w)
	}
}

func TestKinStartSlowlyAndHoldUpNoOneElse(t *testing.T) {
	w := newWorld(t, 1)
	for range 5 {
		w.join(false, simJob{bytes: 10, takes: time.Hour}).atOnce = 2
	}
	w.run(t, time.Second, never)
	stranger := w.join(false, simJob{bytes: 70, takes: time.Second})
	w.run(t, 5*time.Second, never)
	if w.granted != 3 || !stranger.started() {
		t.Fatalf("%d have started, want two of the kin and the stranger:\n%s", w.granted, w)
	}
	w.members[slices.IndexFunc(w.members, (*simMember).started)].dead = true
	if !w.run(t, 100*time.Millisecond, func() bool { return w.granted == 4 }) {
		t.Fatalf("no one has taken the dead one's place:\n%s", w)
	}
}

func TestAnIdleKeyGoesWhenAnotherMemberOutgrowsItsShare(t *testing.T) {
	w := newWorld(t, 1)
	daemon := w.join(true, simJob{bytes: 1})
	daemon.key = 50
	command := w.join(false, simJob{bytes: 10, takes: time.Hour})
	w.run(t, time.Second, never)
	command.running[0].bytes = 60
	command.rung = true
	for range 100 {
		w.advance()
	}
	if daemon.keyLoaded {
		t.Fatalf("the key is still loaded:\n%s", w)
	}
}

func TestWaitersAreServedByPriorityThenArrival(t *testing.T) {
	w := newWorld(t, 1)
	w.join(false, simJob{bytes: 100, takes: time.Second})
	var waiters []*simMember
	for _, p := range []ledger.Priority{ledger.Low, ledger.Normal, ledger.Critical, ledger.Normal, ledger.High} {
		w.run(t, 10*time.Millisecond, never)
		waiters = append(waiters, w.join(false, simJob{bytes: 60, priority: p, takes: time.Second}))
	}
	for _, i := range []int{2, 4, 1, 3, 0} {
		before := w.granted
		w.run(t, 2*time.Second, func() bool { return w.granted > before })
		if !waiters[i].started() {
			t.Fatalf("waiter %d was not next:\n%s", i, w)
		}
	}
}

func TestAKilledHoldersMemoryReachesAllWhoFitWithin100ms(t *testing.T) {
	w := newWorld(t, 1)
	holder := w.join(false, simJob{bytes: 100, takes: time.Hour})
	w.run(t, time.Second, holder.started)
	for range 10 {
		w.join(false, simJob{bytes: 10, takes: time.Hour})
	}
	w.run(t, 5*time.Second, never)
	holder.dead = true
	if !w.run(t, 100*time.Millisecond, func() bool { return w.granted == 11 }) {
		t.Fatalf("some still wait:\n%s", w)
	}
}

func TestALongLineKeepsItsOrder(t *testing.T) {
	w := newWorld(t, 1)
	for range 2 * farBack {
		w.join(false, simJob{bytes: 60, takes: 2 * time.Second})
		w.run(t, 10*time.Millisecond, never)
	}
	for i, m := range w.members[1:] {
		if !w.run(t, 2100*time.Millisecond, m.started) || w.granted != i+2 {
			t.Fatalf("waiter %d was not next:\n%s", i+1, w)
		}
	}
}

func TestAStoppedWaiterLosesItsTurnAndGetsItBack(t *testing.T) {
	w := newWorld(t, 1)
	holder := w.join(false, simJob{bytes: 50, takes: 10 * time.Second})
	w.run(t, time.Second, holder.started)
	large := w.join(false, simJob{bytes: 90})
	w.run(t, time.Second, never)
	large.stopped = true
	small := w.join(false, simJob{bytes: 20})
	if !w.run(t, 2*beat+grace+time.Millisecond, small.started) {
		t.Fatalf("the stopped waiter blocks the line:\n%s", w)
	}
	large.stopped = false
	if !w.run(t, 10*time.Second, large.started) {
		t.Fatalf("it was never served:\n%s", w)
	}
}
