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

// hierarchy is where the process's memory cgroup and its ancestors were found.
type hierarchy struct {
	membership string // the /proc/self/cgroup that it was found for
	version    *version
	levels     []level // innermost first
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
	if h.version == nil {
		return fallBack("this process is in no memory cgroup")
	}
	mountinfo := filepath.Join(w.root, "proc", "self", "mountinfo")
	data, err := w.load(mountinfo)
	if err != nil {
		return err
	}
	mounts, err := parseMounts(string(data), h.version)
	if err != nil {
		return fileError(mountinfo, err)
	}
	w.buf = make([]byte, 0, 4*size.KiB) // do not keep a large mountinfo for ever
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
	if h.version == v1 {
		h.notes = append(h.notes, w.hiddenLimit(h.levels[len(h.levels)-1])...)
	}
	return nil
}

// hiddenLimit notes a v1 limit that lies above top, the highest visible level.
// It cannot be followed, since its usage is hidden too.
func (w *Meter) hiddenLimit(top level) []string {
	visible, _, err := w.readLimit(top)
	if err != nil {
		return nil // the reading reports it
	}
	stat, _ := w.load(top.stat)
	inherited, err := field(stat, "hierarchical_memory_limit")
	if err != nil || inherited >= visible {
		return nil
	}
	return []string{fmt.Sprintf("a cgroup above %s, which cannot be seen from here, is limited to %s: set a budget below that",
		text.Show(top.path), size.Format(inherited))}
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

// parseMounts returns the mounts of v's memory hierarchy in /proc/self/mountinfo,
// whose lines are "id parent device root point options [tags] - type source options".
func parseMounts(content string, v *version) ([]mount, error) {
	// The kernel writes these characters of a path in octal.
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var mounts []mount
	taken := map[string]bool{}
	for _, line := range slices.Backward(strings.Split(content, "\n")) {
		if line == "" {
			continue
		}
		before, after, _ := strings.Cut(line, " - ")
		place, kind := strings.Split(before, " "), strings.Split(after, " ")
		if len(place) < 6 || len(kind) < 3 {
			return nil, fmt.Errorf("line %.80q does not describe a mount", line)
		}
		wanted := v == v2 && kind[0] == "cgroup2" || v == v1 && kind[0] == "cgroup" && hasMemory(kind[2])
		if wanted && !taken[place[4]] { // a later mount hides an earlier one
			taken[place[4]] = true
			mounts = append(mounts, mount{root: unescape.Replace(place[3]), point: unescape.Replace(place[4])})
		}
	}
	return mounts, nil
}
