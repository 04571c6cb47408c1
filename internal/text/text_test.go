package text

import (
	"io"
	"slices"
	"strings"
	"testing"
)

func TestDecodeFollowsTheByteOrderMark(t *testing.T) {
	for name, data := range map[string]string{
		"plain":    "é=1\r\n",
		"UTF-8":    "\xef\xbb\xbfé=1\r\n",
		"UTF-16LE": "\xff\xfe\xe9\x00=\x001\x00\r\x00\n\x00",
		"UTF-16BE": "\xfe\xff\x00\xe9\x00=\x001\x00\r\x00\n",
	} {
		if got, err := io.ReadAll(Decode(strings.NewReader(data))); string(got) != "é=1\r\n" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestDecodeKeepsInputShorterThanAMark(t *testing.T) {
	for _, data := range []string{"", "a", "ab"} {
		if got, err := io.ReadAll(Decode(strings.NewReader(data))); string(got) != data || err != nil {
			t.Errorf("%q: got %q, %v", data, got, err)
		}
	}
}

func TestShowQuotesWhatCouldForgeOutput(t *testing.T) {
	for s, want := range map[string]string{
		"wdpost-1000-0-[1 2]": "wdpost-1000-0-[1 2]",
		"café":                "café",
		"a\nb":                `"a\nb"`,
		"\x1b[2J":             `"\x1b[2J"`,
		"a\u202eb":            `"a\u202eb"`,
		"\xff":                `"\xff"`,
		"نمونه\u200cها":       "نمونه\u200cها",
		"証明\u3000１":           "証明\u3000１",
		"a\u200cb":            `"a\u200cb"`,
	} {
		if got := Show(s); got != want {
			t.Errorf("Show(%q) = %s, want %s", s, got, want)
		}
	}
}

func TestTextsThatDifferOnlyInTheMiddleStillDifferWhenShort(t *testing.T) {
	ends := strings.Repeat("é", 1000)
	a, b := ShowShort("<"+ends+"a"+ends+">", 6), ShowShort("<"+ends+"b"+ends+">", 6)
	if a == b || !strings.HasPrefix(a, "<éé…[") || !strings.HasSuffix(a, "]…éé>") {
		t.Errorf("got %s and %s", a, b)
	}
	if got := ShowShort("éééééé", 6); got != "éééééé" {
		t.Errorf("one that fits became %s", got)
	}
}

func TestNearestSuggestsOnlyCloseNames(t *testing.T) {
	known := []string{"porep-64g", "porep-32g", "snap-32g", "wpost-32g", "winning-32g", "total_budget", "pce"}
	reversed := slices.Clone(known)
	slices.Reverse(reversed)
	for name, want := range map[string]string{
		"porep32g": "porep-32g", "PoRep_64G": "porep-64g", "proep-32g": "porep-32g", "porep-32": "porep-32g",
		"porep": "porep-32g", "winning": "winning-32g", "budget": "total_budget", "totalBudget": "total_budget",
		"total_bugdet": "total_budget", "pec": "pce",
		"": "", "p": "", "colour": "", "my-circuit": "", strings.Repeat("porep", 1000): "",
	} {
		for _, order := range [][]string{known, reversed} {
			if got, ok := Nearest(name, order); got != want || ok != (want != "") {
				t.Errorf("Nearest(%.20q) = %q, %v; want %q", name, got, ok, want)
			}
		}
	}
}
