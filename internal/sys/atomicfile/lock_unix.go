//go:build unix

package atomicfile

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// tryLock uses flock, whose locks belong to the open file and not to the
// process, so writers within one process are told apart too.
func tryLock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

func createLocked(name string) (*os.File, error) {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	// Any other error means a file system without locks, where Clean removes nothing.
	taken := errors.Is(tryLock(f), unix.EWOULDBLOCK)
	if _, err := os.Lstat(name); taken || errors.Is(err, fs.ErrNotExist) {
		f.Close()
		return nil, errCleaned
	}
	return f, nil
}

func removeUnlocked(name string) error {
	// NFS grants an exclusive lock only on a file open for writing.
	f, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if tryLock(f) == nil {
		return os.Remove(name)
	}
	return nil
}

func syncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	err = d.Sync()
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil // some network file systems cannot sync a folder
	}
	return err
}
