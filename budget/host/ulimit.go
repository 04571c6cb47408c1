package host

import (
	"bytes"
	"fmt"
	"path/filepath"

	"github.com/headroom-go/headroom/internal/size"
)

// A ulimit bounds what the process may map. Runtimes and GPU drivers map far more than they use,
// by an amount that cannot be foreseen, so it gives a note and not a limit.
type ulimit struct {
	flag, what string
	bytes      int64
}

// readUlimits returns those that are set, from lines such as "Max data size  SOFT  HARD  bytes".
func (w *Meter) readUlimits() (set []ulimit) {
	data, _ := w.load(filepath.Join(w.root, "proc", "self", "limits")) // a copy of a machine may lack it
	for _, u := range []ulimit{{flag: "-v", what: "address space"}, {flag: "-d", what: "data size"}} {
		rest, _ := after(data, "Max "+u.what)
		soft, _, _ := bytes.Cut(rest, []byte(" "))
		var err error
		if u.bytes, err = parseBytes(soft); err == nil {
			set = append(set, u)
		}
	}
	return set
}

func (u ulimit) note() string {
	return fmt.Sprintf("ulimit %s limits this process's %s to %s, and allocations fail beyond that: lift it, or set a budget well below it",
		u.flag, u.what, size.Format(u.bytes))
}
