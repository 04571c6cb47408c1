package recovery

import (
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
)

func TestAmendmentsAtOneTimeAreAllKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "state")
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			err := amend(path, "a", slog.Default(), func(m adapt.Memory) adapt.Memory {
				return adapt.Memory{WorkingSet: m.WorkingSet + 1, Measured: m.Measured + 1}
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if circuits, err := Peek(path); circuits["a"].WorkingSet != 8 {
		t.Errorf("got %+v, %v", circuits, err)
	}
}

func TestAnAmendmentThatTakesSecondsOnABusyMachineIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "state")
		err := Amend(path, "a", slog.Default(), func(adapt.Memory) adapt.Memory {
			time.Sleep(5 * time.Second)
			return adapt.Memory{WorkingSet: 1, Measured: 1}
		})
		if circuits, _ := Peek(path); err != nil || circuits["a"].WorkingSet != 1 {
			t.Errorf("got %+v, %v", circuits, err)
		}
	})
}
