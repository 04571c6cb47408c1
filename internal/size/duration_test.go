package size

import (
	"strings"
	"testing"
	"time"
)

var goodDurations = map[string]time.Duration{
	"5m": 5 * time.Minute, "300s": 300 * time.Second, "300": 300 * time.Second, "5 m": 5 * time.Minute, "0": 0,
	"1h30m": 90 * time.Minute, " 1H 30M ": 90 * time.Minute, "1.5h": 90 * time.Minute,
	"1 hour 30 min": 90 * time.Minute, "250ms": 250 * time.Millisecond, "3µs": 3 * time.Microsecond,
}

func TestParseDurationReadsWhatPeopleWrite(t *testing.T) {
	for s, want := range goodDurations {
		if got, err := ParseDuration(s); got != want || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", s, got, err, want)
		}
	}
}

func TestParseDurationNamesTheCause(t *testing.T) {
	for s, want := range map[string]string{
		"": "empty", "-5m": "negative", "soon": "start with a number", "1,5h": "comma",
		"1h30": "30 needs a unit", "1 30s": "1 needs a unit", "1.5": "needs a unit",
		"1d": `unknown unit "d"`, "1:30": `unknown unit ":"`, "1h-30m": "unknown unit",
		"9999999h": "too long", "2000000h2000000h": "too long", strings.Repeat("1s", 40): "longer than",
	} {
		if got, err := ParseDuration(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseDuration(%q) = %v, %v; want an error with %q", s, got, err, want)
		}
	}
}

func checkDuration(t *testing.T, s string) {
	t.Helper()
	got, err := ParseDuration(s)
	if err != nil {
		return
	}
	if want, err := time.ParseDuration(s); got < 0 || err == nil && got != want {
		t.Fatalf("ParseDuration(%q) = %v, but package time reads %v", s, got, want)
	}
	if back, err := ParseDuration(got.String()); back != got || err != nil {
		t.Fatalf("%v is read back as %v, %v", got, back, err)
	}
}
