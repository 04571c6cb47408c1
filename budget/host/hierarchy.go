package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// hierarchy is where the process's memory cgroup and its ancestors were found, and what else
// is looked up only once.
type hierarchy struct {
	membership string // the /proc/self/cgroup that it was found for
	version    *version
	levels     []level // innermost first
	inherits   bool    // whether the last level may report a limit from above the mount
	imitator   string  // the type of the file system that is mounted over /proc/meminfo, if any
	ulimits    []ulimit
	notes      []string
}

// locate brings w.hierarchy up to date with the cgroup that the process is in.
func (w *Meter) locate() error {
	data, err := w.load(w.self)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a kernel without cgroups has no such file
		return err
	}
	if w.hierarchy != nil && w.hierarchy.membership == string(data) {
		return nil
	}
	h := &hierarchy{membership: string(data)}
	h.ulimits = w.readUlimits()
	if err := w.search(h); err != nil {
		return err
	}
	w.hierarchy = h
	return nil
}

func (w *Meter) search(h *hierarchy) error {
	fallBack := func(cause string) error {
		h.notes = append(h.notes, cause+": only the machine's RAM limits this process, as far as can be seen")
		return nil
	}
	var own string
	var err error
	if h.version, own, err = parseMembership(h.membership); err != nil {
		return fileError(w.self, err)
	}
	mountinfo := filepath.Join(w.root, "proc", "self", "mountinfo")
	data, err := w.load(mountinfo)
	w.buf = make([]byte, 0, 4*size.KiB) // do not keep a large mountinfo for ever
	mounts, imitator, parseErr := parseMounts(string(data), h.version)
	h.imitator = imitator
	switch {
	case h.version == nil:
		return fallBack("this process is in no memory cgroup")
	case err != nil:
		return err
	case parseErr != nil:
		return fileError(mountinfo, parseErr)
	}
	m, below, ok := w.chooseMount(mounts, own)
	if !ok {
		return fallBack(fmt.Sprintf("no mount shows this process's cgroup %s", text.Show(own)))
	}
	if !w.shows(m, below) {
		h.notes = append(h.notes, fmt.Sprintf("cgroup %s has no directory under %s: only its ancestors' limits are seen",
			text.Show(own), text.Show(m.point)))
	}
	for ; ; below = path.Dir(below) {
		h.levels = append(h.levels, h.version.level(path.Join(m.root, below), w.dir(m, below)))
		if below == "/" {
			break
		}
	}
	// Only the true root has a release_agent. Nothing is above it, and its memory.stat is slow to read.
	h.inherits = h.version == v1 && !w.shows(m, "/release_agent")
	return nil
}

func (w *Meter) dir(m mount, below string) string {
	return filepath.Join(w.root, filepath.FromSlash(path.Join("/", m.point, below)))
}

func (w *Meter) shows(m mount, below string) bool {
	_, err := os.Stat(w.dir(m, below))
	return err == nil
}

// chooseMount picks the mount that shows the cgroup own with most of its
// ancestors, and returns own's path below that mount's root.
func (w *Meter) chooseMount(mounts []mount, own string) (best mount, bestBelow string, found bool) {
	slices.SortStableFunc(mounts, func(a, b mount) int { return cmp.Compare(len(a.root), len(b.root)) })
	for _, m := range mounts {
		below, ok := strings.CutPrefix(own+"/", strings.TrimSuffix(m.root, "/")+"/")
		// A cgroup outside the process's cgroup namespace is written with "..".
		if !ok || slices.Contains(strings.Split(below, "/"), "..") {
			continue
		}
		below = path.Clean("/" + below)
		if w.shows(m, below) {
			return m, below, true
		}
		if !found {
			best, bestBelow, found = m, below, true
		}
	}
	return best, bestBelow, found
}

// maxPath is Linux's PATH_MAX, which also bounds the path of a cgroup.
const maxPath = 4096

// parseMembership finds the memory cgroup in /proc/self/cgroup, whose lines are
// "id:controllers:path". On a hybrid system v1 has the controller if it names it.
func parseMembership(content string) (v *version, own string, err error) {
	for line := range strings.Lines(content) {
		line = strings.TrimSuffix(line, "\n")
		if line == "" {
			continue
		}
		parts := strings.SplitN(line, ":", 3) // the path may hold colons
		if len(parts) < 3 || !strings.HasPrefix(parts[2], "/") || len(parts[2]) > maxPath {
			return nil, "", fmt.Errorf("line %.80q is not id:controllers:path", line)
		}
		switch {
		case hasMemory(parts[1]):
			return v1, parts[2], nil
		case parts[0] == "0" && parts[1] == "":
			v, own = v2, parts[2]
		}
	}
	return v, own, nil
}

func hasMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// mount shows the cgroup root, and all below it, at point.
type mount struct{ root, point string }

// parseMounts returns the mounts of v's memory hierarchy, and the type of any mount over /proc/meminfo.
// The lines of /proc/self/mountinfo are "id parent device root point options [tags] - type source options".
func parseMounts(content string, v *version) (mounts []mount, imitator string, err error) {
	// The kernel writes these characters of a path in octal.
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	taken := map[string]bool{}
	for _, line := range slices.Backward(strings.Split(content, "\n")) {
		if line == "" {
			continue
		}
		head, tail, _ := strings.Cut(line, " - ")
		place, kind := strings.Split(head, " "), strings.Split(tail, " ")
		if len(place) < 6 || len(kind) < 3 {
			return nil, "", fmt.Errorf("line %.80q does not describe a mount", line)
		}
		if place[4] == "/proc/meminfo" && kind[0] != "proc" {
			imitator = cmp.Or(imitator, kind[0])
		}
		wanted := v == v2 && kind[0] == "cgroup2" || v == v1 && kind[0] == "cgroup" && hasMemory(kind[2])
		if wanted && !taken[place[4]] { // a later mount hides an earlier one
			taken[place[4]] = true
			mounts = append(mounts, mount{root: unescape.Replace(place[3]), point: unescape.Replace(place[4])})
		}
	}
	return mounts, imitator, nil
}
