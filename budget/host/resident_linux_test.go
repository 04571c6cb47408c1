package host

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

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

func TestResidentFollowsBothFiles(t *testing.T) {
	tr := tree{t, t.TempDir()}
	synctest.Test(t, func(t *testing.T) {
		meter := residentMeter{statm: filepath.Join(tr.root, "statm"), status: filepath.Join(tr.root, "status")}
		pagesPerMiB := mib / os.Getpagesize()
		for _, step := range []struct {
			event              string
			after              time.Duration
			anon, file, shared int // MiB
			line               string
			want               int64
		}{
			{"the start", 0, 1, 4, 2, "RssShmem", 3},
			{"the heap grows", 0, 10, 4, 2, "RssShmem", 12},
			{"pages are pinned", 0, 10, 4, 20, "RssShmem", 30},
			{"a file is mapped", 0, 10, 40, 20, "RssShmem", 30},
			{"pinned pages replace the file's", time.Second, 10, 4, 56, "RssShmem", 66},
			{"an old kernel does not tell them apart", 0, 1, 4, 2, "Other", 7},
		} {
			time.Sleep(step.after)
			lumped := (step.file + step.shared) * pagesPerMiB
			tr.write("statm", fmt.Sprintf("99999 %d %d 5 0 123 0\n", step.anon*pagesPerMiB+lumped, lumped))
			tr.write("status", fmt.Sprintf("Name:\tprover\n%s:\t%8d kB\n", step.line, step.shared*1024))
			if got, err := meter.read(); got != step.want*mib || err != nil {
				t.Errorf("%s: got %d, %v; want %d MiB", step.event, got, err, step.want)
			}
		}
		tr.write("statm", "99999 12\n")
		if got, err := meter.read(); err == nil {
			t.Errorf("a short statm gave %d", got)
		}
	})
}
