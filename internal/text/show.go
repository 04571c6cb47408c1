package text

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"unicode"
	"unicode/utf8"
)

// Show returns s fit for a terminal: as it is if plainly printable, else quoted,
// so that an ID or a path cannot forge a line or move the cursor.
func Show(s string) string {
	if !utf8.ValidString(s) {
		return strconv.Quote(s)
	}
	var before rune
	for _, r := range s {
		if !strconv.IsPrint(r) && !isSpelling(before, r) {
			return strconv.Quote(s)
		}
		before = r
	}
	return s
}

// isSpelling reports whether r is part of ordinary writing, though Go does not call it printable.
// Japanese has a wide space. Persian and emoji have joiners, which after an ASCII letter would only hide.
func isSpelling(before, r rune) bool {
	const wideSpace = '\u3000'
	return r == wideSpace || unicode.Is(unicode.Join_Control, r) && before > unicode.MaxASCII
}

// ShowShort is [Show] for text of any length. It keeps at most longest characters, from both ends.
// A checksum stands for the middle, so that texts which differ only there do not look the same.
func ShowShort(s string, longest int) string {
	if utf8.RuneCountInString(s) <= longest {
		return Show(s)
	}
	letters := []rune(s)
	first, last := string(letters[:longest/2]), string(letters[len(letters)-longest/2:])
	return Show(fmt.Sprintf("%s…[%08x]…%s", first, crc32.ChecksumIEEE([]byte(s)), last))
}
