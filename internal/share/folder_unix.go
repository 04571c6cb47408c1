//go:build unix

package share

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Supported says whether this system can share a budget.
const Supported = true

const (
	recordSuffix = ".member"
	newSuffix    = ".new" // a record that is not yet in place
)

func recordName(id ID) string { return id.String() + recordSuffix }

// bellName is hidden, because "cat *" would wait for ever on a named pipe.
func bellName(id ID) string { return "." + id.String() + ".bell" }

// A folder is the store that real members use. It follows no link inside the folder.
// Other members' files are read through plain descriptors, at a third of the cost of an os.File.
type folder struct {
	path     string
	readOnly bool
	onRing   func()
	warn     func(error)

	id      ID
	dir     *os.File
	file    *os.File // the member's record
	written []byte
	bell    *os.File
	roll    *roll

	mu   sync.Mutex // guards lock, which other goroutines copy
	lock *os.File   // the record again, open only for reading
}

// makeDir makes a private folder. One that exists stays as its owner set it up.
func makeDir(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	if !isDefault(path) {
		return nil
	}
	// Anyone could have made this name in the temporary directory first.
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() || stat.Mode&0o077 != 0 {
		return fmt.Errorf("%s is not private: it must be a folder, not a link, that is yours and has mode 700", path)
	}
	return nil
}

// open opens the folder itself.
func (f *folder) open() error {
	dir, err := os.OpenFile(f.path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	if err := checkLocal(dir); err != nil {
		dir.Close()
		return err
	}
	f.dir = dir
	f.roll = openRoll(dir, f.path)
	return nil
}

func (f *folder) fd() int { return int(f.dir.Fd()) }

func (f *folder) openAt(name string, flags int) (int, error) {
	return unix.Openat(f.fd(), name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
}

func (f *folder) openFile(name string, flags int) (*os.File, error) {
	path := filepath.Join(f.path, name)
	fd, err := f.openAt(name, flags)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (f *folder) unlink(name string) {
	if !f.readOnly {
		_ = unix.Unlinkat(f.fd(), name, 0) // it may have gone, or be another user's in a sticky folder
	}
}

// write also puts back a file that was deleted or damaged.
func (f *folder) write(r Record) error {
	data := r.encode()
	if f.file == nil {
		return f.create(data)
	}
	path := filepath.Join(f.path, recordName(f.id))
	if !isAt(f.file, path) {
		err := f.create(data)
		if err == nil {
			f.warn(fmt.Errorf("%s was deleted or replaced, and has been written again", path))
		}
		return err
	}
	var found [fileSize]byte
	n, _ := f.file.ReadAt(found[:], 0)
	if _, err := f.file.WriteAt(data, 0); err != nil {
		return err
	}
	if !bytes.Equal(found[:n], f.written) {
		f.warn(fmt.Errorf("%s was damaged, and has been written again", path))
	}
	f.written = data
	return nil
}

func isAt(file *os.File, path string) bool {
	own, ownErr := file.Stat()
	there, err := os.Lstat(path)
	return ownErr == nil && err == nil && os.SameFile(own, there)
}

// create makes the member's files, and the folder if need be. If it fails, the old ones stay in use.
func (f *folder) create(data []byte) error {
	if err := makeDir(f.path); err != nil {
		return err
	}
	next := &folder{path: f.path, id: f.id}
	if err := next.open(); err != nil {
		return err
	}
	for next.id == 0 {
		next.id = next.unusedID()
	}
	err := next.place(data)
	// Another member may take the new file for a dead one's before it is locked, and remove it.
	for tries := 1; tries < 10 && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK)); tries++ {
		err = next.place(data)
	}
	if err != nil {
		next.close()
		return err
	}
	next.roll.sign(next.id)
	go listen(next.bell, f.onRing)

	f.close()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.id, f.written = next.id, data
	f.dir, f.roll = next.dir, next.roll
	f.file, f.lock, f.bell = next.file, next.lock, next.bell
	return nil
}

// unusedID draws an ID. It returns 0 if that has a file already.
func (f *folder) unusedID() ID {
	id := ID(rand.Uint32N(math.MaxUint32))
	if unix.Fstatat(f.fd(), recordName(id), new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil {
		return 0
	}
	return id
}

// place locks and writes the record under another name first. A member that was stopped
// with an empty file in place would keep all the others from taking memory.
func (f *folder) place(data []byte) (err error) {
	name := f.id.String() + newSuffix
	f.closeFiles()
	f.unlink(name)
	f.unlink(bellName(f.id))
	defer func() {
		if err != nil {
			f.unlink(name)
			f.unlink(bellName(f.id))
		}
	}()
	f.file, err = f.openFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	f.lock, err = f.openFile(name, os.O_RDONLY)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(f.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return &fs.PathError{Op: "lock", Path: f.lock.Name(), Err: err}
	}
	if _, err := f.file.Write(data); err != nil {
		return err
	}
	if err := f.makeBell(); err != nil {
		return err
	}
	// The folder's own mode says who may be a member. Whoever is must be able to read and to ring.
	if err := errors.Join(f.file.Chmod(0o644), f.bell.Chmod(0o666)); err != nil {
		return err
	}
	if err := unix.Renameat(f.fd(), name, f.fd(), recordName(f.id)); err != nil {
		return &fs.PathError{Op: "rename", Path: f.file.Name(), Err: err}
	}
	return nil
}

func (f *folder) makeBell() (err error) {
	path := filepath.Join(f.path, bellName(f.id))
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return &fs.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	// A pipe that is open for writing too never reads as ended.
	f.bell, err = f.openFile(bellName(f.id), os.O_RDWR)
	if err == nil && !isPipe(f.bell) {
		return fmt.Errorf("%s is not a named pipe", path)
	}
	return err
}

func isPipe(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().Type() == fs.ModeNamedPipe
}

// listen calls onRing for every ring, until the bell is closed.
func listen(bell *os.File, onRing func()) {
	rings := make([]byte, 512)
	for {
		if _, err := bell.Read(rings); err != nil {
			return
		}
		onRing()
	}
}

func (f *folder) ring(id ID) {
	// A pipe that is open for reading too cannot raise SIGPIPE.
	fd, err := f.openAt(bellName(id), os.O_RDWR)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
		_, _ = unix.Write(fd, []byte{0}) // a full pipe has been rung already
	}
}

func (f *folder) list() ([]ID, error) {
	if _, err := f.dir.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	names, err := f.dir.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	ids := f.roll.call()
	for _, name := range names {
		stem, _, _ := strings.Cut(name, ".")
		n, _ := strconv.ParseUint(stem, 16, 32)
		switch id := ID(n); name {
		case recordName(id):
			ids = append(ids, id)
		case id.String() + newSuffix:
			_, _ = f.readIfLocked(id, name, nil)
		}
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id ID) bool { return id == f.id }), nil
}

func (f *folder) read(id ID) (Record, error) {
	var data [fileSize]byte
	var r Record
	n, err := f.readIfLocked(id, recordName(id), data[:])
	if errors.Is(err, errGone) && f.roll.has(id) {
		err = errMissing
	}
	if err == nil {
		r, err = decode(data[:n])
	}
	if err != nil {
		return Record{}, fmt.Errorf("%s: %w", filepath.Join(f.path, recordName(id)), err)
	}
	return r, nil
}

// readIfLocked reads a live member's file. It removes a dead one's, and returns errGone.
func (f *folder) readIfLocked(id ID, name string, data []byte) (int, error) {
	fd, err := f.openAt(name, os.O_RDONLY)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) {
		return 0, errGone
	}
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	// The lock is shared, so a member that is stopped here does not make the dead one seem alive.
	err = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return unix.Pread(fd, data, 0)
	}
	if err != nil {
		return 0, err
	}
	if !f.roll.has(id) { // otherwise the file has been replaced, and its member will write it again
		f.unlink(bellName(id))
		f.unlink(name)
	}
	return 0, errGone
}

// remove takes the member out of the folder, even if a child process still has its lock.
func (f *folder) remove() {
	f.roll.unsign()
	f.unlink(bellName(f.id))
	f.unlink(recordName(f.id))
}

func (f *folder) copyLock() (*os.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fd, err := unix.FcntlInt(f.lock.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "dup", Path: f.path, Err: err}
	}
	return os.NewFile(uintptr(fd), f.lock.Name()), nil
}

// Inherited returns copies of the descriptors that a child would inherit, from first up to one that it would not.
// With these before it in a command's ExtraFiles, a lock displaces none of them, such as make's jobserver.
// Closing a copy drops any fcntl lock that this process has taken on its file.
func Inherited(first int) (copies []*os.File) {
	for fd := uintptr(first); ; fd++ {
		flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0)
		if err != nil || flags&unix.FD_CLOEXEC != 0 {
			return copies
		}
		copied, _ := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) // with none to spare, the command cannot start either
		copies = append(copies, os.NewFile(uintptr(copied), "inherited"))
	}
}

func (f *folder) closeFiles() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.file.Close()
	f.lock.Close()
	f.bell.Close()
}

func (f *folder) close() {
	f.closeFiles()
	f.roll.close()
	f.dir.Close()
}
