package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/headroom-go/headroom/internal/ledger/heap"
	"github.com/headroom-go/headroom/internal/size"
)

// A Name says whose a hold is. Holds and entries of one name are reported together.
type Name struct {
	Label string
	Group string // what kind of job it is, if it is one
}

// A Holder is all that is charged under one name.
type Holder struct {
	Name
	Bytes int64
}

type holder struct {
	Holder
	members int
	ranked  heap.Node[*holder]
}

// holders keeps the names ranked by size, so that naming the largest takes no walk.
// Holds with no name cost nothing here: they are what is left of the total.
type holders struct {
	byName  map[Name]*holder
	ranking heap.Heap[*holder]
	named   int64
	unused  *holder // saves the allocation when one name comes and goes
}

func (s *holders) join(name Name) *holder {
	if name == (Name{}) {
		return nil
	}
	h := s.byName[name]
	if h == nil {
		h = s.unused
		s.unused = nil
		if h == nil {
			h = new(holder)
		}
		if s.byName == nil {
			s.byName = map[Name]*holder{}
		}
		h.Name = name
		s.byName[name] = h
		s.ranking.Put(&h.ranked, h, 0)
	}
	h.members++
	return h
}

func (s *holders) add(h *holder, n int64) {
	if h != nil {
		h.Bytes += n
		s.named += n
		s.ranking.Put(&h.ranked, h, -h.Bytes)
	}
}

func (s *holders) leave(h *holder) {
	if h == nil {
		return
	}
	h.members--
	if h.members == 0 {
		h.ranked.Remove()
		delete(s.byName, h.Name)
		s.unused = h
	}
}

// Holders is the largest holders, largest first.
type Holders struct {
	Largest []Holder
	Others  int // how many are left out
}

// Holders returns at most n.
func (tx *Tx) Holders(n int) Holders {
	var list []Holder
	count := tx.holders.ranking.Len()
	for h := range tx.holders.ranking.Ascending() {
		list = append(list, h.Holder)
		if len(list) == n {
			break
		}
	}
	if unnamed := tx.used.all - tx.holders.named; unnamed > 0 {
		list = append(list, Holder{Bytes: unnamed})
		count++
	}
	slices.SortFunc(list, func(a, b Holder) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Label, b.Label)) })
	list = list[:min(len(list), n)]
	return Holders{list, count - len(list)}
}

// Shown is how many holders a message names.
const Shown = 8

func (s Holders) String() string {
	if len(s.Largest) == 0 {
		return "no one"
	}
	var names []string
	for _, h := range s.Largest {
		name := fmt.Sprintf("%q", h.Label)
		if h.Group != "" {
			name = fmt.Sprintf("job %s of %q", name, h.Group)
		} else if h.Label == "" {
			name = "unlabelled"
		}
		names = append(names, fmt.Sprintf("%s (%s)", name, size.Format(h.Bytes)))
	}
	if s.Others > 0 {
		names = append(names, fmt.Sprintf("and %d more", s.Others))
	}
	return strings.Join(names, ", ")
}
