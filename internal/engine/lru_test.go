package engine_test

import (
	"context"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/vtime"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// A lockable key loads at once, and is evicted unless it is locked.
type lockable struct {
	entry  *ledger.Entry
	locked bool
}

func (k *lockable) Load(context.Context) { k.entry.Finish(nil) }
func (k *lockable) Evict() bool          { return !k.locked }
func (*lockable) Fetch(engine.Kind)      {}

func (k *lockable) Bind(kind engine.Kind, e *ledger.Entry) {
	e.Owner = k
	if kind == engine.SRS {
		k.entry = e
	}
}

func TestAKeyThatMissedItsEvictionStaysOlderThanThoseThatAQuestionAged(t *testing.T) {
	var clock vtime.Clock
	e, err := engine.New(engine.Settings{Total: 100, Slots: 4, Runtime: &clock})
	lt.Is(t, err, nil)
	submit := func(c *engine.Circuit, partitions int) *engine.Job {
		j := &engine.Job{Circuit: c, Partitions: partitions, Priority: ledger.High, Waker: wakerFunc(func() {})}
		lt.Is(t, e.Submit(j), nil)
		clock.Advance(time.Millisecond / 2)
		return j
	}
	older, newer := &lockable{locked: true}, &lockable{}
	for _, k := range []*lockable{older, newer} {
		submit(e.Add(engine.Spec{WorkingSet: 1}, engine.Files{HasSRS: true, SRSBytes: 40}, k), 0)
	}
	large := add(e, engine.Spec{WorkingSet: 50, Keyless: true}, engine.Files{})
	missed := submit(large, 1)
	e.Vacancies(large, ledger.Normal, 1)
	e.Stop(missed, context.Canceled)
	clock.Advance(time.Minute)

	older.locked = false
	submit(large, 1)
	lt.Equal(t, "the older key", older.entry.State(), ledger.Absent)
	lt.Equal(t, "the newer key", newer.entry.State(), ledger.Ready)
}
