package engine

// A link is a job's place in a list that is kept by its newest member. Joining and leaving allocate nothing.
type link struct {
	job          *Job
	older, newer *link
}

// follow puts j after newest, which may be nil, and returns l.
func (l *link) follow(newest *link, j *Job) *link {
	*l = link{job: j, older: newest}
	if newest != nil {
		newest.newer = l
	}
	return l
}

// unlink takes l out of its list. If it was the newest, older now is, or is nil.
func (l *link) unlink() (older *link, wasNewest bool) {
	older, newer := l.older, l.newer
	if older != nil {
		older.newer = newer
	}
	if newer != nil {
		newer.older = older
	}
	*l = link{}
	return older, newer == nil
}

// An index is a map by users' names. A Go map never shrinks, so a large one is dropped once it is empty.
type index[T any] struct {
	byName map[string]T
	peak   int
}

// smallIndex is the size up to which a map is kept, since making one costs more than a job's admission.
const smallIndex = 256

func (x *index[T]) put(name string, value T) {
	if x.byName == nil {
		x.byName = map[string]T{}
	}
	x.byName[name] = value
	x.peak = max(x.peak, len(x.byName))
}

func (x *index[T]) delete(name string) {
	delete(x.byName, name)
	if len(x.byName) == 0 && x.peak > smallIndex {
		*x = index[T]{}
	}
}
