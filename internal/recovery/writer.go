package recovery

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/headroom-go/headroom/internal/sys/atomicfile"
)

// news is what a Keeper has to add to the file.
type news struct {
	working bool
	healthy int // partitions that have ended well since the last news
	// circuits is all that it has learnt, and not only the latest, since an
	// earlier release that shares the file writes its own picture over it.
	circuits map[string]entry
}

// A writer is the side of a Keeper that waits for the disk. Only the Keeper's goroutine uses it.
type writer struct {
	path     string
	log      *slog.Logger
	owner    *atomicfile.Owner // nil until there is work
	warned   bool
	unsynced bool

	// These are kept until a write succeeds.
	dead    []string // owners to count as deaths
	retired []string // this writer's earlier IDs
	healthy int
}

// write adds n to the file, or warns that it cannot.
func (w *writer) write(n news) {
	w.healthy += n.healthy
	err := w.prepare(n)
	if err == nil {
		err = atomicfile.Update(w.path, func() ([]byte, error) { return w.merged(n) })
	}
	if err == nil {
		w.dead, w.retired, w.healthy = nil, nil, 0
	} else if !w.warned {
		w.warned = true
		w.log.Warn("cannot write the state file", "error", err)
	}
}

// prepare makes the folder and the owner that n needs. Either may have been deleted since the last write.
func (w *writer) prepare(n news) error {
	if err := os.MkdirAll(filepath.Dir(w.path), 0o755); err != nil {
		return err
	}
	if !n.working || w.owner != nil && w.owner.Visible() {
		return nil
	}
	owner, err := atomicfile.NewOwner(w.path)
	if err != nil {
		return err
	}
	if w.owner != nil {
		w.retired = append(w.retired, w.owner.ID)
		w.owner.Close()
	}
	w.owner = owner
	return nil
}

// merged returns the file as it is now with n added, or nil if that changes nothing.
func (w *writer) merged(n news) ([]byte, error) {
	s, err := w.readAndSetDamageAside()
	if err != nil {
		return nil, err
	}
	s.countDeaths(w.dead)
	s.penalty = s.afterHealthy(w.healthy)
	for _, id := range w.retired {
		s.unlist(id)
	}
	switch {
	case n.working && !slices.Contains(s.Owners, w.owner.ID):
		s.Owners = append(s.Owners, w.owner.ID)
	case !n.working && w.owner != nil:
		s.unlist(w.owner.ID)
	}
	for id, e := range n.circuits {
		s.Circuits[id] = s.Circuits[id].merge(e)
	}
	data, err := s.encode()
	if err != nil || bytes.Equal(data, s.source) {
		return nil, err
	}
	w.unsynced = true
	return data, nil
}

// sync keeps a power cut from leaving the file empty. No job waits for it, since a kill loses nothing that was written.
func (w *writer) sync() {
	if w.unsynced {
		w.unsynced = false
		_ = atomicfile.Sync(w.path) // a disk that fails shows at the next write
	}
}

// readAndSetDamageAside keeps what it cannot read, since the path may name some other file by mistake.
func (w *writer) readAndSetDamageAside() (state, error) {
	if _, err := atomicfile.Target(w.path); err != nil {
		return state{}, err
	}
	keptAs := w.path + ".damaged"
	s, err := read(w.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return s, nil
	case errors.Is(err, errDamaged):
		if failed := os.Rename(w.path, keptAs); failed != nil {
			return s, fmt.Errorf("%w, and cannot be moved aside: %w", err, failed)
		}
		w.log.Warn("state file is damaged; starting afresh", "path", w.path, "error", err, "kept_as", keptAs)
		return s, nil
	case len(s.impossible) > 0:
		w.log.Warn("state file is damaged; circuits with impossible sizes start afresh",
			"path", w.path, "circuits", s.impossible, "kept_as", keptAs)
		return s, atomicfile.Write(keptAs, func(to io.Writer) error {
			_, err := to.Write(s.source)
			return err
		})
	}
	return s, err
}

// close must follow the write that unlists the owner, or that would be taken for a death.
func (w *writer) close() {
	if w.owner != nil {
		w.owner.Close()
	}
}
