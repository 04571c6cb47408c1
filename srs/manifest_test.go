package srs

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/headroom-go/headroom/internal/testkit/fixture"
)

const (
	digestA       = "0123456789abcdef0123456789abcdef"
	digestB       = "fedcba9876543210fedcba9876543210"
	cleanManifest = `{
  "v28-x.params": {"cid": "Qm1", "digest": "` + digestA + `", "sector_size": 2048},
  "v28-x.vk": {"cid": "Qm2", "digest": "` + digestB + `", "sector_size": 2048}
}
`
)

func untidyManifests(t testing.TB) map[string]string {
	utf16 := func(order unicode.Endianness) string {
		s, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(cleanManifest)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	return map[string]string{
		"clean":            cleanManifest,
		"byte-order mark":  "\ufeff" + cleanManifest,
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
		"CRLF":             strings.ReplaceAll(cleanManifest, "\n", "\r\n"),
		"blank lines":      "\n" + strings.ReplaceAll(cleanManifest, "\n", "\n\n"),
		"no final newline": strings.TrimSpace(cleanManifest),
		"upper case":       strings.ToUpper(cleanManifest),
		"stray spaces":     strings.ReplaceAll(cleanManifest, `"`, ` " `),
		"repeated entry":   `{"v28-x.vk": {"digest": "` + digestB + `"},` + cleanManifest[1:],
	}
}

func TestAnUntidyManifestReadsLikeTheCleanOne(t *testing.T) {
	for name, content := range untidyManifests(t) {
		m, err := ReadManifest(writeTemp(t, "parameters.json", []byte(content)))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		for file, want := range map[string]string{"v28-x.params": digestA, "/data/V28-X.VK": digestB, "x.params": "", "v28-x": ""} {
			if got, ok := m.Digest(file); got != want || ok != (want != "") {
				t.Errorf("%s: Digest(%q) = %q, %v", name, file, got, ok)
			}
		}
	}
}

var badManifests = []struct{ content, want string }{
	{"", "line 1: not JSON"},
	{"{\n\"a\": {},\n}", "line 3: not JSON"},
	{cleanManifest + "{}", "line 5: not JSON"},
	{cleanManifest[:100], "not JSON"},
	{"null", "not a JSON object"},
	{"[]", "not a JSON object"},
	{`{"a": 1}`, `entry "a": not a JSON object`},
	{`{"a": {"cid": "Qm"}}`, `entry "a": no digest`},
	{`{"a": {"digest": 7}}`, "not a string"},
	{`{"a": {"digest": null}}`, "32 hexadecimal digits"},
	{`{"a\u001b": {"digest": "abc"}}`, `entry "a\x1b": digest "abc"`},
	{`{"a": {"digest": "` + digestA + `"}, "A": {"digest": "` + digestB + `"}}`, "two digests"},
	{`{"a": {"digest": "` + digestA + `", "digest": "` + digestB + `"}}`, "two digests"},
}

func TestABadManifestIsAnErrorNamingTheCause(t *testing.T) {
	for _, c := range badManifests {
		path := writeTemp(t, "parameters.json", []byte(c.content))
		if _, err := ReadManifest(path); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got %v, want %q", c.content, err, c.want)
		}
	}
}

type endlessSpaces struct{}

func (endlessSpaces) Read(b []byte) (int, error) {
	return copy(b, bytes.Repeat([]byte(" "), len(b))), nil
}

func TestAnEndlessManifestIsRefused(t *testing.T) {
	if _, err := parseManifest(endlessSpaces{}); err == nil || !strings.Contains(err.Error(), "4 MiB") {
		t.Error(err)
	}
}

func TestFilecoinsManifestListsItsVerifyingKey(t *testing.T) {
	m, err := ReadManifest(fixture.Sample(t, "parameters.json"))
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := m.Digest(fixture.VerifyingKey); got != "ffd79788d614d27919ae5bd2d94eacb6" || len(m.digests) != 44 {
		t.Errorf("got %q among %d entries", got, len(m.digests))
	}
}

func FuzzManifest(f *testing.F) {
	for _, content := range untidyManifests(f) {
		f.Add([]byte(content))
	}
	for _, c := range badManifests {
		f.Add([]byte(c.content))
	}
	wellFormed := regexp.MustCompile(`^[0-9a-f]{32}$`)
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseManifest(bytes.NewReader(data))
		if err != nil {
			if strings.ContainsAny(err.Error(), "\x1b\r\n") {
				t.Fatalf("the error holds a control character: %q", err)
			}
			return
		}
		for name, digest := range m.digests {
			if !wellFormed.MatchString(digest) {
				t.Errorf("%q has digest %q", name, digest)
			}
		}
		// Whatever the standard decoder finds must be listed, with the same digest.
		var plain map[string]map[string]json.RawMessage
		if json.Unmarshal(data, &plain) != nil {
			return
		}
		for name, entry := range plain {
			var want string
			if json.Unmarshal(entry["digest"], &want) == nil && m.digests[fold(name)] != fold(want) {
				t.Errorf("%q has digest %q, want %q", name, m.digests[fold(name)], want)
			}
		}
	})
}
