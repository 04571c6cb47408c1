package host

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
)

// addZFSCache counts ZFS's ARC, above its minimum size, as available. MemAvailable leaves it out,
// yet it shrinks only under pressure, which a process that waits for room never causes.
func (w *Meter) addZFSCache(m *Memory) {
	spare, err := w.readZFSCache()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		m.Notes = append(m.Notes, fmt.Sprintf("%v: the ZFS cache counts as used", fileError(w.arcstats, err)))
	}
	m.ZFSCache = max(min(spare, m.RAM-m.HugePages-m.Available), 0) // the two files are not read at one instant
	m.Available += m.ZFSCache
}

func (w *Meter) readZFSCache() (int64, error) {
	data, err := readFile(w.arcstats, w.buf[:0])
	if err != nil {
		return 0, err
	}
	w.buf = data
	size, sizeErr := kstat(data, "size")
	least, leastErr := kstat(data, "c_min")
	if err := cmp.Or(sizeErr, leastErr); err != nil {
		return 0, err
	}
	return size - least, nil
}

// kstat returns a value from a file whose lines are "name type value".
func kstat(data []byte, name string) (int64, error) {
	rest, err := after(data, name)
	if err != nil {
		return 0, err
	}
	return parseBytes(rest[bytes.LastIndexAny(rest, " \t")+1:])
}
