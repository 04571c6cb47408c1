package host

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

const mapped = 64 * mib

// growth returns how much Resident grows when a new mapping's pages are all touched.
func growth(t *testing.T, fd, prot, flags int) int64 {
	t.Helper()
	before, err := Resident()
	if err != nil {
		t.Fatal(err)
	}
	pages, err := unix.Mmap(fd, 0, mapped, prot, flags)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(pages) }()
	for i := 0; i < mapped; i += os.Getpagesize() {
		if prot&unix.PROT_WRITE != 0 {
			pages[i] = 1
		} else if pages[i] != 0 {
			t.Fatalf("byte %d of an empty file is %d", i, pages[i])
		}
	}
	after, err := Resident()
	if err != nil {
		t.Fatal(err)
	}
	return after - before
}

func TestResidentCountsPrivateAndSharedPagesOnce(t *testing.T) {
	for name, flags := range map[string]int{"private": unix.MAP_PRIVATE, "shared": unix.MAP_SHARED} {
		if n := growth(t, -1, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_ANONYMOUS); n < mapped*3/4 || n > mapped*5/4 {
			t.Errorf("%s: grew by %d for a mapping of %d", name, n, mapped)
		}
	}
}

func TestResidentLeavesOutMappedFiles(t *testing.T) {
	dir := t.TempDir()
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil || fs.Type == unix.TMPFS_MAGIC {
		t.Skip("files on tmpfs are shared memory")
	}
	f, err := os.Create(filepath.Join(dir, "file"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := f.Truncate(mapped); err != nil {
		t.Fatal(err)
	}
	if n := growth(t, int(f.Fd()), unix.PROT_READ, unix.MAP_SHARED); n > mapped/4 {
		t.Errorf("grew by %d for a mapped file of %d", n, mapped)
	}
}

func TestResidentIsTheWholeSetOnOldKernels(t *testing.T) {
	for status, want := range map[string]int64{
		"VmRSS:\t  7168 kB\nRssAnon:\t  1024 kB\nRssFile:\t  4096 kB\nRssShmem:\t  2048 kB\n": 3 * mib,
		"VmRSS:\t  7168 kB\n": 7 * mib,
	} {
		if got, err := parseResident([]byte(status)); got != want || err != nil {
			t.Errorf("%q: got %d, %v; want %d", status, got, err, want)
		}
	}
	if _, err := parseResident([]byte("Name:\tprover\n")); err == nil {
		t.Error("a status with no figures gave an answer")
	}
}
