package ledger

import (
	"fmt"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

// This file is the ledger's part in a budget that several processes share. The policy
// does the rest: it has every grant wait until the bytes have been taken from that budget.

// loanPatience is how long a call that does not wait for memory waits for the shared budget's answer.
const loanPatience = 250 * time.Millisecond

// shared is unused unless Config.Changed is set.
type shared struct {
	reserve     int64 // how much of the critical reserve has been taken from the shared budget
	now, inTurn int64 // the ceilings for loans that skip the line, and for those that do not
	loans       []*loan
}

// A loan is what a call that skips the queue has asked of the shared budget.
type loan struct {
	bytes    int64
	inTurn   bool // it does not skip the line
	granted  bool
	answered chan struct{}
}

// SetSharedCeilings says what the other members leave: at best, now, and to normal work in its turn.
// The first is a ceiling that binds critical work too.
func (tx *Tx) SetSharedCeilings(ever, now, inTurn int64) {
	tx.limits.shared = ever
	tx.shared.now = now
	tx.shared.inTurn = inTurn
	for l := tx.nextLoan(); l != nil && !tx.loanFits(l); l = tx.nextLoan() {
		tx.endLoan(l)
		close(l.answered)
	}
}

// othersShare is for an error that would otherwise show a budget with room and no holder.
func (tx *Tx) othersShare() string {
	if tx.cfg.Changed == nil {
		return ""
	}
	return fmt.Sprintf(" (other members of the shared budget hold %s)", size.Format(max(tx.limits.total-tx.shared.now, 0)))
}

// SharedReserve returns how much of the reserve has been taken from the shared budget, and how much has not.
func (tx *Tx) SharedReserve() (taken, missing int64) {
	reserve := tx.limits.critical
	if tx.closed {
		reserve = 0
	}
	tx.shared.reserve = min(tx.shared.reserve, reserve)
	return tx.shared.reserve, reserve - tx.shared.reserve
}

// TakeReserve notes that all of the reserve has been taken from the shared budget.
func (tx *Tx) TakeReserve() { tx.shared.reserve = tx.limits.critical }

// footprint is what u takes of the shared budget: its charges, and the unused part of the reserve.
func (tx *Tx) footprint(u usage) int64 {
	taken, _ := tx.SharedReserve()
	reserves := limits{critical: taken, reserved: min(tx.limits.reserved, taken)}
	return u.all + reserves.unusedReserve(u, Low)
}

// Footprint is what the ledger would take of the shared budget once the tiers up to last had been freed for n.
func (tx *Tx) Footprint(n *Need, last Tier) int64 {
	sum := tx.footprint(tx.usedAfter(n, last))
	for _, l := range tx.shared.loans {
		if l.granted {
			sum += l.bytes
		}
	}
	return sum
}

// FixedFootprint is the part of the footprint that is never given back: the reserve, and the entries that are kept.
func (tx *Tx) FixedFootprint() int64 { return tx.footprint(tx.limits.kept) }

// Growth is what a charge of n bytes would add to the footprint. That is less than n within a reserve.
func (tx *Tx) Growth(n int64, p Priority) int64 {
	after := tx.used
	after.add(min(n, tx.limits.total), p)
	return Sum(tx.footprint(after)-tx.footprint(tx.used), max(n-tx.limits.total, 0))
}

// Borrow takes n bytes from the shared budget, if there is one, for a charge that the caller makes before it unlocks.
// It does not wait for memory, and skips the line of waiting members. But it drops the lock while the files are read.
// If prepaid is not nil, it points to how much has been taken for this charge already, which may fall meanwhile.
func (tx *Tx) Borrow(n int64, prepaid *int64, p Priority) bool {
	if prepaid == nil {
		return tx.borrow(n, p, false)
	}
	covered := min(n, *prepaid)
	return tx.borrow(n-covered, p, false) && covered <= *prepaid
}

func (tx *Tx) borrow(n int64, p Priority, inTurn bool) bool {
	if tx.cfg.Changed == nil || n <= 0 {
		return true
	}
	l := &loan{bytes: tx.Growth(n, p), inTurn: inTurn, answered: make(chan struct{})}
	if l.bytes == 0 {
		return true
	}
	if !tx.loanFits(l) {
		return false
	}
	tx.shared.loans = append(tx.shared.loans, l)
	tx.Unlock()
	timeout := time.NewTimer(loanPatience)
	select {
	case <-l.answered:
	case <-timeout.C:
	}
	timeout.Stop()
	tx.mu.Lock()
	tx.endLoan(l)
	return l.granted && tx.Growth(n, p) <= l.bytes
}

func (tx *Tx) endLoan(l *loan) {
	tx.shared.loans = slices.DeleteFunc(tx.shared.loans, func(other *loan) bool { return other == l })
}

func (tx *Tx) loanFits(l *loan) bool {
	ceiling := tx.shared.now
	if l.inTurn {
		ceiling = tx.shared.inTurn
	}
	return l.bytes <= ceiling-tx.Footprint(&Need{}, InUse)
}

func (tx *Tx) nextLoan() *loan {
	for _, l := range tx.shared.loans {
		if !l.granted {
			return l
		}
	}
	return nil
}

// LoanWanted is the size of the first loan that has not been granted, or 0.
func (tx *Tx) LoanWanted() int64 {
	if l := tx.nextLoan(); l != nil {
		return l.bytes
	}
	return 0
}

// GrantLoan grants the loan of LoanWanted.
func (tx *Tx) GrantLoan() {
	l := tx.nextLoan()
	l.granted = true
	close(l.answered)
}

// Shed has n bytes on their way out, counting those that already are: first those that are
// credited but still resident, then idle entries. Those that need uses go last.
func (tx *Tx) Shed(n int64, need Need) {
	tx.Reclaim()
	n -= tx.reclaim.owed
	if n <= 0 {
		return
	}
	if n > tx.Footprint(&need, InUse)-tx.Footprint(&need, Recent) {
		need.Keep = [4]*Entry{}
	}
	need.Priority = Normal
	need.Bytes = tx.Room(Normal) + n
	tx.evictFor(&need)
}

// ForgetNeedlessReclaim stops counting credited bytes as resident, if they are known not to be.
// Other members would otherwise have to ask for them, which they cannot if this process is stopped.
func (l *Ledger) ForgetNeedlessReclaim() {
	tx := l.Lock()
	credited, total := tx.reclaim.owed, tx.limits.total
	if credited == 0 || tx.reclaim.running || l.cfg.Needless == nil {
		tx.Leave()
		return
	}
	tx.reclaim.running = true
	tx.Leave()
	if !l.cfg.Needless(credited, total) {
		credited = 0
	}
	l.endReclaim(credited)
}

// Settle serves the queue now, as Unlock will.
func (tx *Tx) Settle() { tx.settle() }
