package config

import (
	"fmt"
	"maps"
	"slices"

	"github.com/headroom-go/headroom/internal/text"
)

// maxWarnings keeps a file that is no config at all from flooding the log.
const maxWarnings = 100

func (d *decoder) warn(format string, args ...any) {
	if len(d.warnings) == maxWarnings {
		d.unshown++
		return
	}
	d.warnings = append(d.warnings, fmt.Sprintf(format, args...))
}

func (d *decoder) allWarnings() []string {
	if d.unshown > 0 {
		return append(d.warnings, fmt.Sprintf("%d more keys are ignored", d.unshown))
	}
	return d.warnings
}

// unknownKey warns about a key, pointing to the table that has such a key or
// else to the nearest one among its siblings.
func (d *decoder) unknownKey(key Entry, siblings Keys) {
	if len(d.warnings) == maxWarnings { // finding a hint is slow
		d.unshown++
		return
	}
	homes := map[string]string{}
	for name := range d.schema.CircuitKeys {
		homes[name] = "circuits.ID"
	}
	for table, keys := range d.schema.Tables {
		for name := range keys {
			homes[name] = table
		}
	}
	name := text.Fold(key.Name())
	hint := DidYouMean(name, slices.Collect(maps.Keys(siblings)))
	if nearest, ok := text.Nearest(name, slices.Collect(maps.Keys(homes))); ok && (hint == "" || nearest == name) {
		hint = fmt.Sprintf("; did you mean %s in [%s]?", nearest, homes[nearest])
	}
	d.warn("unknown key %s is ignored%s", key, hint)
}

// SlipFor returns the key in a circuit's table that was probably meant to be missing, if any.
func (e Entry) SlipFor(missing string) (string, bool) {
	written, _ := e.value.(table)
	known := slices.Collect(maps.Keys(e.d.schema.CircuitKeys))
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if nearest, _ := text.Nearest(name, known); nearest == missing {
			return name, true
		}
	}
	return "", false
}

// DidYouMean ends a message with the known name that is nearest to name, if any is near.
func DidYouMean(name string, known []string) string {
	if nearest, ok := text.Nearest(name, known); ok {
		return "; did you mean " + nearest + "?"
	}
	return ""
}
