package size

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// ParseDuration reads a duration such as "5m", "300 s", "1h30m", "1H 30M" or
// "1.5h". A whole number alone is seconds, as it is for cuzk.
func ParseDuration(s string) (time.Duration, error) {
	trimmed := strings.TrimSpace(s)
	if len(trimmed) > maxText {
		return 0, fmt.Errorf("duration %.20q...: longer than %d characters", trimmed, maxText)
	}
	d, err := sumTerms(strings.ToLower(trimmed))
	if err != nil {
		return 0, fmt.Errorf("duration %q: %w", s, err)
	}
	return d, nil
}

// durationUnits maps the units that people write to those of time.ParseDuration.
var durationUnits = map[string]string{
	"ns": "ns", "us": "us", "µs": "us", "μs": "us", "ms": "ms",
	"s": "s", "sec": "s", "secs": "s", "second": "s", "seconds": "s",
	"m": "m", "min": "m", "mins": "m", "minute": "m", "minutes": "m",
	"h": "h", "hr": "h", "hrs": "h", "hour": "h", "hours": "h",
}

// sumTerms reads term by term: dropping all spaces first would turn "1 30s" into 130 s.
func sumTerms(s string) (time.Duration, error) {
	var sum time.Duration
	for first := true; first || s != ""; first = false {
		number, rest := cutNumber(s)
		if err := checkNumber(number, rest); err != nil {
			return 0, err
		}
		end := strings.IndexAny(rest, "0123456789.,")
		if end < 0 {
			end = len(rest)
		}
		written := strings.TrimSpace(rest[:end])
		unit, known := durationUnits[written]
		switch {
		case first && rest == "" && !strings.Contains(number, "."):
			unit = "s"
		case written == "":
			return 0, fmt.Errorf("%s needs a unit: h, m, s or ms", number)
		case !known:
			return 0, fmt.Errorf("unknown unit %q: use h, m, s or ms", written)
		}
		term, err := time.ParseDuration(number + unit)
		if sum += term; err != nil || sum < 0 {
			return 0, errors.New("too long: it must be under 292 years")
		}
		s = rest[end:]
	}
	return sum, nil
}
