package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// maxLinks is how many symbolic links Linux follows in a row.
const maxLinks = 40

// Target returns the file that writing to path replaces or creates: path, or where its symbolic
// links end. Anything there but a regular file is an error, since a rename would destroy it.
func Target(path string) (string, error) {
	// EvalSymlinks alone would refuse a link to a file that is yet to be made.
	for range maxLinks {
		dir, name := filepath.Split(path)
		if resolved, err := filepath.EvalSymlinks(dir); err == nil && dir != "" {
			path = filepath.Join(resolved, name)
		}
		info, err := os.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && info.Mode().IsRegular():
			return path, nil
		case err != nil:
			return "", err
		case info.Mode().Type() != fs.ModeSymlink:
			return "", &fs.PathError{Op: "open", Path: path, Err: errors.New("not a regular file")}
		}
		if path, err = os.Readlink(path); err != nil {
			return "", err
		}
		if !filepath.IsAbs(path) {
			path = dir + path // not Join, which would drop "link/.." without following the link
		}
	}
	return "", &fs.PathError{Op: "open", Path: path, Err: errors.New("too many levels of symbolic links")}
}
