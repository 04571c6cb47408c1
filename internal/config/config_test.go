package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
)

func TestWarningsAreCapped(t *testing.T) {
	var source strings.Builder
	for i := range maxWarnings + 7 {
		fmt.Fprintf(&source, "k%d = 1\n", i)
	}
	warnings, err := Read(strings.NewReader(source.String()), Schema{})
	if err != nil {
		t.Fatal(err)
	}
	if got := warnings[maxWarnings:]; !slices.Equal(got, []string{"7 more keys are ignored"}) {
		t.Errorf("last warnings: %q", got)
	}
}

type endlessComment struct{}

func (endlessComment) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = '#'
	}
	return len(p), nil
}

func TestConfigBeyondItsLimitsIsRefused(t *testing.T) {
	if _, err := parse(endlessComment{}); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
		t.Errorf("endless file: %v", err)
	}
	if _, err := parse(strings.NewReader("a = [" + strings.Repeat("{},", maxKeys) + "]")); err == nil || !strings.Contains(err.Error(), "limit of 50000 keys") {
		t.Errorf("too many keys: %v", err)
	}
	for _, source := range []string{
		strings.Repeat("a.", 100_000) + "a = 1",
		"[" + strings.Repeat("a.", 100_000) + "a]",
		"[['" + strings.Repeat("a", 100_000) + "']]",
		"a = " + strings.Repeat("[\n", 100_000),
		"a = " + strings.Repeat("{ # }\nb = '}', a = ", 10_000),
		`a = ["""x"""", ` + strings.Repeat("[", 100_000),
		"[a.b.c.d]\ne.f = [{g.h = 1}]",
	} {
		if _, err := parse(strings.NewReader(source)); err == nil || !strings.Contains(err.Error(), "limit of 8 levels") {
			t.Errorf("%.30q: %v", source, err)
		}
	}
}

// FuzzNesting requires that no key slips past the nesting limit.
func FuzzNesting(f *testing.F) {
	f.Add("a = [{b = \"\"\"\n\\\"\"\"\"\", 'c'.d = [[1]]}] # '\n[[e.f]]\ng = TRUE")
	f.Add("[a.b.c.d]\ne.f = {g.h.i = 1}")
	f.Fuzz(func(t *testing.T, source string) {
		if checkNesting(source) == nil {
			meta, _ := toml.Decode(source, new(table))
			for _, key := range meta.Keys() {
				if len(key) > maxKeyDepth {
					t.Fatalf("key %q passed the limit", key)
				}
			}
		}
	})
}
