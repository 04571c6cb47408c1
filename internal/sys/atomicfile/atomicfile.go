// Package atomicfile replaces a file so that readers, and the disk after a crash,
// hold either the whole old content or the whole new one.
//
// Each writer fills its own NAME.<16 hex digits>.tmp and holds a lock on it until
// it is renamed. The kernel drops the lock when the writer dies, so an unlocked
// temporary file is a leftover, whichever process or container made it.
//
// For a small file that several processes share, [Update] changes it without losing
// another's change, and an [Owner] shows the others that its process is still there.
package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/headroom-go/headroom/internal/text"
)

const (
	bufferSize = 256 << 10
	tempSuffix = "tmp"
)

var idPattern = regexp.MustCompile(`^[0-9a-f]{16}$`)

// Write replaces path with what fill writes. If fill or the disk fails, or fill
// panics, path is untouched and no temporary file remains. The one exception is
// a failure to sync the folder, which is reported with the new file in place.
// Among concurrent writers the last to finish wins. A symbolic link is written through.
func Write(path string, fill func(io.Writer) error) error {
	if err := replace(path, fill); err != nil {
		return fmt.Errorf("write %s: %w", text.Show(path), err)
	}
	return nil
}

func replace(path string, fill func(io.Writer) error) error {
	path, err := Target(path)
	if err != nil {
		return err
	}
	// Cleaning comes first because a leftover may be what fills the disk. One that
	// cannot be removed, such as another user's, is no reason to fail.
	_ = Clean(path)
	f, _, err := createNamed(path, tempSuffix)
	if err != nil {
		return err
	}
	defer func() {
		// Closing drops the lock, so it follows the rename. Sync has reported any write error.
		f.Close()
		os.Remove(f.Name())
	}()
	w := bufio.NewWriterSize(f, bufferSize)
	if err := fill(w); err != nil {
		return err
	}
	// Flush also repeats a write error that fill ignored.
	if err := w.Flush(); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// errCleaned means that a Clean took a new file between its creation and its lock.
var errCleaned = errors.New("the temporary file was removed as soon as it was created")

// createNamed creates and locks path.ID.suffix, with a new ID.
func createNamed(path, suffix string) (f *os.File, id string, err error) {
	for range 100 {
		id = newID()
		f, err = createLocked(path + "." + id + "." + suffix)
		if !errors.Is(err, errCleaned) {
			break
		}
	}
	return f, id, err
}

func newID() string { return fmt.Sprintf("%016x", rand.Uint64()) }

// Clean removes the temporary files that dead writers of path left behind. It
// never removes a live writer's, or one that it cannot prove to be dead.
func Clean(path string) error {
	names, err := listNamed(path, tempSuffix)
	for _, name := range names {
		if failed := removeUnlocked(name); !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// listNamed returns the files named path.ID.suffix, by their IDs.
func listNamed(path, suffix string) (map[string]string, error) {
	dir, base := filepath.Dir(path), filepath.Base(path)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := map[string]string{}
	for _, e := range entries {
		rest, hasBase := strings.CutPrefix(e.Name(), base+".")
		id, hasSuffix := strings.CutSuffix(rest, "."+suffix)
		if hasBase && hasSuffix && idPattern.MatchString(id) && e.Type().IsRegular() {
			names[id] = filepath.Join(dir, e.Name())
		}
	}
	return names, err
}
