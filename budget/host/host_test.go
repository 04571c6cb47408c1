package host

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/shirou/gopsutil/v3/mem"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/fixture"
)

const (
	mib     = size.MiB
	ram     = 2075889664 // of the machine in testdata
	slice   = "sys/fs/cgroup/system.slice/"
	service = slice + "app.service/"
)

// tree is a directory that stands for /.
type tree struct {
	testing.TB
	root string
}

func archive(t testing.TB, name string) map[string]string {
	t.Helper()
	return fixture.Archive(t, filepath.Join("testdata", name+".txtar"))
}

func unpack(t testing.TB, name string) tree {
	t.Helper()
	if runtime.GOOS == "windows" && name == "v2-colon-space" {
		t.Skip("Windows forbids a colon in a file name")
	}
	return tree{t, fixture.Folder(t, archive(t, name))}
}

func (tr tree) must(err error) {
	tr.Helper()
	if err != nil {
		tr.Fatal(err)
	}
}

func (tr tree) write(name, content string) {
	tr.Helper()
	path := filepath.Join(tr.root, name)
	tr.must(os.MkdirAll(filepath.Dir(path), 0o755))
	tr.must(os.WriteFile(path, []byte(content), 0o644))
}

func (tr tree) remove(name string) {
	tr.Helper()
	tr.must(os.RemoveAll(filepath.Join(tr.root, name)))
}

func (tr tree) replace(name string, oldNew ...string) {
	tr.Helper()
	data, err := os.ReadFile(filepath.Join(tr.root, name))
	tr.must(err)
	tr.write(name, strings.NewReplacer(oldNew...).Replace(string(data)))
}

const missing, directory = "(missing)", "(a directory)"

// spoil gives a file other content, which may be missing or directory.
func (tr tree) spoil(name, content string) {
	tr.Helper()
	tr.remove(name)
	switch content {
	case missing:
	case directory:
		tr.write(name+"/file", "")
	default:
		tr.write(name, content)
	}
}

func (tr tree) read() Memory {
	tr.Helper()
	m, err := ReadRoot(tr.root)
	tr.must(err)
	return m
}

func TestRecordedHostsGiveTheirLimitAndRoom(t *testing.T) {
	data, err := os.ReadFile("testdata/expected.json")
	if err != nil {
		t.Fatal(err)
	}
	var expected map[string]struct {
		Limit  int64 `json:"limit_bytes"`
		Room   int64 `json:"room_bytes"`
		Source string
	}
	if err := json.Unmarshal(data, &expected); err != nil || len(expected) != 20 {
		t.Fatalf("%d hosts, %v", len(expected), err)
	}
	for name, want := range expected {
		t.Run(name, func(t *testing.T) {
			m := unpack(t, name).read()
			if m.Limit != want.Limit || m.Room != want.Room || m.Source != want.Source {
				t.Errorf("got %+v, want %+v", m, want)
			}
			if strings.HasPrefix(name, "v") && len(m.Notes) > 0 {
				t.Errorf("needless notes: %q", m.Notes)
			}
		})
	}
}

func TestReadingExplainsItself(t *testing.T) {
	tr := unpack(t, "v2-sibling-usage")
	tr.write(service+"memory.high", "314572800\n")
	tr.write(service+"memory.current", "52428800\n")
	tr.write(service+"memory.stat", "inactive_file 10485760\nactive_file 0\n")
	tr.write(slice+"memory.current", "524288000\n")
	tr.write(slice+"memory.stat", "inactive_file 10485760\nactive_file 2097152\nshmem 4096\n")
	tr.write("proc/meminfo", "MemTotal: 2097152 kB\nMemAvailable: 1048576 kB\nHugetlb: 4096 kB\n")
	want := Memory{
		Limit: 300 * mib, Room: 24 * mib, Source: "cgroup-v2",
		RAM: 2048 * mib, HugePages: 4 * mib, Available: 1024 * mib,
		Cgroups: []Cgroup{
			{"/system.slice/app.service", "memory.high", 300 * mib, 260 * mib, 10 * mib, 0},
			{"/system.slice", "memory.max", 512 * mib, 24 * mib, 12 * mib, 0},
		},
	}
	if got := tr.read(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestWatcherSeesChanges(t *testing.T) {
	tr := unpack(t, "v2-unlimited")
	w, err := Open(tr.root)
	tr.must(err)
	expect := func(event string, limit, room int64) {
		t.Helper()
		if m, err := w.Read(); err != nil || m.Limit != limit || m.Room != room {
			t.Errorf("%s: got %+v, %v; want limit %d, room %d", event, m, err, limit, room)
		}
	}
	limited := func(dir, limit string) {
		tr.write(dir+"memory.max", limit)
		tr.write(dir+"memory.current", "104857600\n")
		tr.write(dir+"memory.stat", "active_file 0\ninactive_file 0\n")
	}
	tr.write("proc/meminfo", "MemTotal: 2027236 kB\nMemAvailable: 1024000 kB\n")
	expect("a co-tenant grows", ram, 1000*mib)
	limited(slice, "536870912\n")
	expect("a limit appears", 512*mib, 412*mib)
	limited(slice, "52428800\n")
	expect("it falls below usage", 50*mib, 0)
	limited(slice, "junk\n")
	if _, err := w.Read(); err == nil {
		t.Error("junk was read as a limit")
	}
	limited(slice, "max\n")
	expect("it goes", ram, 1000*mib)
	tr.write("sys/fs/cgroup/other/cgroup.controllers", "")
	tr.write("proc/self/cgroup", "0::/other\n")
	expect("the process moves", ram, 1000*mib)
	limited("sys/fs/cgroup/other/", "209715200\n")
	expect("its cgroup gets the controller", 200*mib, 100*mib)
}

func TestWatcherIsSafeForConcurrentUse(t *testing.T) {
	tr := unpack(t, "v1-parent-limit")
	w, err := Open(tr.root)
	tr.must(err)
	want := tr.read()
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 50 {
				if got, err := w.Read(); err != nil || !reflect.DeepEqual(got, want) {
					t.Errorf("got %+v, %v", got, err)
				}
			}
		})
	}
	wg.Wait()
}

func TestUnreadableFilesAreErrorsThatNameThem(t *testing.T) {
	for file, contents := range map[string][]string{
		"proc/self/cgroup":         {directory, "junk\n", "0::relative\n"},
		"proc/self/mountinfo":      {missing, "26 22 0:22 / /sys/fs/cgroup rw - cgroup2\n"},
		service + "memory.max":     {directory, "", "256M\n", "-1\n"},
		slice + "memory.high":      {"junk\n"},
		service + "memory.current": {missing, "max\n"},
	} {
		tr := unpack(t, "v2-leaf-limit")
		for _, content := range contents {
			tr.spoil(file, content)
			if _, err := Open(tr.root); err == nil || !strings.Contains(err.Error(), filepath.FromSlash(file)) {
				t.Errorf("%s is %q: error %v", file, content, err)
			}
		}
	}
}

func TestFallbacksAreStated(t *testing.T) {
	for _, tc := range []struct {
		host   string
		change func(tree)
		limit  int64
		note   string
	}{
		{"v2-leaf-limit", func(tr tree) { tr.remove("proc/self/cgroup") }, ram, "in no memory cgroup"},
		{"v2-leaf-limit", func(tr tree) { tr.replace("proc/self/mountinfo", "cgroup2", "tmpfs") }, ram, "no mount shows"},
		{"v2-namespace", func(tr tree) { tr.write("proc/self/cgroup", "0::/../other\n") }, ram, "no mount shows"},
		{"v1-docker", func(tr tree) { tr.replace("proc/self/cgroup", "8c94", "8c945") }, ram, "no mount shows"},
		{"v2-parent-limit", func(tr tree) { tr.remove(service) }, 384 * mib, "only its ancestors' limits"},
		{"v2-page-cache", func(tr tree) { tr.remove(service + "memory.stat") }, 256 * mib, "page cache counts as used"},
		{"v2-unlimited", func(tr tree) { tr.write(arcstats, "size 4 lots\n") }, ram, "ZFS cache counts as used"},
	} {
		tr := unpack(t, tc.host)
		tc.change(tr)
		if m := tr.read(); m.Limit != tc.limit || len(m.Notes) != 1 || !strings.Contains(m.Notes[0], tc.note) {
			t.Errorf("%s: got %+v, want limit %d and a note with %q", tc.host, m, tc.limit, tc.note)
		}
	}
}

func TestTheRightMountIsFound(t *testing.T) {
	const (
		whole  = "26 22 0:22 / /sys/fs/cgroup rw shared:9 master:1 - cgroup2  rw\n"
		leaf   = "27 22 0:22 /system.slice/app.service /sys/fs/cgroup/system.slice/app.service rw - cgroup2 none rw\n"
		buried = "25 22 0:22 / /gone rw - cgroup2 none rw\n"
	)
	tr := unpack(t, "v2-parent-tighter")
	for name, tc := range map[string]struct {
		mountinfo string
		limit     int64
	}{
		"tags and no source":           {whole, 320 * mib},
		"only the leaf":                {leaf, 768 * mib},
		"the one with most ancestors":  {whole + leaf, 320 * mib},
		"not one that is covered over": {leaf + buried, 768 * mib},
		"the later at one place":       {strings.Replace(leaf, " /system.slice/app.service ", " / ", 1) + leaf, 768 * mib},
	} {
		tr.write("proc/self/mountinfo", tc.mountinfo)
		if m := tr.read(); m.Limit != tc.limit || len(m.Notes) > 0 {
			t.Errorf("%s: got %+v, want limit %d", name, m, tc.limit)
		}
	}
}

func TestMountPathsAreUnescaped(t *testing.T) {
	tr := unpack(t, "v2-namespace")
	tr.must(os.Rename(filepath.Join(tr.root, "sys/fs/cgroup"), filepath.Join(tr.root, "my - cgroups")))
	tr.write("proc/self/cgroup", `0::/a\x2db c\040`+"\n")
	tr.write("proc/self/mountinfo", `30 29 0:22 /a\134x2db\040c\134040 /my\040-\040cgroups ro - cgroup2 cgroup rw`+"\n")
	if m := tr.read(); m.Limit != 512*mib || m.Cgroups[0].Path != `/a\x2db c\040` {
		t.Errorf("got %+v", m)
	}
}

func TestOldKernels(t *testing.T) {
	tr := unpack(t, "host-hugetlb")
	tr.replace("proc/meminfo", "Hugetlb:", "Other:")
	if m := tr.read(); m.Limit != ram-512*mib {
		t.Errorf("without Hugetlb: %+v", m)
	}

	tr = unpack(t, "v1-unlimited")
	tr.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "18446744073709551615\n")
	if m := tr.read(); len(m.Cgroups) > 0 {
		t.Errorf("the largest uint64 is taken for a limit: %+v", m)
	}

	if runtime.GOOS == "linux" {
		tr.write("proc/meminfo", "MemTotal: 2027236 kB\nMemFree: 102400 kB\nCached: 51200 kB\n")
		if m := tr.read(); m.Room != 150*mib || len(m.Notes) != 1 || !strings.Contains(m.Notes[0], "no MemAvailable") {
			t.Errorf("without MemAvailable: %+v", m)
		}
	}
}

func TestThisMachineAgreesWithGopsutil(t *testing.T) {
	v, err := mem.VirtualMemory()
	if err != nil {
		t.Fatal(err)
	}
	for _, read := range []func() (Memory, error){Read, systemMemory} {
		if m, err := read(); err != nil || m.RAM != int64(v.Total) || m.Limit > m.RAM || m.Room > m.Limit || m.Available <= 0 {
			t.Errorf("got %+v, %v on a machine with %d bytes", m, err, v.Total)
		}
	}
}

// FuzzRead requires that any files give an error or a consistent reading.
func FuzzRead(f *testing.F) {
	for _, name := range []string{"v2-page-cache", "v1-docker", "hybrid", "host-hugetlb"} {
		files := map[string]string{}
		for path, content := range archive(f, name) {
			files[filepath.Base(path)] = content
		}
		f.Add(files["meminfo"], files["cgroup"], files["mountinfo"], "268435456\n", "1048576\n", files["memory.stat"])
	}
	f.Add("MemTotal: 8 kB\nMemAvailable: 4 kB\n", "0::/system.slice\n", "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 a rw\n",
		"4096", "8192", "active_file 1\ninactive_file 4096\n")
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, meminfo, cgroup, mountinfo, limit, usage, stat string) {
		tr := tree{t, root}
		for name, content := range map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": cgroup, "proc/self/mountinfo": mountinfo,
			slice + "memory.max": limit, slice + "memory.current": usage, slice + "memory.stat": stat,
			"sys/fs/cgroup/memory/memory.limit_in_bytes": limit,
			"sys/fs/cgroup/memory/memory.usage_in_bytes": usage,
			"sys/fs/cgroup/memory/memory.stat":           stat,
		} {
			tr.write(name, content)
		}
		w, err := Open(root)
		if err != nil {
			return
		}
		m, err := w.Read()
		if err != nil || m.Room < 0 || m.Room > m.Limit || m.RAM > 0 && m.Limit > m.RAM-m.HugePages || m.HugePages < 0 {
			t.Fatalf("got %+v, %v", m, err)
		}
		for _, c := range m.Cgroups {
			if c.Limit < m.Limit || c.Room < m.Room || c.Room > c.Limit {
				t.Fatalf("got %+v", m)
			}
		}
		for _, l := range w.hierarchy.levels {
			if !strings.HasPrefix(l.stat, root) {
				t.Fatalf("%q is outside the root", l.stat)
			}
		}
	})
}

func BenchmarkMeterRead(b *testing.B) {
	for _, name := range []string{"this-machine", "v2-sibling-usage"} {
		b.Run(name, func(b *testing.B) {
			root := "/"
			if name != "this-machine" {
				root = unpack(b, name).root
			}
			w := newMeter(root)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := w.Read(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkGopsutil(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		if _, err := mem.VirtualMemory(); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkResident(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Resident(); err != nil {
			b.Fatal(err)
		}
	}
}
