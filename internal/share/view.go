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
	Self    *Peer // nil for one who has not joined
	Others  []Peer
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
	members := slices.Clone(v.Others)
	if v.Self != nil {
		members = append(members, *v.Self)
	}
	slices.SortFunc(members, func(a, b Peer) int {
		if a.Want > 0 && b.Want > 0 {
			return byTurn(a, b)
		}
		return cmp.Or(cmp.Compare(a.Want, b.Want), cmp.Compare(b.Held, a.Held), cmp.Compare(a.ID, b.ID))
	})
	rows := make([]Row, len(members))
	for i, p := range members {
		rows[i] = Row{
			Name: p.Name, PID: p.PID, Self: v.Self != nil && p.ID == v.Self.ID, Stopped: p.Silent,
			TotalBytes: p.Total, HeldBytes: p.Held, IdleBytes: p.Evictable[Spare] + p.keys(),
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
	return &View{Dir: dir, Others: members, Failure: failure}, nil
}
