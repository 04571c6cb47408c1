// Package text handles users' text: decoding their files, showing their strings
// safely and suggesting the name that they meant.
package text

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns r as UTF-8. A byte-order mark selects UTF-16 or UTF-8 and is dropped.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
