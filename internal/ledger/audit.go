package ledger

import (
	"errors"
	"fmt"
)

// Audit recounts the running sums over entries and waiters, and returns what disagrees.
// It walks the whole ledger, so only tests call it.
func (l *Ledger) Audit() error {
	tx := l.Lock()
	defer tx.Leave()
	var errs []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}

	var tiers [Recent + 1]usage
	var bytes, named int64
	var loading, going, waiters int
	for _, e := range l.entries.all.Values() {
		check(e.state != Absent && e.tier == e.tierNow() && e.pins >= 0, "%q is misfiled", e.Label)
		check(e.tier != Recent || e.charged == 0 || e.place != 0 || l.idle.lru.Contains(e), "%q is idle, but not in the order", e.Label)
		check(!e.state.InEviction() || e.pins == 0, "%q is evicted while in use", e.Label)
		tiers[e.tier].add(e.charged, e.chargedAs)
		bytes += e.charged
		if e.state.InLoad() {
			loading++
		} else if e.state.InEviction() || e.state == Resting {
			going++
		}
	}
	for _, h := range l.holders.byName {
		check(h.members > 0 && h.Bytes >= 0, "%+v has %d members", h.Holder, h.members)
		named += h.Bytes
	}
	for i := range l.queue.lines {
		waiters += l.queue.lines[i].Len()
	}
	check(tiers == l.idle.tiers, "the tiers are %v, but a recount gives %v", l.idle.tiers, tiers)
	check(bytes == l.entries.bytes && (bytes == l.used.all || bytes < l.used.all && l.holds > 0), "entries have %d of %d bytes", bytes, l.used.all)
	check(named == l.holders.named && named <= l.used.all, "names have %d of %d bytes", named, l.used.all)
	check(loading == l.entries.loading && going == l.entries.going, "%d entries are loading and %d going", loading, going)
	check(waiters == l.queue.count, "%d wait, not %d", waiters, l.queue.count)
	check(l.fastPathLimit < 0 || waiters == 0 && l.fastPathLimit <= l.used.all+tx.Room(Normal), "the fast path is open")
	return errors.Join(errs...)
}
