// Package ledgertest scripts blocking calls step by step, and checks a ledger when its test ends.
package ledgertest

import (
	"flag"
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

// Seeded runs a package's tests with rapid's seed fixed and its failure files off, unless flags say otherwise.
func Seeded(m *testing.M) int {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true", "rapid.checks": "200"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	return m.Run()
}
