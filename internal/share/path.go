package share

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// insideVariable lists the folders in which a process's ancestors hold a share for it.
const insideVariable = "HEADROOM_INSIDE"

// innerName is the subfolder for the members that run inside other members.
const innerName = "inner"

// DefaultDir is the folder of the user's own. It is refused if anyone else may enter it.
func DefaultDir() string { return filepath.Join(os.TempDir(), fmt.Sprintf("headroom-%d", os.Getuid())) }

func isDefault(dir string) bool {
	own, err := filepath.Abs(DefaultDir())
	return err == nil && dir == own
}

// Prepare makes the folder that a member is to join, and returns its path without links.
//
// A process that was started by a member of dir must not wait there: its parent's share covers it, and
// is not freed before it ends. Such processes share a subfolder instead, and wait only for each other.
func Prepare(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := makeDir(dir); err != nil {
		return "", err
	}
	if !isDefault(dir) {
		dir, err = filepath.EvalSymlinks(dir)
		if err != nil {
			return "", err
		}
	}
	ancestors := filepath.SplitList(os.Getenv(insideVariable))
	for slices.Contains(ancestors, escapeSeparator(dir)) {
		dir = filepath.Join(dir, innerName)
	}
	return dir, nil
}

// escapeSeparator keeps a path in one piece within a list of paths.
func escapeSeparator(dir string) string {
	return strings.ReplaceAll(dir, string(filepath.ListSeparator), "%3A")
}

// ChildVariable is the NAME=VALUE to put in the environment of a process for which the member holds memory.
func (m *Member) ChildVariable() string {
	ancestors := append(filepath.SplitList(os.Getenv(insideVariable)), escapeSeparator(m.folder.path))
	return insideVariable + "=" + strings.Join(ancestors, string(filepath.ListSeparator))
}
