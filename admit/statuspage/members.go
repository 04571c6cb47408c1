package statuspage

import (
	"strconv"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
)

// members lists those that share the budget. The table is empty, and so hidden, without a shared budget.
func members(r reading) table {
	if r.Shared == nil {
		return tabulate[admit.MemberStatus](nil, "", nil)
	}
	type member = admit.MemberStatus
	t := tabulate(r.Shared.Members, "", []column[member]{
		{"Member", func(m member) string {
			return name(m.Name) + when(m.Self, " (this one)") + when(m.Stopped, " (stopped)")
		}},
		{"Process", func(m member) string { return strconv.Itoa(m.PID) }},
		{"Holds", func(m member) string { return size.Format(m.HeldBytes) }},
		{"Idle", func(m member) string { return when(m.IdleBytes > 0, size.Format(m.IdleBytes)) }},
		{"Waits for", func(m member) string { return when(m.WantedBytes > 0, size.Format(m.WantedBytes)) }},
		{"Priority", func(m member) string { return when(m.WantedBytes > 0, m.Priority.String()) }},
		{"Waited", func(m member) string { return when(m.WantedBytes > 0, duration(m.WaitedSecs)) }},
	})
	t.Note = "They share " + sentence(r.Shared.Folder) + ". " + t.Note
	return t
}
