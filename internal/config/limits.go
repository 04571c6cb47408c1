package config

import (
	"fmt"
	"strings"
)

// The TOML parser has no limits of its own, and stores each key's whole path: one dotted key of
// 8 KB makes it allocate 600 MiB, and twice the length four times that. So these cannot be
// checked on its result.
const (
	maxKeyDepth = 8
	maxKeyBytes = 256
	maxKeys     = 50_000 // counting each part of a dotted key, and each array or inline table
)

// keyExtent measures a dotted key, or one from the top of the file.
type keyExtent struct{ depth, bytes int }

func (k keyExtent) below(parent keyExtent) keyExtent {
	return keyExtent{parent.depth + k.depth + 1, parent.bytes + k.bytes}
}

// checkNesting refuses keys beyond those limits before the parser meets them.
// It follows just enough of the syntax for that, and leaves other faults to the parser.
func checkNesting(source string) error {
	var (
		open     = []keyExtent{{}} // the current [table], then each open array or inline table
		word     keyExtent         // since the last punctuation
		key      keyExtent         // whose value is being read
		keys     int
		inValue  bool
		inHeader bool
	)
	for i := 0; i < len(source); i++ {
		switch c := source[i]; {
		case c == ' ' || c == '\t':
			continue
		case c == '#':
			comment, _, _ := strings.Cut(source[i:], "\n")
			i += len(comment) - 1
			continue
		case c == '"' || c == '\'':
			n := quotedLength(source[i:])
			word.bytes += n
			i += n - 1
			continue
		case c == '=':
			key = word.below(open[len(open)-1])
			inValue = true
			keys += word.depth + 1
		case c == '[' && !inValue:
			inHeader = true
		case c == ']' && inHeader:
			key = word.below(keyExtent{})
			inHeader = false
			open[0] = key
			keys += key.depth
		case c == '[' || c == '{':
			if c == '[' {
				key.depth++
			}
			open = append(open, key)
			keys++
		case c == ']' || c == '}':
			open = open[:max(len(open)-1, 1)]
			key = open[len(open)-1]
		case c == '\n' || c == ',':
			inValue = len(open) > 1
		default:
			word.bytes++
			if c == '.' {
				word.depth++
			}
			continue
		}
		word = keyExtent{}
		if key.depth > maxKeyDepth || key.bytes > maxKeyBytes || len(open) > 2*maxKeyDepth {
			return fmt.Errorf("line %d: a key, with its tables, is beyond the limit of %d levels or %d bytes",
				1+strings.Count(source[:i], "\n"), maxKeyDepth, maxKeyBytes)
		}
		if keys > maxKeys {
			return fmt.Errorf("more than the limit of %d keys", maxKeys)
		}
	}
	return nil
}

// quotedLength returns the length of the TOML string that s starts with.
func quotedLength(s string) int {
	quote := s[:1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(s, triple) {
		quote = triple
	}
	for i := len(quote); i < len(s); i++ {
		switch {
		case s[i] == '\\' && quote[0] == '"':
			i++
		case s[i] == '\n' && len(quote) == 1:
			return i
		case strings.HasPrefix(s[i:], quote) && len(quote) == 1:
			return i + 1
		case strings.HasPrefix(s[i:], quote):
			// Quotes just inside the closing three belong to the string.
			return len(s) - len(strings.TrimLeft(s[i:], quote[:1]))
		}
	}
	return len(s)
}
