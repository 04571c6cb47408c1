package host

import (
	"strconv"
	"strings"
	"testing"
)

func TestFieldMatchesWholeKeys(t *testing.T) {
	const stat = "total_active_file 1\nactive_file_x 2\ninactive_file 3\nactive_file 4\nHugetlb:\t  5 kB"
	for key, want := range map[string]int64{"active_file": 4, "inactive_file": 3, "Hugetlb:": 5120} {
		if got, err := field([]byte(stat), key); got != want || err != nil {
			t.Errorf("%s: got %d, %v; want %d", key, got, err, want)
		}
	}
}

// FuzzParsers gives one text to every parser. It touches no disk, and so goes
// much further than FuzzRead.
func FuzzParsers(f *testing.F) {
	for _, name := range []string{"v1-docker", "v2-colon-space"} {
		for _, content := range archive(f, name) {
			f.Add(content)
		}
	}
	f.Add("MemTotal: 8 kB\nMemAvailable: 4 kB\nHugePages_Total: 1\nHugepagesize: 2 kB\n")
	f.Fuzz(func(t *testing.T, content string) {
		if m, err := parseMeminfo([]byte(content), false); err == nil && (m.HugePages < 0 || m.RAM <= m.HugePages || m.Available < 0) {
			t.Fatalf("meminfo gave %+v", m)
		}
		if n, err := parseBytes([]byte(content)); err == nil && (n < 0 || n < unlimited && !strings.Contains(content, strconv.FormatInt(n, 10))) {
			t.Fatalf("a limit of %d", n)
		}
		if n, err := field([]byte(content), "active_file"); err == nil && (n < 0 || !strings.Contains("\n"+content, "\nactive_file")) {
			t.Fatalf("active_file of %d", n)
		}
		if v, own, err := parseMembership(content); err == nil && v != nil && (own[0] != '/' || !strings.Contains(content+"\n", ":"+own+"\n")) {
			t.Fatalf("in cgroup %q", own)
		}
		for _, v := range []*version{v1, v2} {
			if mounts, _, _ := parseMounts(content, v); len(mounts) > strings.Count(content, " - cgroup") {
				t.Fatalf("mounts %q", mounts)
			}
		}
	})
}
