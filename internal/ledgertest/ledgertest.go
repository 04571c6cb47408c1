// Package ledgertest scripts blocking calls step by step, and checks a ledger when its test ends.
package ledgertest

import (
	"testing"

	"github.com/headroom-go/headroom/internal/ledger"
)

// Watch has the end of the test recount l, close it with shut, and require that nothing was left held or waiting.
func Watch(t testing.TB, l *ledger.Ledger, shut func() error) {
	t.Cleanup(func() {
		if err := l.Audit(); err != nil {
			t.Errorf("audit: %v", err)
		}
		if s := l.Stats(); s.Waiting > 0 {
			t.Errorf("%d requests still wait", s.Waiting)
		}
		if err := shut(); err != nil {
			t.Errorf("closing: %v", err)
		}
		if s := l.Stats(); s.Used != 0 {
			t.Errorf("%d bytes are still charged", s.Used)
		}
	})
}
