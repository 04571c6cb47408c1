package text

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Show returns s fit for a terminal: as it is if plainly printable, else quoted,
// so that an ID or a path cannot forge a line or move the cursor.
func Show(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return s
	}
	return strconv.Quote(s)
}
