package size

import (
	"math"
	"math/big"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func TestFormatKeepsFourDigits(t *testing.T) {
	for n, want := range map[int64]string{
		0: "0 B", 9: "9 B", 10: "10 B", 1000: "1000 B", 1023: "1023 B",
		KiB: "1 KiB", 1536: "1.5 KiB", 184 * MiB: "184 MiB", 1000 * MiB: "1000 MiB",
		GiB: "1 GiB", 14 * GiB: "14 GiB", 989 * GiB / 10: "98.9 GiB",
		100 * GiB: "100 GiB", 1004 * GiB / 10: "100.4 GiB", 400e9: "372.5 GiB",
		TiB: "1 TiB", 1 << 50: "1 PiB", 1 << 60: "1 EiB",
		-10: "-10 B", -14 * GiB: "-14 GiB", math.MaxInt64: "8 EiB", math.MinInt64: "-8 EiB",
	} {
		if got := Format(n); got != want {
			t.Errorf("Format(%d) = %q, want %q", n, got, want)
		}
	}
}

func TestExactIsTheShortestSpelling(t *testing.T) {
	for n, want := range map[int64]string{
		0: "0B", 400: "400B", KiB: "1KiB", 14 * GiB: "14GiB", 1536 * MiB: "1.5GiB", 184 * MiB: "184MiB",
		1025 * MiB: "1025MiB", 400e9: "400GB", 2 * TiB: "2TiB", 27601889220: "27601889220B", -5 * GiB: "-5GiB",
	} {
		if got := Exact(n); got != want {
			t.Errorf("Exact(%d) = %q, want %q", n, got, want)
		}
	}
}

func TestExactParsesBack(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		n := max(r.Int64()>>r.IntN(63)&^(1<<r.IntN(40)-1), 1)
		if got, err := ParseBudget(Exact(n)); got != n || err != nil {
			t.Fatalf("%d is written %q, and read as %d, %v", n, Exact(n), got, err)
		}
	}
}

var goodSizes = map[string]int64{
	"400GiB": 400 * GiB, "400 gib": 400 * GiB, "400Gi": 400 * GiB, " 400\tGIB\r\n": 400 * GiB, "400\u00a0GiB": 400 * GiB,
	"400G": 400e9, "400GB": 400e9, "400 gb": 400e9, "512MiB": 512 * MiB, "512MB": 512e6, "4k": 4000,
	"1.5TiB": 1536 * GiB, ".5GiB": 512 * MiB, "4.1GB": 4_100_000_000, "0.18GiB": 193273528,
	"010GiB": 10 * GiB, "08GiB": 8 * GiB, "0": 0, "400": 400, "400B": 400, "1E": 1e18,
	"9223372036854775807": math.MaxInt64,
}

func TestParseReadsWhatPeopleWrite(t *testing.T) {
	for s, want := range goodSizes {
		if got, err := Parse(s); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", s, got, err, want)
		}
	}
}

var badSizes = map[string]string{
	"": "empty", "  ": "empty", "GiB": "start with a number", ".GiB": "start with a number", "auto": "start with a number",
	"+5GiB": "start with a number", "４GiB": "start with a number", "-5GiB": "negative",
	"1,5GiB": "comma", "1,024MiB": "comma", "1.2.3GiB": "decimal point", "1.5": "needs a unit", "1.5B": "needs a unit",
	"1 024MiB": "one number", "1_000": "one number", "1e9": "one number", "0x10": "one number", "50%": "one number",
	"1GiB 512MiB": "one number", "400 Gigs": `unknown unit "Gigs"`, "4\u212aiB": "one number",
	"8EiB": "too large", "9223372036854775808": "too large", "1ZB": "too large",
	strings.Repeat("9", 65): "longer than",
}

func TestParseNamesTheCause(t *testing.T) {
	for s, want := range badSizes {
		if got, err := Parse(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %d, %v; want an error with %q", s, got, err, want)
		}
	}
}

func TestSmallAmountsOfMemoryNeedAUnit(t *testing.T) {
	for _, tc := range []struct{ s, budget, memory string }{
		{"400", "write 400GiB", "write 400GiB"},
		{"1048575", "ambiguous", "ambiguous"},
		{"1048576", "", ""},
		{"400B", "", ""},
		{"0", "more than zero", ""},
		{"0GiB", "more than zero", ""},
		{"1,5GiB", "comma", "comma"},
	} {
		check := func(name string, parse func(string) (int64, error), want string) {
			_, err := parse(tc.s)
			if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%s(%q): error %v, want %q", name, tc.s, err, want)
			}
		}
		check("ParseBudget", ParseBudget, tc.budget)
		check("ParseMemory", ParseMemory, tc.memory)
	}
}

// FuzzParse checks every accepted size against a grammar and arithmetic of its
// own, and every accepted duration against package time.
func FuzzParse(f *testing.F) {
	for s := range goodSizes {
		f.Add(s)
	}
	for s := range badSizes {
		f.Add(s)
	}
	for s := range goodDurations {
		f.Add(s)
	}
	grammar := regexp.MustCompile(`^(\d*)\.?(\d*)(?:([kmgtpezyrq])(i?))?b?$`)
	f.Fuzz(func(t *testing.T, s string) {
		checkDuration(t, s)
		got, err := Parse(s)
		if err != nil {
			return
		}
		m := grammar.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(s), "")))
		if m == nil {
			t.Fatalf("Parse(%q) = %d, but that is no size", s, got)
		}
		want, _ := new(big.Int).SetString(m[1]+m[2], 10)
		if m[3] != "" {
			for range strings.Index("kmgtpezyrq", m[3]) + 1 {
				want.Mul(want, big.NewInt(1000+24*int64(len(m[4]))))
			}
		}
		for range m[2] {
			want.Quo(want, big.NewInt(10))
		}
		if want.Cmp(big.NewInt(got)) != 0 {
			t.Fatalf("Parse(%q) = %d, want %v", s, got, want)
		}
		if back, err := Parse(Exact(got)); back != got || err != nil {
			t.Fatalf("%d is written %q, and read as %d, %v", got, Exact(got), back, err)
		}
	})
}
