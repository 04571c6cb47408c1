package engine

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/vtime"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestABacklogMatchesASortedList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b backlog
		var sorted []*Job
		var seq int64
		draw := func(t *rapid.T) int {
			if len(sorted) == 0 {
				t.Skip()
			}
			return rapid.IntRange(0, len(sorted)-1).Draw(t, "job")
		}
		insert := func(t *rapid.T) {
			seq++
			j := &Job{ticket: ledger.Ticket{Seq: seq}}
			j.turn = rapid.Int64Range(0, 9).Draw(t, "turn")
			b.insert(j)
			j.inBacklog.setWeight(seq)
			sorted = append(sorted, j)
			slices.SortStableFunc(sorted, func(a, b *Job) int { return int(a.turn - b.turn) })
		}
		t.Repeat(map[string]func(*rapid.T){
			"insert": insert, "insert more": insert,
			"remove": func(t *rapid.T) {
				i := draw(t)
				b.remove(sorted[i])
				sorted = slices.Delete(sorted, i, i+1)
			},
			"": func(t *rapid.T) {
				lt.Equal(t, "the order is the same", slices.Equal(b.root.appendFirst(nil, 1000), sorted), true)
				turn := rapid.Int64Range(0, 9).Draw(t, "up to")
				var want tally
				var wantNext *Job
				for _, j := range sorted {
					if j.turn > turn {
						wantNext = j
						break
					}
					want = want.plus(tally{1, j.ticket.Seq})
				}
				got, next := b.upTo(turn)
				lt.Equal(t, "the sum", got, want)
				lt.Equal(t, "the next job", next, wantNext)
			},
		})
	})
}

func (n *backlogNode) depth() int {
	if n == nil {
		return 0
	}
	return 1 + max(n.children[0].depth(), n.children[1].depth())
}

func TestALongQueueIsShallowAndItsTenantsLeaveNothingBehind(t *testing.T) {
	world := new(inert)
	e, err := New(Settings{Total: 1, Slots: 1, Runtime: new(vtime.Clock)})
	lt.Is(t, err, nil)
	c := e.Add(Spec{ID: "c", WorkingSet: 1, Keyless: true}, Files{}, world)
	jobs := make([]Job, 100_000)
	for i := range jobs {
		jobs[i] = Job{ID: fmt.Sprint(i), Tenant: fmt.Sprint(i % 10_000), Circuit: c, Partitions: 1, Deadline: time.Hour, Waker: world}
		lt.Is(t, e.Submit(&jobs[i]), nil)
	}
	lv := e.level(ledger.Normal)
	lt.Equal(t, "tenants", lv.tenants, 10_000)
	lt.Equal(t, "no job is more than 60 steps deep", lv.backlog.root.depth() <= 60, true)
	lt.Is(t, e.Audit(), nil)

	for i := range jobs {
		p, err := e.Take(&jobs[i])
		lt.Is(t, err, nil)
		if i%2 == 0 && p != nil {
			p.End(Done, nil)
			p.Free([2]*Buffers{})
		} else if p != nil {
			p.Free([2]*Buffers{})
			p.End(Failed, ledger.ErrClosed)
		}
		e.Stop(&jobs[i], ledger.ErrClosed)
	}
	lt.Equal(t, "what is left", [...]int{lv.tenants, c.unfinished, e.jobs}, [3]int{})
	lt.Equal(t, "the maps have gone", lv.named.byName == nil && e.byID.byName == nil, true)
}
