package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// Keys are otherwise evicted only when their bytes are wanted. A circuit's Spec.KeepLoaded has the ledger
// never evict its SRS for others, and Settings.UnloadAfter gives idle files back to the host.

// keptBeside is the bytes of other circuits' keys that are kept.
func (e *Engine) keptBeside(c *Circuit) int64 {
	kept, _ := e.tx.Unavailable(ledger.Reserved, &c.values[SRS].Entry)
	return kept
}

// unloading is a value's part in unloading.
type unloading struct {
	stopIdleTimer func()
	unloaded      bool // it is on its way out for being idle
}

// followIdleness is called when v's state has changed. A use does not touch the timer, which only looks when it fires.
func (e *Engine) followIdleness(v *value) {
	timed := v.State().Usable() && !v.Keep && v.Owner != nil && e.settings.UnloadAfter > 0
	switch {
	case timed && v.stopIdleTimer == nil:
		e.unloadIn(v, e.settings.UnloadAfter)
	case !timed && v.stopIdleTimer != nil:
		v.stopIdleTimer()
		v.stopIdleTimer = nil
	}
	if v.unloaded && v.State() == ledger.Absent {
		v.unloaded = false
		e.tx.Reclaim() // No waiter asks for the bytes, so they would stay resident.
	}
}

func (e *Engine) unloadIn(v *value, d time.Duration) {
	v.stopIdleTimer = e.tx.After(min(d, mostWork), func() { e.unloadIfIdle(v) })
}

// unloadIfIdle evicts v, and the buffers that its circuit has pooled, unless it has been used or a job waits for it.
func (e *Engine) unloadIfIdle(v *value) {
	c, idle := v.circuit, e.tx.Idle(&v.Entry)
	if c.unfinished > 0 {
		idle = 0
	}
	if idle < e.settings.UnloadAfter {
		e.unloadIn(v, e.settings.UnloadAfter-idle)
		return
	}
	v.stopIdleTimer = nil
	v.unloaded = true
	e.tx.MarkForEviction(&v.Entry)
	for phase := range c.pools {
		for _, b := range c.pools[phase].Values() {
			e.tx.MarkForEviction(&b.entry)
		}
	}
}
