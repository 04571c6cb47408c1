package atomicfile

import "os"

const ownerSuffix = "owner"

// An Owner is one user of a shared file. It keeps an empty file, NAME.ID.owner, locked. The kernel drops
// the lock when the process ends, which unlike a process ID also means something in another container.
type Owner struct {
	ID   string // never used again
	file *os.File
}

// NewOwner adds an owner to path, which must be a result of [Target].
func NewOwner(path string) (*Owner, error) {
	file, id, err := createNamed(path, ownerSuffix)
	if err != nil {
		return nil, err
	}
	return &Owner{ID: id, file: file}, nil
}

// Visible reports whether others can still see the owner. They cannot if someone has deleted its file.
func (o *Owner) Visible() bool {
	_, err := os.Lstat(o.file.Name())
	return err == nil
}

// Close removes the owner.
func (o *Owner) Close() {
	o.file.Close()
	os.Remove(o.file.Name())
}

// Owners returns the IDs of path's owners, and removes the files of those that have gone.
// An owner that cannot be proved to have gone, such as another user's, is still there.
func Owners(path string) (map[string]bool, error) {
	names, err := listNamed(path, ownerSuffix)
	if err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	for id, name := range names {
		_ = removeUnlocked(name)
		if _, err := os.Lstat(name); !os.IsNotExist(err) {
			ids[id] = true
		}
	}
	return ids, nil
}
