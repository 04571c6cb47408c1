package statuspage

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/admit"
)

func TestThePageListsTheMembersOfASharedBudgetAndItsFault(t *testing.T) {
	var r reading
	if got := newView(r, "").Tables["members"]; len(got.Rows) > 0 || got.Note != "" {
		t.Errorf("without a shared budget: %+v", got)
	}
	r.Shared = &admit.SharedStatus{Folder: "/run/headroom", Error: "a file is damaged", Members: []admit.MemberStatus{
		{Name: "curio\n", PID: 7, HeldBytes: 6 * gib, Stopped: true},
		{Name: "cuzk", PID: 8, Self: true, WantedBytes: 5 * gib, WaitedSecs: 3},
	}}
	v := newView(r, "")
	wantParts(t, fmt.Sprint(v.Tables["members"]), `"curio\n" (stopped) 7 6 GiB`, "cuzk (this one) 8 0 B 5 GiB normal 3.0 s", "/run/headroom")
	wantParts(t, strings.Join(v.Warnings, ""), "a file is damaged")
}
