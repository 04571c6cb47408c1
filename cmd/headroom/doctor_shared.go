package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/share"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// sharedOff is the value of --shared that names no folder.
const sharedOff = "off"

// lookAtShared reads the members of the given folder, or else of the config's, or else of the user's own.
func (d *diagnosis) lookAtShared(dir string) {
	if text.Fold(dir) == sharedOff {
		return
	}
	named := cmp.Or(dir, d.config.SharedBudget)
	v, err := share.Look(cmp.Or(named, share.DefaultDir()))
	switch {
	case named == "" && (err != nil || len(v.Others) == 0 && v.Failure == nil):
		return
	case errors.Is(err, fs.ErrNotExist):
		v = &share.View{Dir: named} // its first member will make it
	case err != nil:
		v = &share.View{Dir: named, Failure: err}
	}
	d.Shared = &admit.SharedStatus{Folder: v.Dir, Members: []admit.MemberStatus{}}
	for _, row := range v.Rows(time.Now()) {
		d.Shared.Members = append(d.Shared.Members, admit.MemberStatus(row))
	}
	if v.Failure != nil {
		d.Shared.Error = v.Failure.Error()
		d.warn("the shared budget cannot be used: %v", v.Failure)
	}
}

func printMembers(w io.Writer, s *admit.SharedStatus) {
	if s == nil {
		return
	}
	if len(s.Members) == 0 {
		fmt.Fprintf(w, "\nNo member of the shared budget was found in %s.\n", text.Show(s.Folder))
		return
	}
	fmt.Fprintf(w, "\nThese share the budget in %s:\nmember\tprocess\ttotal\tholds\tidle\tstate\n", text.Show(s.Folder))
	for _, m := range s.Members {
		state := "does not wait"
		if m.Stopped {
			state = "stopped or hung"
		} else if m.WantedBytes > 0 {
			state = fmt.Sprintf("has waited %.0f s for %s, at %s priority", m.WaitedSecs, size.Format(m.WantedBytes), m.Priority)
		}
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\t%s\n", text.Show(m.Name), m.PID,
			size.Format(m.TotalBytes), size.Format(m.HeldBytes), size.Format(m.IdleBytes), state)
	}
}
