package engine

import (
	"fmt"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// Within a priority, tenants take turns by cost, as in start-time fair queueing. A job's turn is the
// point on a clock of work at which its tenant's earlier jobs would have been served. It is fixed when
// the job arrives. Jobs go by turn and then by arrival, so with one tenant they go by arrival alone.

const (
	// MostJobs may be queued in all, whoever is ahead of whom.
	MostJobs = 1_000_000
	// usualWeight is how far a partition of the yardstick moves its tenant's turn.
	usualWeight = 1 << 12
	// mostWeight is that of any job, so that the sum of MostJobs fits an int64.
	mostWeight = 1 << 40
)

// turns is a level's record of its tenants.
type turns struct {
	clock   int64 // no tenant's turn is earlier, so one that was idle has saved nothing up
	backlog backlog
	named   index[*tenant]
	unnamed tenant // It spares jobs with no tenant the map.
	tenants int    // that have unfinished jobs

	// Costs fall as the machine fills, and turns cannot follow. So they are measured against the cost
	// that this circuit has at the time, or a tenant that queued later would get more than its share.
	yardstick *Circuit
}

// A tenant exists while it has unfinished jobs.
type tenant struct {
	newest *link // among those
	next   int64 // the turn at which they would all have been served
}

// place is a job's part of that.
type place struct {
	turn      int64
	weight    int64 // of each partition
	tenant    *tenant
	inTenant  link
	inBacklog *backlogNode // nil unless it is queued
}

// before orders jobs by priority, turn and arrival.
func (j *Job) before(k *Job) bool {
	if j.ticket.Priority == k.ticket.Priority && j.turn != k.turn {
		return j.turn < k.turn
	}
	return j.ticket.Before(k.ticket)
}

// fileAt puts value in a heap that is ordered as jobs are, at j's place.
func fileAt[T any](h *heap.Heap[T], n *heap.Node[T], value T, j *Job) {
	h.PutPair(n, value, j.turn, j.ticket.Seq)
}

// find returns nil if the tenant has no unfinished job.
func (s *turns) find(name string) *tenant {
	switch {
	case name != "":
		return s.named.byName[name]
	case s.unnamed.newest != nil:
		return &s.unnamed
	}
	return nil
}

// place gives j, which has its priority, the turn that it would have if it were queued now.
func (e *Engine) place(j *Job) {
	lv := e.level(j.ticket.Priority)
	t := lv.find(j.Tenant)
	j.tenant = t
	switch {
	case t == nil:
		j.turn = lv.earliestTurn()
	case t.next >= lv.clock, lv.tenants == 1:
		j.turn = max(t.next, t.newest.job.turn, lv.clock)
	default:
		j.turn = max(t.next, t.newest.job.turn, lv.earliestTurn())
	}
}

// earliestTurn is the turn of a tenant that is owed nothing and owes nothing. The clock may have run far
// ahead of the first job, after a costly one or while that was passed. A newcomer does not wait for all of that.
func (lv *level) earliestTurn() int64 {
	head := earlier(first(&lv.resident), first(&lv.absent))
	if head == nil || lv.clock <= head.turn {
		return lv.clock
	}
	if _, next := lv.backlog.upTo(head.turn); next != nil {
		return min(lv.clock, next.turn)
	}
	return lv.clock
}

// joinTenant follows place, and moves the turn of the tenant's next job on.
func (e *Engine) joinTenant(j *Job) {
	lv := e.level(j.ticket.Priority)
	if j.tenant == nil {
		j.tenant = lv.add(j.Tenant, j.turn)
	}
	t := j.tenant
	j.weight = lv.weigh(j.Circuit)
	// What the tenant's withdrawn jobs gave back stays its own, though j stands behind its last job.
	t.next = ledger.Sum(max(t.next, min(j.turn, lv.clock)), j.weightOf(j.Partitions))
	t.newest = j.inTenant.follow(t.newest, j)
}

func (s *turns) add(name string, turn int64) *tenant {
	t := &s.unnamed
	if name != "" {
		t = new(tenant)
		s.named.put(name, t)
	}
	t.next = turn
	s.tenants++
	return t
}

// weigh returns the weight of one of c's partitions.
func (s *turns) weigh(c *Circuit) int64 {
	if s.backlog.root == nil || s.yardstick.cost.mean == 0 {
		s.yardstick = c
	}
	if c == s.yardstick || c.cost.mean == 0 {
		return usualWeight
	}
	ratio := float64(c.cost.mean) / float64(s.yardstick.cost.mean)
	return min(max(scale(usualWeight, ratio), 1), mostWeight)
}

func (j *Job) weightOf(partitions int) int64 { return min(j.weight*int64(partitions), mostWeight) }

// noteTurn moves the clock up to a job that is served.
func (s *turns) noteTurn(j *Job) { s.clock = max(s.clock, j.turn) }

// refund gives j's tenant back the partitions that j will never have. A tenant
// whose clients time out would otherwise fall further behind for ever.
func (j *Job) refund() {
	j.tenant.next -= j.weightOf(j.Partitions) - j.weightOf(j.admitted)
}

// leaveTenant forgets j's tenant with its last job. The clock takes over what that still owes. Tenants that
// come and go would otherwise all be given the same turn, and one that stays would never be reached.
func (e *Engine) leaveTenant(j *Job) {
	lv, t := e.level(j.ticket.Priority), j.tenant
	j.tenant = nil
	if previous, wasNewest := j.inTenant.unlink(); wasNewest {
		t.newest = previous
	}
	if t.newest != nil {
		return
	}
	lv.clock = max(lv.clock, t.next)
	lv.tenants--
	if j.Tenant != "" {
		lv.named.delete(j.Tenant)
	}
}

// refuseIfFull returns the error for a placed job that too many would be ahead of. So a flood refuses only itself.
func (e *Engine) refuseIfFull(j *Job) error {
	most := e.settings.MaxJobs
	if most == 0 || e.jobs < most || !j.class().refusable {
		return nil
	}
	ahead, _ := e.level(j.ticket.Priority).backlog.upTo(j.turn)
	for p := j.ticket.Priority + 1; p <= ledger.Reserved; p++ {
		ahead.jobs += e.level(p).backlog.root.total().jobs
	}
	var err error
	switch {
	case ahead.jobs >= most:
		err = fmt.Errorf("%w: %d jobs are waiting ahead of it", ErrQueueFull, ahead.jobs)
	case e.jobs >= MostJobs:
		err = fmt.Errorf("%w: %d jobs are waiting in all", ErrQueueFull, e.jobs)
	default:
		return nil
	}
	return &Refusal{err, e.timeToServe(j, max(ahead.jobs-most, 0))}
}
