package share

import (
	"testing"

	"github.com/headroom-go/headroom/internal/ledger"
)

// members numbers usages from 1, in their order of arrival and of last service. The total is 100 unless it is given.
func members(usages ...Usage) (peers []Peer) {
	for i, u := range usages {
		if u.Total == 0 {
			u.Total = 100
		}
		peers = append(peers, Peer{ID: ID(i + 1), Record: Record{Usage: u, Since: int64(i + 1), Served: int64(i + 1)}})
	}
	return peers
}

func evictable(kind int, n int64) (u Usage) {
	u.Held, u.Evictable[kind] = n, n
	return u
}

func TestMembersEvictOnlyWhatLetsTheFirstWaiterStart(t *testing.T) {
	waitsWithKey := evictable(Awaited, 40)
	waitsWithKey.Want = 30
	for name, c := range map[string]struct {
		usages []Usage
		want   []int64
	}{
		"the one served longest ago": {[]Usage{evictable(Idle, 40), evictable(Idle, 40), {Want: 30}}, []int64{10, 0, 0}},
		"several":                    {[]Usage{evictable(Idle, 40), evictable(Idle, 40), {Want: 70}}, []int64{40, 10, 0}},
		"spare memory before keys":   {[]Usage{evictable(Idle, 40), evictable(Spare, 40), {Want: 30}}, []int64{0, 10, 0}},
		"nothing if it would wait":   {[]Usage{evictable(Idle, 20), {Held: 70, Running: 70}, {Want: 50}}, []int64{0, 0, 0}},
		"the later of two with keys": {[]Usage{waitsWithKey, waitsWithKey}, []int64{0, 10}},
		"no awaited key if running work frees enough": {
			[]Usage{{Want: 40}, waitsWithKey, {Held: 30, Running: 30}}, []int64{0, 0, 0},
		},
		"an awaited key for high work": {
			[]Usage{{Want: 40, Priority: ledger.High}, waitsWithKey, {Held: 30, Running: 30}}, []int64{0, 10, 0},
		},
	} {
		l := newLine(members(c.usages...))
		for i, want := range c.want {
			if got := l.toEvict(ID(i + 1)); got != want {
				t.Errorf("%s: member %d evicts %d, want %d", name, i+1, got, want)
			}
		}
	}
}

func TestAMemberWithALargerTotalDoesNotPassOneThatWaits(t *testing.T) {
	l := newLine(members(Usage{Held: 90, Total: 1000}, Usage{Want: 20}, Usage{Want: 20, Total: 1000}))
	if l.mayClaim(2) || l.mayClaim(3) {
		t.Errorf("%d waiters fit, want none", l.fit)
	}
}

func TestCeilingsLeaveOutReservesHoldingsAndEarlierWants(t *testing.T) {
	peers := members(Usage{Held: 30, Fixed: 10, Running: 20}, evictable(Idle, 25), evictable(Idle, 5), Usage{Want: 50}, Usage{})
	peers[2].Silent = true
	got := ceilings(peers[4], peers[:4], 90)
	if want := (Ceilings{Ever: 90, Now: 65, Host: 80, Soon: 75, Keys: 25, InTurn: [4]int64{5, 5, 55, 65}}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAFirstRunsRoomLeavesOutWhatMayNeverBeFreed(t *testing.T) {
	runs := func(n int64) Peer { return members(Usage{Held: n, Running: n})[0] }
	lasting := func(n int64) Peer {
		p := runs(n)
		p.Lasting = true
		return p
	}
	stopped := runs(40)
	stopped.Silent = true
	key := members(evictable(Idle, 60))[0]
	for name, c := range map[string]struct {
		other    Peer
		hasGuess bool
		want     int64
	}{
		"work that will end":        {other: runs(40), want: 100},
		"work that has run long":    {other: lasting(40), want: 60},
		"a stopped member":          {other: stopped, want: 60},
		"but a quarter at least":    {other: lasting(90), want: 25},
		"a reserve, however large":  {other: members(Usage{Held: 90, Fixed: 90})[0], want: 10},
		"an idle key":               {other: key, want: 100},
		"an idle key, with a guess": {other: key, hasGuess: true, want: 40},
	} {
		ceilings := ceilings(members(Usage{})[0], []Peer{c.other}, 100)
		if got := ceilings.FirstRunRoom(0, c.hasGuess); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestIdleMemoryGivesWayWhenTheHostLacksRoomAndThenTheWaiterStarts(t *testing.T) {
	peers := members(evictable(Idle, 50), Usage{Want: 30})
	peers[0].Resident = 50
	peers[1].Total = totalFor(peers[1], peers[:1], hostsTotal(10, peers[1], peers[:1]))
	if n := newLine(peers).toEvict(1); n != 20 {
		t.Errorf("%d is evicted, want 20", n)
	}
	if total := totalFor(members(Usage{Want: 30})[0], nil, 10); total != 30 {
		t.Errorf("alone on a host with room for 10, its total is %d", total)
	}
}
