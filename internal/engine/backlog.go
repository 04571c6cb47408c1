package engine

// A backlog is the queued jobs of one priority, in the order of their places. It says how many jobs,
// and how much weight, stand before any place, in a time that grows with the logarithm of its size.
//
// It is a treap: a search tree by place that is also a heap by a hash, which keeps it shallow.
type backlog struct {
	root   *backlogNode
	unused *backlogNode // the last that was removed, which spares the next job an allocation
}

// A backlogNode is a job's part of that.
type backlogNode struct {
	job       *Job
	turn, seq int64 // the job's, copied so that a search need not read the jobs
	parent    *backlogNode
	children  [2]*backlogNode // the earlier jobs, and the later
	weight    int64           // of the partitions that the job still waits for
	subtree   tally
}

// A tally sums up some jobs.
type tally struct {
	jobs   int
	weight int64
}

func (t tally) plus(u tally) tally { return tally{t.jobs + u.jobs, t.weight + u.weight} }

// total is zero for nil.
func (n *backlogNode) total() tally {
	if n == nil {
		return tally{}
	}
	return n.subtree
}

func (n *backlogNode) own() tally { return tally{1, n.weight} }

// height is a hash of the job's arrival. Unlike a random number, it gives every run the same tree.
func (n *backlogNode) height() uint64 {
	const golden = 0x9e3779b97f4a7c15
	h := uint64(n.seq) * golden
	return (h ^ h>>32) * golden
}

// side is the child of n under which other belongs.
func (n *backlogNode) side(other *backlogNode) int {
	if other.turn < n.turn || other.turn == n.turn && other.seq < n.seq {
		return 0
	}
	return 1
}

func (b *backlog) insert(j *Job) {
	n := b.unused
	b.unused = nil
	if n == nil {
		n = new(backlogNode)
	}
	*n = backlogNode{job: j, turn: j.turn, seq: j.ticket.Seq}
	j.inBacklog = n
	slot := &b.root
	for *slot != nil {
		n.parent = *slot
		slot = &n.parent.children[n.parent.side(n)]
	}
	*slot = n
	n.grow(n.own())
	for n.parent != nil && n.height() > n.parent.height() {
		b.lift(n)
	}
}

func (b *backlog) remove(j *Job) {
	n := j.inBacklog
	for n.children[0] != nil && n.children[1] != nil {
		if n.children[0].height() > n.children[1].height() {
			b.lift(n.children[0])
		} else {
			b.lift(n.children[1])
		}
	}
	n.grow(tally{-1, -n.weight})
	child := n.children[0]
	if child == nil {
		child = n.children[1]
	}
	b.replace(n, child)
	*n = backlogNode{}
	b.unused = n
	j.inBacklog = nil
}

func (n *backlogNode) setWeight(weight int64) {
	n.grow(tally{weight: weight - n.weight})
	n.weight = weight
}

// grow adds to the sums of n and of all above it.
func (n *backlogNode) grow(by tally) {
	for ; n != nil; n = n.parent {
		n.subtree = n.subtree.plus(by)
	}
}

// replace hangs with, which may be nil, where n hangs.
func (b *backlog) replace(n, with *backlogNode) {
	switch parent := n.parent; {
	case parent == nil:
		b.root = with
	case parent.children[0] == n:
		parent.children[0] = with
	default:
		parent.children[1] = with
	}
	if with != nil {
		with.parent = n.parent
	}
}

// lift rotates n above its parent.
func (b *backlog) lift(n *backlogNode) {
	parent := n.parent
	side := parent.side(n)
	inner := n.children[1-side]
	b.replace(parent, n)
	parent.children[side] = inner
	if inner != nil {
		inner.parent = parent
	}
	n.children[1-side] = parent
	parent.parent = n
	n.subtree = parent.subtree
	parent.subtree = parent.own().plus(parent.children[0].total()).plus(parent.children[1].total())
}

// upTo sums up the jobs whose turn is no later than the given one. It also returns the first of the others, or nil.
func (b *backlog) upTo(turn int64) (sum tally, next *Job) {
	for n := b.root; n != nil; {
		if n.turn <= turn {
			sum = sum.plus(n.children[0].total()).plus(n.own())
			n = n.children[1]
		} else {
			next = n.job
			n = n.children[0]
		}
	}
	return sum, next
}

// appendFirst appends the jobs under n in order, until there are most.
func (n *backlogNode) appendFirst(jobs []*Job, most int) []*Job {
	if n == nil || len(jobs) >= most {
		return jobs
	}
	jobs = n.children[0].appendFirst(jobs, most)
	if len(jobs) < most {
		jobs = append(jobs, n.job)
	}
	return n.children[1].appendFirst(jobs, most)
}
