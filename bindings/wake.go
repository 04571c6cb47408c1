//go:build unix

package bindings

// #include "shim.h"
import "C"

import "sync"

// A wakeUp is a call that headroom_poll has promised.
type wakeUp struct {
	wake C.callback
	arg  C.uintptr_t
}

// One goroutine makes all the calls. Each goroutine that is in C takes a thread, so
// ten thousand waiters woken at once could otherwise take thousands.
var waking struct {
	sync.Mutex
	due     []wakeUp
	running bool
}

func wakeLater(wakeUps []wakeUp) {
	if len(wakeUps) == 0 {
		return
	}
	waking.Lock()
	defer waking.Unlock()
	if waking.due = append(waking.due, wakeUps...); !waking.running {
		waking.running = true
		go wakeAll()
	}
}

func wakeAll() {
	for {
		waking.Lock()
		due := waking.due
		waking.due, waking.running = nil, len(due) > 0
		waking.Unlock()
		if len(due) == 0 {
			return
		}
		for _, w := range due {
			C.call_wake(w.wake, w.arg)
		}
	}
}
