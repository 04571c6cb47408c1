package budget

import (
	"fmt"
	"strings"
)

// Priority orders waiting requests. Requests of one priority go in order of arrival.
type Priority int8

// The priorities, least urgent first. Normal is the zero value.
const (
	Low Priority = iota - 1
	Normal
	High
	Critical
)

var priorityNames = [...]string{"low", "normal", "high", "critical"}

func (p Priority) valid() bool { return Low <= p && p <= Critical }

// String returns "low", "normal", "high" or "critical".
func (p Priority) String() string {
	if !p.valid() {
		return fmt.Sprintf("Priority(%d)", int8(p))
	}
	return priorityNames[p-Low]
}

// MarshalText writes the priority's name.
func (p Priority) MarshalText() ([]byte, error) {
	if !p.valid() {
		return nil, fmt.Errorf("unknown priority %d", int8(p))
	}
	return []byte(p.String()), nil
}

// UnmarshalText reads a priority's name in any letter case.
func (p *Priority) UnmarshalText(text []byte) error {
	for i, name := range priorityNames {
		if strings.EqualFold(strings.TrimSpace(string(text)), name) {
			*p = Low + Priority(i)
			return nil
		}
	}
	return fmt.Errorf("unknown priority %q: use low, normal, high or critical", text)
}
