package share

import (
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// checkLocal refuses a network file system. There a reader may see an old record, and the members may be on several hosts.
func checkLocal(dir *os.File) error {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(dir.Fd()), &stat) != nil {
		return nil
	}
	switch uint32(stat.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC:
		return fmt.Errorf("%s is on a network file system; use a local folder, such as one in /run", dir.Name())
	}
	return nil
}

// A roll lists the members in a way that no deletion can erase. Without it, a newcomer to a folder
// that had just been emptied would see no one, and take the whole budget a second time.
//
// Each member holds a read lock on one byte, whose offset has its ID, of the folder and of the folder's parent.
// The parent's outlives the folder. The folder's is seen by containers, which have different parents.
// Where such locks fail, the roll is empty.
type roll struct{ pages []page }

// A page is the range of one directory's bytes that stands for the IDs.
type page struct {
	dir  *os.File
	base int64
}

func openRoll(dir *os.File, path string) *roll {
	r := &roll{}
	// The parent may hold several such folders, so each has its range, by name.
	parentsBase := int64(crc32.ChecksumIEEE([]byte(filepath.Base(path)))>>2+1) << 32
	for name, base := range map[string]int64{".": 0, "..": parentsBase} {
		fd, err := unix.Openat(int(dir.Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			r.pages = append(r.pages, page{os.NewFile(uintptr(fd), name), base})
		}
	}
	return r
}

// fcntl applies cmd to the IDs from first to last. The locks belong to the open
// file and not to the process, so members within one process see each other.
func (p page) fcntl(cmd int, kind int16, first, last int64) (unix.Flock_t, error) {
	lock := unix.Flock_t{Type: kind, Whence: io.SeekStart, Start: p.base + first, Len: last - first + 1}
	err := unix.FcntlFlock(p.dir.Fd(), cmd, &lock)
	return lock, err
}

// find returns any ID from first to last that another member has signed.
func (p page) find(first, last int64) (id int64, found bool) {
	if first > last {
		return 0, false
	}
	lock, err := p.fcntl(unix.F_OFD_GETLK, unix.F_WRLCK, first, last)
	return lock.Start - p.base, err == nil && lock.Type != unix.F_UNLCK && lock.Len == 1
}

func (p page) appendAll(ids []ID, first, last int64) []ID {
	id, found := p.find(first, last)
	if !found {
		return ids
	}
	ids = p.appendAll(append(ids, ID(id)), first, id-1)
	return p.appendAll(ids, id+1, last)
}

// call lists the other members, some of them twice.
func (r *roll) call() (ids []ID) {
	for _, p := range r.pages {
		ids = p.appendAll(ids, 0, math.MaxUint32)
	}
	return ids
}

func (r *roll) has(id ID) bool {
	for _, p := range r.pages {
		if _, found := p.find(int64(id), int64(id)); found {
			return true
		}
	}
	return false
}

func (r *roll) sign(id ID) {
	for _, p := range r.pages {
		_, _ = p.fcntl(unix.F_OFD_SETLK, unix.F_RDLCK, int64(id), int64(id))
	}
}

func (r *roll) unsign() {
	for _, p := range r.pages {
		_, _ = p.fcntl(unix.F_OFD_SETLK, unix.F_UNLCK, 0, math.MaxUint32)
	}
}

func (r *roll) close() {
	if r == nil {
		return
	}
	for _, p := range r.pages {
		p.dir.Close()
	}
}
