package ledger

import (
	"testing"
	"testing/synctest"
)

func TestNeedlessIsAskedOutsideTheLockAndSparesTheWaiterAWait(t *testing.T) {
	for _, needless := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			var l *Ledger
			collected := make(chan struct{})
			l, err := New(100, Config{
				Reclaim: func(int64, int64) { <-collected },
				Needless: func(int64, int64) bool {
					if l.mu.TryLock() {
						l.mu.Unlock()
					} else {
						t.Error("Needless was called under the lock")
					}
					return needless
				},
			})
			if err != nil {
				t.Fatal(err)
			}
			earlier, _ := l.TryAcquire(100)
			earlier.Release()

			w := &Waiter{Bytes: 100, Notify: func() {}}
			tx := l.Lock()
			err = tx.Submit(w)
			tx.Unlock()
			if granted := l.Stats().Used == 100; err != nil || granted != needless {
				t.Errorf("Needless said %v, and granted is %v: %v", needless, granted, err)
			}
			close(collected)
			synctest.Wait()
			if got := w.Hold.Bytes(); got != 100 {
				t.Errorf("the waiter holds %d bytes in the end", got)
			}
		})
	}
}
