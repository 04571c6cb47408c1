package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/timeout"
)

const (
	gib      = int64(size.GiB)
	arcstats = "proc/spl/kstat/zfs/arcstats"
	v1Top    = "sys/fs/cgroup/memory/"
	v2Top    = "sys/fs/cgroup/"
	noLimit  = (1<<63 - 4096) / gib
)

// The helpers below take GiB.

func (tr tree) meminfo(total, available, huge int64) {
	tr.write("proc/meminfo", fmt.Sprintf("MemTotal: %d kB\nMemAvailable: %d kB\nHugetlb: %d kB\n", total<<20, available<<20, huge<<20))
}

func (tr tree) zfs(size, least int64) {
	tr.write(arcstats, fmt.Sprintf("9 1 0x01 147 39984 5 6\nname      type data\nc         4    1\nc_min     4    %d\n"+
		"size      4    %d\nhdr_size  4    7\n", least*gib, size*gib))
}

// container is a host of 256 GiB, with 200 available, and one visible cgroup.
func container(t *testing.T, v *version, limit, used int64) tree {
	name, top := "v2-namespace", v2Top
	if v == v1 {
		name, top = "v1-docker", v1Top
	}
	tr := unpack(t, name)
	tr.meminfo(256, 200, 0)
	tr.write(top+v.limits[0], fmt.Sprintln(limit*gib))
	tr.write(top+v.usage, fmt.Sprintln(used*gib))
	tr.write(top+"memory.stat", v.cache[0]+" 0\n"+v.cache[1]+" 0\n")
	return tr
}

func (tr tree) mountLXCFS() {
	mounts, err := os.ReadFile(filepath.Join(tr.root, "proc/self/mountinfo"))
	tr.must(err)
	tr.write("proc/self/mountinfo", string(mounts)+"90 28 0:50 /proc/meminfo /proc/meminfo rw - fuse.lxcfs lxcfs rw,allow_other\n")
}

// expect takes a reading, which must have one note for each of notes, with that text in it.
func (tr tree) expect(limit, room int64, notes ...string) Memory {
	tr.Helper()
	m := tr.read()
	ok := m.Limit == limit*gib && m.Room == room*gib && len(m.Notes) == len(notes)
	for i, note := range notes {
		ok = ok && strings.Contains(m.Notes[i], note)
	}
	if !ok {
		tr.Errorf("got %+v, want limit %d GiB, room %d GiB and notes with %q", m, limit, room, notes)
	}
	return m
}

func TestTheZFSCacheAboveItsMinimumIsRoom(t *testing.T) {
	tr := unpack(t, "v2-unlimited")
	tr.meminfo(256, 50, 0)
	tr.zfs(200, 8)
	if m := tr.expect(256, 242); m.ZFSCache != 192*gib || m.Available != 242*gib {
		t.Errorf("got %+v", m)
	}
	tr.zfs(4, 8)
	tr.expect(256, 50)
	tr.zfs(250, 8)
	if m := tr.expect(256, 256); m.Available != m.RAM {
		t.Errorf("more is available than there is: %+v", m)
	}
}

func TestTheZFSCacheIsNoRoomWithinACgroupsLimit(t *testing.T) {
	for _, v := range []*version{v1, v2} {
		tr := container(t, v, 128, 28)
		tr.meminfo(256, 20, 0)
		tr.zfs(200, 8)
		tr.expect(128, 100)
	}
}

func TestReclaimableSlabIsRoom(t *testing.T) {
	tr := container(t, v2, 128, 114)
	tr.write(v2Top+"memory.stat", fmt.Sprintf("active_file 0\ninactive_file 0\nslab_reclaimable %d\nslab_unreclaimable %d\n", 26*gib, gib))
	if m := tr.expect(128, 40); m.Cgroups[0].Slab != 26*gib {
		t.Errorf("got %+v", m)
	}
}

func TestTheCgroupIsTrustedOverAnImitatedMeminfo(t *testing.T) {
	for _, v := range []*version{v1, v2} {
		for _, hostsHugePages := range []int64{36, 200} {
			tr := container(t, v, 128, 8)
			tr.mountLXCFS()
			tr.meminfo(128, 1, hostsHugePages)
			if m := tr.expect(128, 120, "imitation (fuse.lxcfs)"); m.Source != v.source {
				t.Errorf("the limit is put down to %s", m.Source)
			}
		}
	}
}

func TestAnImitatedMeminfoStillShowsALimitAboveTheMount(t *testing.T) {
	for _, visible := range []int64{noLimit, 200} {
		tr := container(t, v2, visible, 8)
		tr.mountLXCFS()
		tr.meminfo(128, 30, 36)
		tr.zfs(200, 8) // the host's
		tr.expect(128, 30, "imitation")
	}
}

func TestABrokenMeminfoIsANoteUnderACgroupsLimitAndOtherwiseAnError(t *testing.T) {
	const total = "MemTotal: 268435456 kB\n"
	for _, v := range []*version{v1, v2} {
		limited, free := container(t, v, 128, 8), container(t, v, noLimit, 8)
		for _, content := range []string{missing, directory, "", "MemTotal: 0 kB\n", "MemTotal: lots\n", "MemTotal: 99999999999999999 kB\n",
			total + "MemAvailable: -1 kB\n", total + "MemAvailable: 4 kB\nHugetlb: 268435456 kB\n"} {
			limited.spoil("proc/meminfo", content)
			limited.expect(128, 120, "meminfo")
			free.spoil("proc/meminfo", content)
			if _, err := Open(free.root); err == nil || !strings.Contains(err.Error(), "meminfo") {
				t.Errorf("%q and no limit: error %v", content, err)
			}
		}
	}
}

func TestTheRAMInABrokenMeminfoStillBoundsTheLimit(t *testing.T) {
	tr := container(t, v2, 128, 8)
	tr.write("proc/meminfo", "MemTotal: 67108864 kB\nMemAvailable: junk\n")
	tr.expect(64, 64, "meminfo")
}

func TestAnImitatedMeminfoThatHangsIsANote(t *testing.T) {
	tr := container(t, v2, 128, 8)
	tr.mountLXCFS()
	// Leave a read of it behind, as a reading does when lxcfs stops answering.
	_, _ = timeout.File(filepath.Join(tr.root, "proc", "meminfo"), 0, func() (Memory, error) {
		<-t.Context().Done()
		return Memory{}, nil
	})
	tr.expect(128, 120, "does not answer")
}

func TestAV1LimitInheritedFromAHiddenCgroupIsUsedAndFollowed(t *testing.T) {
	for _, visible := range []int64{noLimit, 14} {
		tr := container(t, v1, visible, 3)
		tr.meminfo(16, 14, 0)
		inherit := func(limit int64) {
			tr.write(v1Top+"memory.stat", fmt.Sprintf("hierarchical_memory_limit %d\ntotal_active_file 0\ntotal_inactive_file %d\n", limit*gib, 2*gib))
		}
		inherit(8)
		if m := tr.expect(8, 7); m.Source != "cgroup-v1" {
			t.Errorf("the limit is put down to %s", m.Source)
		}
		w, err := Open(tr.root)
		tr.must(err)
		inherit(12)
		if m, err := w.Read(); err != nil || m.Limit != 12*gib {
			t.Errorf("once it is raised: %+v, %v", m, err)
		}
	}
}

func TestAUlimitWithinTheLimitIsANoteThatNamesIt(t *testing.T) {
	tr := container(t, v2, 24, 0)
	set := func(data, addressSpace any) {
		tr.write("proc/self/limits", fmt.Sprintf("Limit                     Soft Limit           Hard Limit           Units\n"+
			"Max data size             %-20v unlimited            bytes\nMax stack size            8388608              unlimited            bytes\n"+
			"Max address space         %-20v unlimited            bytes\n", data, addressSpace))
	}
	set("unlimited", 4*gib)
	tr.expect(24, 24, "ulimit -v limits this process's address space to 4 GiB")
	set(2*gib, "unlimited")
	tr.expect(24, 24, "ulimit -d limits this process's data size to 2 GiB")
	set("unlimited", 1024*gib)
	tr.expect(24, 24)
}
