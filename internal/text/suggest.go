package text

import "strings"

// Fold gives one form to names that differ only in letter case or surrounding spaces.
func Fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// Nearest returns the known name that name most likely stands for, if any is
// close: a few slips of typing away, or a longer name that begins or ends with
// it. Letter case and the choice of separator count for nothing. A tie goes to
// the name that sorts first, so the order of known does not matter.
func Nearest(name string, known []string) (string, bool) {
	const longest = 256 // distance is quadratic, and name may be anything
	if len(name) > longest {
		return "", false
	}
	typed := skeleton(name)
	best, bestCost, found := "", 0, false
	for _, candidate := range known {
		if len(candidate) > longest {
			continue
		}
		cost, near := closeness(typed, skeleton(candidate))
		if near && (!found || cost < bestCost || cost == bestCost && candidate < best) {
			best, bestCost, found = candidate, cost, true
		}
	}
	return best, found
}

// skeleton is s in lower case, without separators.
func skeleton(s string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("-_ \t", r) {
			return -1
		}
		return r
	}, strings.ToLower(s))
}

func closeness(typed, candidate string) (cost int, near bool) {
	a, b := []rune(typed), []rune(candidate)
	cost = distance(a, b)
	part := len(a) >= 3 && (strings.HasPrefix(candidate, typed) || strings.HasSuffix(candidate, typed))
	return cost, part || cost <= max(len(a), len(b))/3
}

// distance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func distance(a, b []rune) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range b {
			replace := above[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, above[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
