package binfile

import (
	"io/fs"
	"os"
)

// FolderSize sums the sizes of the files beneath path, following links to files.
func FolderSize(path string) (sum int64, err error) {
	folder := os.DirFS(path)
	err = fs.WalkDir(folder, ".", func(name string, _ fs.DirEntry, err error) error {
		if info, statErr := fs.Stat(folder, name); statErr == nil && info.Mode().IsRegular() {
			sum += info.Size()
		}
		return err
	})
	return sum, err
}
