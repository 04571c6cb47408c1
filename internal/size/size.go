// Package size reads and prints byte counts and durations as people write them.
package size

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Binary units.
const (
	KiB = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// maxText bounds a size or duration as written, so that no input buys long arithmetic.
const maxText = 64

// Format rounds n to four significant digits of a binary unit: "14 GiB", "100.4 GiB", "10 B".
func Format(n int64) string {
	sign, magnitude := "", uint64(n)
	if n < 0 {
		sign, magnitude = "-", -magnitude
	}
	number, unit, _ := strings.Cut(humanize.IBytesN(magnitude, 4), " ")
	if strings.Contains(number, ".") {
		number = strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
	}
	return sign + number + " " + unit
}

// exactUnits is in order of preference among spellings of one length.
var exactUnits = [...]struct {
	name  string
	bytes int64
}{
	{"TiB", TiB}, {"GiB", GiB}, {"MiB", MiB}, {"KiB", KiB},
	{"TB", 1e12}, {"GB", 1e9}, {"MB", 1e6}, {"kB", 1e3},
}

// Exact returns the shortest text, with a unit, that Parse reads as exactly n.
// A negative n gets a minus sign, which Parse refuses.
func Exact(n int64) string {
	best := strconv.FormatInt(n, 10) + "B"
	for _, unit := range slices.Backward(exactUnits[:]) {
		if n/unit.bytes == 0 {
			continue
		}
		value := big.NewRat(n, unit.bytes)
		digits, _ := value.FloatPrec() // always finite: units are products of 2 and 5
		if s := value.FloatString(digits) + unit.name; len(s) <= len(best) {
			best = s
		}
	}
	return best
}

// Parse reads a size such as "400GiB", "400 gib", "400Gi", "1.5TiB" or "1048576".
// Units without an i are decimal, and a fraction of a byte is dropped.
func Parse(s string) (int64, error) {
	n, _, err := parse(s)
	return n, err
}

// ParseBudget is Parse for an amount of memory to work in. It refuses zero, and
// a small number with no unit, whose writer hardly meant bytes.
func ParseBudget(s string) (int64, error) {
	n, err := ParseMemory(s)
	if err == nil && n == 0 {
		return 0, fmt.Errorf("size %q: a budget must be more than zero", s)
	}
	return n, err
}

// ParseMemory is ParseBudget for amounts that may be zero, such as a margin.
func ParseMemory(s string) (int64, error) {
	n, unit, err := parse(s)
	if err == nil && unit == "" && 0 < n && n < MiB {
		return 0, fmt.Errorf("size %q: ambiguous with no unit: write %[2]dGiB, %[2]dMiB or, for bytes, %[2]dB", s, n)
	}
	return n, err
}

func parse(s string) (n int64, unit string, err error) {
	trimmed := strings.TrimSpace(s)
	if len(trimmed) > maxText {
		return 0, "", fmt.Errorf("size %.20q...: longer than %d characters", trimmed, maxText)
	}
	number, unit := cutNumber(trimmed)
	if err := checkSize(number, unit); err != nil {
		return 0, "", fmt.Errorf("size %q: %w", s, err)
	}
	// ParseBytes goes through a float64, and reads 4.1GB as one byte less.
	value, err := humanize.ParseBigBytes(number + unit)
	if err != nil {
		return 0, "", fmt.Errorf("size %q: unknown unit %q: use B, KiB, MiB, GiB, TiB, or the decimal kB, MB, GB, TB", s, unit)
	}
	if !value.IsInt64() {
		return 0, "", fmt.Errorf("size %q: too large: it must be under 8 EiB", s)
	}
	return value.Int64(), unit, nil
}

// checkSize refuses what humanize would misread or refuse obscurely.
func checkSize(number, unit string) error {
	if err := checkNumber(number, unit); err != nil {
		return err
	}
	if strings.ContainsFunc(unit, func(r rune) bool { return !isLetter(r) }) {
		return errors.New(`expected one number and one unit, such as "400GiB"`)
	}
	_, fraction, _ := strings.Cut(number, ".")
	if fraction != "" && (unit == "" || strings.EqualFold(unit, "b")) {
		return errors.New("a number with a decimal point needs a unit larger than bytes, such as GiB")
	}
	return nil
}

// cutNumber splits s after its leading digits, points and commas, and drops the spaces that follow them.
func cutNumber(s string) (number, rest string) {
	rest = strings.TrimLeft(s, "0123456789.,")
	return s[:len(s)-len(rest)], strings.TrimSpace(rest)
}

// checkNumber says why the result of cutNumber does not start with a plain decimal number.
func checkNumber(number, rest string) error {
	switch {
	case number == "" && rest == "":
		return errors.New("empty")
	case number == "" && rest[0] == '-':
		return errors.New("must not be negative")
	case strings.Trim(number, ".,") == "":
		return errors.New("must start with a number")
	case strings.Contains(number, ","):
		return errors.New("a comma is ambiguous: write decimals with a point, and no thousands separator")
	case strings.Count(number, ".") > 1:
		return errors.New("more than one decimal point")
	}
	return nil
}

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }
