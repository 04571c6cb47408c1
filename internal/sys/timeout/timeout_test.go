package timeout

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStuckPathHoldsOneCallAndBlocksNoOtherPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mount, calls := make(chan struct{}), make(chan struct{}, 4)
		read := func() (int, error) {
			calls <- struct{}{}
			<-mount
			return 7, nil
		}
		for range 3 {
			if _, err := File("stuck", time.Second, read); !errors.Is(err, ErrStuck) || len(calls) != 1 {
				t.Fatalf("%v after %d calls", err, len(calls))
			}
		}
		if _, err := File("other", time.Second, func() (int, error) { return 0, io.EOF }); !errors.Is(err, io.EOF) {
			t.Errorf("another path: %v", err)
		}
		close(mount)
		synctest.Wait()
		if n, err := File("stuck", time.Second, read); n != 7 || err != nil {
			t.Errorf("once the mount answers: %d, %v", n, err)
		}
	})
}
