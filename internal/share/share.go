// Package share lets the processes of one host draw on one budget, through a folder and with no daemon.
// It knows no job: a [Holder] says what it holds and what it wants, and is told when it may take that.
//
// Each member has one small file, its [Record], which only it writes. It keeps the file locked, and the
// kernel drops the lock when the member's processes have gone; whoever finds a file unlocked removes it.
// No member ever waits for a lock, so one that is stopped at any point stops no other.
//
// To take more memory, a member goes through three steps (protocol.go):
//
//  1. It reads all records. It must wait in line unless its want fits beside all that is held, and
//     beside the wants of those ahead of it. The line is ordered by priority, then arrival.
//  2. It writes its want as a claim.
//  3. It reads all records again, and takes the memory only if all that is held or claimed fits its total.
//
// Of two members that claim at once, the later to write sees the other's claim, so they never both
// take the last bytes. A record that cannot be read might hold anything, so no one takes more meanwhile.
// A member that has been served goes to the back of the line, and what it frees is no longer its own.
//
// Programs that are no members may leave the host less room than a total. So a waiter's total
// is lowered to the host's room and what the members have resident.
//
// The rest only keeps the line moving (line.go, poll.go):
//
//   - Members evict idle memory for the first waiter that does not fit, if that lets it start.
//   - A member rewrites its record every second. One that has fallen silent keeps what it holds, but not its place.
//   - A waiter steps aside if it cannot fit beside reserves and silent members, since no wait would help it.
//   - A first run wants most of the room, so small work may pass it within the rest.
//   - Commands of one name start slowly: those beyond their limit wait outside the line.
//   - A member that changes its record rings the bell, a named pipe, of those whom the change concerns.
package share

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// LongRun is how long work runs before others stop expecting it to end. It may be a server, or have hung.
const LongRun = 10 * time.Minute

const (
	// beat is how often a member rewrites its record, to show that it is not stopped.
	beat = time.Second
	// From this place in the line on, a member that holds nothing beats a third as often. A wake-up costs more than all else.
	farBack = 16
	// grace is how late a beat may be before its member counts as stopped.
	grace = 3 * beat / 2
	// closeWatch is how often the first waiter looks at the holders. One that is killed rings no bell.
	closeWatch = 40 * time.Millisecond
	// hostSteps is how many steps a total has, in which it follows the host.
	hostSteps = 256
	// firstRetry is the first pause after a round that failed. It doubles up to a beat.
	firstRetry = 2 * time.Millisecond
	// patience is the pause from which a failure is reported. Briefer ones are reads that met a write.
	patience = 100 * time.Millisecond
)

// The kinds of memory that a member can give back, in the order in which it does.
const (
	Spare   = iota // it costs little to make again
	Idle           // keys that nothing uses
	Awaited        // keys that nothing uses, but that the member's own first waiter needs
	kinds
)

// Usage is what a member holds and wants, in bytes.
type Usage struct {
	Total int64 `json:"total"` // the member takes nothing that would put the sum of all shares above this
	Held  int64 `json:"held"`  // its share: all that it has charged, or keeps free for its own work

	// These are parts of Held.
	Fixed     int64        `json:"fixed"`     // it is never given back, such as a reserve
	Running   int64        `json:"running"`   // it will be given back when running work ends
	Evictable [kinds]int64 `json:"evictable"` // it would be given back if asked for

	Want     int64           `json:"want"` // what its next grant would add to Held; 0 if it does not wait
	Priority ledger.Priority `json:"priority"`
	// Passable is how much work may run beside the want, if that is for a first run's pad. So much may go past it.
	Passable int64 `json:"passable"`

	// These two are for commands whose size is measured. Those of one name are kin.
	AtOnce   int   `json:"at_once"`  // how many of its kin may run at once; 0 if it has none
	Outgrown int64 `json:"outgrown"` // Held, if that is what it was seen to use and not what was expected

	// Resumes is the turn of an earlier Take, if the want is for the rest of the work that began then. It has that place in the line.
	Resumes int64 `json:"-"`
	// Frees changes whenever garbage is added. An evicted key may become garbage with no other figure changed.
	Frees uint64 `json:"-"`
}

// firm is the part of Held that the member would keep if it were asked for memory.
func (u *Usage) firm() int64 { return max(u.Held-u.Evictable[Spare]-u.Evictable[Idle], 0) }

// keys is the part of Held that is keys which nothing uses.
func (u *Usage) keys() int64 { return u.Evictable[Idle] + u.Evictable[Awaited] }

// Ceilings say what the other members leave of a member's total. They are for planning, and
// may be out of date: only [Holder.Take] allows a charge.
type Ceilings struct {
	Ever int64 // once the others have given back all that is not fixed
	Now  int64 // once they have evicted what is idle
	Host int64 // Ever, or less if the host lacks the room
	Soon int64 // Host, less what the others will still hold when their work has ended and their keys have gone
	Keys int64 // the others' idle keys, which Soon counts as gone
	// InTurn is Now, less the wants that go first and what the host lacks. It is indexed by priority, from ledger.Low.
	InTurn [ledger.Critical - ledger.Low + 1]int64

	Kin      int   // how many of the member's kin run
	Outgrown int64 // the largest of theirs
}

// FirstRunRoom is the room for work of unknown size, beside what its own member keeps. Without a guess at that size,
// the others' idle keys all give way. Work that may never end is not waited for, unless it leaves less than a quarter.
func (c *Ceilings) FirstRunRoom(kept int64, hasGuess bool) int64 {
	room := c.Soon - kept
	if hasGuess {
		room -= c.Keys
	}
	return max(room, min(c.Host/4, c.Host-kept), 0)
}

// For returns the ceiling for work of a priority.
func (c *Ceilings) For(p ledger.Priority) int64 { return c.InTurn[min(p, ledger.Critical)-ledger.Low] }

// A Host reads real memory.
type Host interface {
	// Room is how much more the host has room for, less its safety margin.
	Room() int64
	// Resident is how much of the member's share the host already counts as used.
	Resident() int64
}

// A Holder is what a member takes memory for. The member calls it from one goroutine.
type Holder interface {
	// Usage says what it holds and wants. Held may rise outside Take only for memory that is already in use.
	Usage() Usage
	// SetCeilings tells it what the others leave.
	SetCeilings(Ceilings)
	// Take lets Held rise by n during the call, and reports whether the want was met.
	Take(n, turn int64) bool
	// Evict asks that n evictable bytes be on their way out, counting those that already are.
	Evict(n int64)
}
