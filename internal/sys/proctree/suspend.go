package proctree

import (
	"sync"
	"time"
)

var (
	// gate is held for reading while a command starts or the clock is read. Suspend closes it.
	gate sync.RWMutex
	// epoch moves on by the length of each suspension.
	epoch = time.Now()
)

// Now reads a clock that stands still during [Suspend], so that no grace or time limit runs out meanwhile.
func Now() time.Duration {
	gate.RLock()
	defer gate.RUnlock()
	return time.Since(epoch)
}

// Suspend freezes every tree while it calls f, and lets no command start.
// A program that stops itself, as on Ctrl-Z, does so in f: its commands would otherwise grow unwatched.
func Suspend(f func()) {
	gate.Lock()
	defer gate.Unlock()
	began := time.Now()
	var frozen []*Tree
	for _, value := range trees.Range {
		t := value.(*Tree)
		t.mu.Lock()
		t.members.search()
		t.members.freeze()
		frozen = append(frozen, t)
	}
	f()
	for _, t := range frozen {
		if !t.paused {
			t.members.thaw()
		}
		t.mu.Unlock()
	}
	epoch = epoch.Add(time.Since(began))
}

// Pause freezes the tree until [Tree.Resume], or until it is asked to stop.
func (t *Tree) Pause() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.paused && !t.stopping && !t.ended {
		t.paused = true
		t.members.freeze()
	}
}

// Resume reports whether the tree was paused.
func (t *Tree) Resume() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.paused {
		return false
	}
	t.paused = false
	t.members.thaw()
	return true
}
