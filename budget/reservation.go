package budget

import (
	"context"

	"github.com/headroom-go/headroom/internal/ledger"
)

// A Reservation is bytes held from a budget. It is a small value: its copies are the same
// reservation, and a zero or released one holds nothing and does no harm.
type Reservation struct{ hold ledger.Hold }

// Release gives all the bytes back. It never waits, and may be called twice.
func (r Reservation) Release() { r.hold.Release() }

// Bytes returns how much is held.
func (r Reservation) Bytes() int64 { return r.hold.Bytes() }

// Shrink gives n bytes back early. It is an error, and changes nothing, to give back more than is held.
func (r Reservation) Shrink(n int64) error { return r.hold.Shrink(n) }

// TryGrow adds n bytes if they are free now. It skips the queue, whose head may
// be waiting for this very reservation, and it never evicts.
func (r Reservation) TryGrow(n int64) bool { return r.hold.TryGrow(n) }

// Offer ends the reservation but leaves its bytes charged as idle memory, in the one
// least-recently-used order that all offers and caches of the budget share.
//
// When the room is needed, evict is called on a goroutine of its own. It should try-lock whatever
// guards the memory. If that fails it returns false, and is called again a little later; otherwise
// it frees the memory and returns true, and the bytes are credited. A panic counts as true.
func (r Reservation) Offer(evict func() bool) Offer {
	return Offer{r.hold.Offer(evictor(evict))}
}

type evictor func() bool

func (f evictor) Evict() bool { return f() }

// Load is never called: no request can name an offer.
func (evictor) Load(context.Context) {}

// An Offer is idle memory that the budget may evict. The zero Offer holds nothing.
type Offer struct{ entry *ledger.Entry }

// Withdraw takes the memory back into use. It returns false if the memory has been evicted, or
// withdrawn already. If the evictor is running, Withdraw waits for its answer. After two seconds it
// returns false, and the evictor is called until it has freed the memory.
func (o Offer) Withdraw() (Reservation, bool) {
	if o.entry == nil {
		return Reservation{}, false
	}
	h, ok := o.entry.Withdraw()
	return Reservation{h}, ok
}
