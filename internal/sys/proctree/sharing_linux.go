package proctree

import (
	"os"
	"time"
)

// sharing makes a page that several processes map count once.
//
// The quick reading of a process counts all that it maps. The exact one divides each page among its users,
// but walks the page tables, which takes milliseconds for each GiB. So it is taken only where pages may be
// shared, only when something has changed, and in the background. In between, only certain growth is added.
type sharing struct {
	results chan exactReading // not nil while a reading is under way
	next    time.Time         // when another may begin
	asked   activity          // when the last began
}

// activity changes whenever the members' shares can have. A write to a page that a fork shares shows only as a fault.
type activity struct{ mapped, faulted int64 }

// A share is what a member's exact reading says of its quick one.
type share struct {
	offset int64 // its part of the pages that it maps, less its anonymous memory
	shared int64 // its shared memory at that time
}

type exactReading struct {
	shares map[*member]share
	took   time.Duration
}

// negligible is the error that is not worth an exact reading.
func negligible(size int64) int64 { return max(size/64, 1<<20) }

// collect returns the exact reading that has ended since it was last called, if one has.
func (s *sharing) collect() map[*member]share {
	select {
	case r := <-s.results:
		s.results = nil
		s.next = time.Now().Add(4 * r.took)
		return r.shares
	default:
		return nil
	}
}

// size returns the size of members that have just been read.
func (s *sharing) size(list []*member, exact map[*member]share) int64 {
	var mapped, doubtful int64
	var counted []*member
	for _, p := range list {
		if share, ok := exact[p]; ok {
			p.share = share
		}
		if p.fresh && p.forked {
			p.share.offset = -p.anonymous // it is all its parent's, until an exact reading says otherwise
		}
		p.fresh = false
		if p.borrows() {
			continue
		}
		counted = append(counted, p)
		mapped += p.anonymous + p.shared
		doubtful += p.shared
		if p.forked {
			doubtful += p.anonymous
		}
	}
	if doubtful <= negligible(mapped) {
		s.asked = activity{}
		for _, p := range counted {
			p.share = share{}
		}
		return mapped
	}
	s.refresh(counted, mapped)
	return estimate(counted)
}

// borrows reports whether p shows its parent's memory, as between vfork and exec.
func (p *member) borrows() bool {
	if !p.forked || p.parent == nil || p.parent.pid == 0 {
		return false
	}
	return p.anonymous == p.parent.anonymous && p.lumped == p.parent.lumped
}

// estimate adds to the members' exact shares what they must have gained since. New anonymous pages are
// a process's own. Shared memory is surely new only where one member maps more than all of them did then.
func estimate(list []*member) int64 {
	var sum, largest, mostShared, sharedBefore int64
	for _, p := range list {
		largest = max(largest, p.anonymous)
		sharedBefore += p.share.shared
		if p.exiting {
			continue // its share has passed to the others
		}
		sum += min(max(p.anonymous+p.share.offset, 0), p.anonymous+p.shared)
		mostShared = max(mostShared, p.shared)
	}
	return max(sum+max(mostShared-sharedBefore, 0), largest)
}

// refresh begins an exact reading, if one is due.
func (s *sharing) refresh(list []*member, mapped int64) {
	if s.results != nil || time.Now().Before(s.next) {
		return
	}
	now := activity{mapped: mapped}
	pids := map[*member]int{}
	for _, p := range list {
		stat, _ := p.readStat()
		now.faulted += stat.faults * pageSize
		pids[p] = p.pid
	}
	if max(abs(now.mapped-s.asked.mapped), abs(now.faulted-s.asked.faulted)) <= negligible(mapped) {
		return
	}
	results := make(chan exactReading, 1)
	s.results, s.asked = results, now
	go func() {
		began := time.Now()
		shares := map[*member]share{}
		for p, pid := range pids {
			shares[p] = readShare(pid)
		}
		results <- exactReading{shares, time.Since(began)}
	}()
}

// readShare leaves the quick reading as it is, if the kernel has no exact one.
func readShare(pid int) share {
	rollup, _ := os.ReadFile(path(pid, "smaps_rollup"))
	status, _ := os.ReadFile(path(pid, "status"))
	shared, _ := field(status, "RssShmem:")
	anonymous, _ := field(rollup, "Anonymous:")
	part, ok := field(rollup, "Pss:")
	if !ok {
		return share{}
	}
	files, _ := field(rollup, "Pss_File:") // older kernels lack it, and estimate then caps the part
	return share{offset: (part - files - anonymous) << 10, shared: shared << 10}
}

func abs(n int64) int64 { return max(n, -n) }
