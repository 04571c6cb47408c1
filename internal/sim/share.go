package sim

import (
	"container/heap"
	"math"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/sim/vtime"
)

// Horizon is where a run gives up. It leaves a Duration room for any one step beyond it.
const Horizon = 100 * 365 * 24 * time.Hour

// Clamp converts nanoseconds, stopping just past the horizon.
func Clamp(ns float64) time.Duration {
	return time.Duration(math.Round(min(ns, 1.01*float64(Horizon))))
}

// Scale returns d times n / per, stopping just past the horizon.
func Scale(d time.Duration, n, per int64) time.Duration {
	return Clamp(float64(d) * float64(n) / float64(per))
}

// Slowdown is how many times as long each of n tasks takes as it would alone.
func Slowdown(contention float64, n int) float64 {
	// The conversion forbids a fused multiply-add, which would round differently on arm64.
	return 1 + float64(contention*float64(max(n-1, 0)))
}

// CPUShare is how much of the machine n syntheses take. One alone takes the contention.
func CPUShare(contention float64, n int) float64 {
	return float64(n) * contention / Slowdown(contention, n)
}

// A share runs tasks that slow each other down. All advance at the same rate, so one counter of
// work done serves them all, and a task's place in the heap never changes.
type share struct {
	clock      *vtime.Clock
	contention float64

	tasks   queue[*task]
	done    float64 // nanoseconds of work that a task running all along would have had
	updated time.Duration
	seq     uint64
	due     time.Duration // when the first task ends
	armed   time.Duration // the earliest tick that is scheduled
	tick    func()
}

type task struct {
	end  float64 // the value of done at which it ends
	seq  uint64
	then func()
}

func (t *task) before(u *task) bool { return t.end < u.end || t.end == u.end && t.seq < u.seq }

const unarmed = time.Duration(math.MaxInt64)

func newShare(clock *vtime.Clock, contention float64) *share {
	s := &share{clock: clock, contention: contention, armed: unarmed}
	s.tick = s.finishDue
	s.tasks.before = (*task).before
	return s
}

// start calls t.then once t has had as much as it would get in the time alone, by itself.
func (s *share) start(t *task, alone time.Duration) {
	s.catchUp()
	s.seq++
	t.end = s.done + float64(alone)
	t.seq = s.seq
	heap.Push(&s.tasks, t)
	s.arm()
}

func (s *share) catchUp() {
	if n := s.tasks.Len(); n == 0 {
		s.done = 0
	} else {
		s.done += float64(s.clock.Now()-s.updated) / Slowdown(s.contention, n)
	}
}

// abandon stops a task that has not ended.
func (s *share) abandon(t *task) {
	s.catchUp()
	heap.Remove(&s.tasks, slices.Index(s.tasks.items, t))
	s.armed = unarmed
	if s.tasks.Len() > 0 {
		s.arm()
	}
}

func (s *share) arm() {
	s.updated = s.clock.Now()
	s.due = s.updated + Clamp(max(s.tasks.items[0].end-s.done, 0)*Slowdown(s.contention, s.tasks.Len()))
	if s.due < s.armed {
		s.armed = s.due
		s.clock.At(s.due, s.tick)
	}
}

// finishDue ends the first task. Ticks are never cancelled, so it may come early or for nothing.
func (s *share) finishDue() {
	if s.clock.Now() != s.armed {
		return
	}
	s.armed = unarmed
	if s.due > s.clock.Now() {
		s.armed = s.due
		s.clock.At(s.due, s.tick)
		return
	}
	t := s.tasks.pop()
	s.done = max(s.done, t.end)
	if s.tasks.Len() > 0 {
		s.arm()
	}
	t.then()
}

// A queue is a heap, for container/heap.
type queue[T any] struct {
	items  []T
	before func(a, b T) bool
}

func (q *queue[T]) Len() int           { return len(q.items) }
func (q *queue[T]) Less(i, j int) bool { return q.before(q.items[i], q.items[j]) }
func (q *queue[T]) Swap(i, j int)      { q.items[i], q.items[j] = q.items[j], q.items[i] }
func (q *queue[T]) Push(v any)         { q.items = append(q.items, v.(T)) }
func (q *queue[T]) pop() T             { return heap.Pop(q).(T) }

func (q *queue[T]) Pop() any {
	last := len(q.items) - 1
	v := q.items[last]
	q.items = q.items[:last]
	return v
}
