package engine

import (
	"testing"

	"github.com/headroom-go/headroom/internal/ledger"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestAPreloadKeepsThePriorityThatItsOwnSizeNeeds(t *testing.T) {
	world := new(inert)
	e, err := New(Settings{Total: 100, Reserve: 10, Slots: 1, Runtime: world})
	lt.Is(t, err, nil)
	c := e.Add(Spec{ID: "c", WorkingSet: 1}, Files{HasSRS: true, SRSBytes: 1, PCE: Extractor, PCEBytes: 1}, world)
	j := &Job{Circuit: c, WorkingSet: 95, Priority: ledger.Critical, Waker: world}
	lt.Is(t, e.Submit(j), nil)
	lt.Equal(t, "its priority", j.ticket.Priority, ledger.Critical)
}
