package share

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-go/headroom/budget"
)

// A View is the members at one moment.
type View struct {
	Dir     string
	Self    ID // 0 for one who has not joined
	Members []Peer
	Failure error // why no more memory can be taken, if that is so
}

// A Row is a member as people are shown it. Package admit's MemberStatus documents the fields.
type Row struct {
	Name                             string
	PID                              int
	Self, Stopped                    bool
	TotalBytes, HeldBytes, IdleBytes int64
	WantedBytes                      int64
	Priority                         budget.Priority
	WaitedSecs                       float64
}

// Rows lists the members that do not wait, largest first, and then the line.
func (v *View) Rows(now time.Time) []Row {
	members := slices.SortedFunc(slices.Values(v.Members), func(a, b Peer) int {
		if a.Want > 0 && b.Want > 0 {
			return byTurn(a, b)
		}
		return cmp.Or(cmp.Compare(a.Want, b.Want), cmp.Compare(b.Held, a.Held), cmp.Compare(a.ID, b.ID))
	})
	rows := make([]Row, len(members))
	for i, p := range members {
		rows[i] = Row{
			Name: p.Name, PID: p.PID, Self: p.ID == v.Self, Stopped: p.Silent,
			TotalBytes: p.Total, HeldBytes: p.Held, IdleBytes: p.Held - p.firm() + p.Evictable[Awaited],
		}
		if p.Want > 0 {
			rows[i].WantedBytes = p.Want
			rows[i].Priority = budget.Priority(p.Priority)
			rows[i].WaitedSecs = max(now.Sub(time.Unix(0, p.Since)), 0).Seconds()
		}
	}
	return rows
}

// Look reads a folder's members without joining, and changes nothing.
func Look(dir string) (*View, error) {
	f := &folder{path: dir, readOnly: true}
	if err := f.open(); err != nil {
		return nil, err
	}
	defer f.close()
	members, failure := readAll(f, time.Now)
	return &View{Dir: dir, Members: members, Failure: failure}, nil
}
