// Package recovery remembers, in a small file, what a daemon must know after it was killed:
// that it died with work running, and how much memory its circuits really took.
//
// Any number of Keepers may share the file, in one process or several. Each is an owner of it, which the file
// lists while it has jobs. A death is a listed owner that has gone, and the next Keeper to open counts it.
// A Keeper never writes its own picture over the file. It reads the file again, and adds its news (writer.go).
package recovery

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/sys/atomicfile"
	"github.com/headroom-go/headroom/internal/sys/timeout"
)

const (
	// linger keeps a run of short jobs from writing the file twice for each.
	linger = 200 * time.Millisecond
	// patience bounds every wait for the disk: a stuck one must not stop work.
	patience = 2 * time.Second
)

// A Keeper keeps the file up to date from a goroutine of its own. A nil *Keeper remembers nothing.
type Keeper struct {
	path      string
	log       *slog.Logger
	inherited map[string]entry // the file's circuits at Open
	kick      chan struct{}
	ended     *event

	mu      sync.Mutex
	learnt  map[string]entry // since Open
	penalty penalty          // the file's at Open, less what this Keeper's partitions have forgiven
	healthy int              // partitions that ended well, and that the file has yet to count
	jobs    int
	listed  *event // the file lists this owner; nil while that is not asked for
	idle    *time.Timer
	closed  bool
}

// An event happens once.
type event struct {
	done   chan struct{}
	happen func()
}

func newEvent() *event {
	done := make(chan struct{})
	return &event{done: done, happen: sync.OnceFunc(func() { close(done) })}
}

// await reports whether the event happened before patience ran out.
func (e *event) await() bool {
	select {
	case <-e.done:
		return true
	case <-time.After(patience):
		return false
	}
}

// Open reads the file, and counts a death for each owner that has gone with work running.
// A file that must be left alone, as one from a newer release or on a stuck disk, gives a nil Keeper.
func Open(path string, log *slog.Logger) (*Keeper, error) {
	found, err := timeout.File(path, patience, func() (findings, error) { return survey(path) })
	if errors.Is(err, errNewer) || errors.Is(err, timeout.ErrStuck) {
		log.Warn("state file is not used", "path", path, "error", err)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	found.countDeaths(found.dead)
	k := &Keeper{
		path: path, log: log, inherited: found.Circuits, kick: make(chan struct{}, 1), ended: newEvent(),
		learnt: map[string]entry{}, penalty: found.penalty,
	}
	written := newEvent()
	go k.run(&writer{path: found.target, log: log, dead: found.dead}, written)
	if !found.sound || len(found.dead) > 0 {
		k.save()
		k.awaitWrite(written)
	}
	return k, nil
}

// findings is what Open learns from the disk.
type findings struct {
	state
	target string   // the file's absolute path, with its links followed
	sound  bool     // it exists, and has no damage
	dead   []string // the owners that it lists, and that have gone
}

func survey(path string) (findings, error) {
	target, err := atomicfile.Target(path) // which also refuses a named pipe, whose opening would block
	if err != nil {
		return findings{}, err
	}
	target, err = filepath.Abs(target)
	if err != nil {
		return findings{}, err
	}
	s, err := read(target)
	found := findings{state: s, target: target, sound: err == nil && len(s.impossible) == 0}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return found, os.MkdirAll(filepath.Dir(target), 0o755)
	case err != nil && !errors.Is(err, errDamaged):
		return found, err
	}
	// An owner is listed only once it can be seen, so this must follow the reading of the list.
	// If the folder cannot be read, no one is known to have gone.
	if present, err := atomicfile.Owners(target); err == nil {
		found.dead = slices.DeleteFunc(slices.Clone(s.Owners), func(id string) bool { return present[id] })
	}
	return found, nil
}

func (k *Keeper) awaitWrite(written *event) {
	if !written.await() {
		k.log.Warn("gave up waiting for the state file to be written", "path", k.path)
	}
}

// run writes the file at each kick, until the Keeper is closed.
func (k *Keeper) run(w *writer, written *event) {
	defer k.ended.happen()
	defer w.close()
	for range k.kick {
		k.mu.Lock()
		closed, listed := k.closed, k.listed
		n := news{working: k.jobs > 0 && !closed, healthy: k.healthy, circuits: maps.Clone(k.learnt)}
		k.healthy = 0
		if !n.working {
			k.listed = nil // a job that begins from now on needs another write
		}
		k.mu.Unlock()

		w.write(n)
		written.happen()
		if listed != nil {
			listed.happen()
		}
		w.sync()
		if closed {
			return
		}
	}
}

func (k *Keeper) save() {
	select {
	case k.kick <- struct{}{}:
	default:
	}
}

// Begin notes a job. If wait is set it returns once the file says so, since the job may be the death of the process.
func (k *Keeper) Begin(wait bool) {
	if k == nil {
		return
	}
	k.mu.Lock()
	k.jobs++
	if k.listed == nil && !k.closed {
		k.listed = newEvent()
		k.save()
	}
	listed := k.listed
	k.mu.Unlock()
	if wait && listed != nil && !listed.await() {
		listed.happen() // the disk is stuck, so later jobs need not wait for it
	}
}

// End notes that a job has ended.
func (k *Keeper) End() {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.jobs--
	if k.jobs > 0 || k.closed {
		return
	}
	if k.idle != nil {
		k.idle.Stop()
	}
	k.idle = time.AfterFunc(linger, k.save)
}

// Close records a clean exit.
func (k *Keeper) Close() {
	if k == nil {
		return
	}
	k.mu.Lock()
	k.closed = true
	if k.idle != nil {
		k.idle.Stop()
	}
	k.save()
	k.mu.Unlock()
	k.awaitWrite(k.ended)
}
