// Package recovery remembers, in a small file, what a daemon must know after it was killed:
// that it died with work running, and how much memory its circuits really took.
package recovery

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/atomicfile"
	"github.com/headroom-go/headroom/internal/sys/timeout"
	"github.com/headroom-go/headroom/internal/text"
)

const (
	version = 1
	// Stretch is how many partitions must end well for one death to be forgiven.
	Stretch = 100
	// maxDeaths leaves a hundredth of the budget, and bounds the climb back.
	maxDeaths = 44
	// mostCircuits keeps the file small when circuits come and go.
	mostCircuits = 20_000
	// linger keeps a run of short jobs from syncing the file twice for each.
	linger = 200 * time.Millisecond
	// patience bounds every wait for the disk: a stuck one must not stop work.
	patience = 2 * time.Second
)

type state struct {
	Version  int                `json:"version"`
	Working  bool               `json:"working"`
	Deaths   int                `json:"deaths"`
	Circuits map[string]Circuit `json:"circuits"`
}

// Circuit is what is remembered of one.
type Circuit struct {
	adapt.Memory
	Key
}

// Key is what a circuit's SRS was measured at.
type Key struct {
	FileBytes int64 `json:"srs_file_bytes,omitempty"` // it holds only for a file of this size
	Bytes     int64 `json:"srs_bytes,omitempty"`
	Peak      int64 `json:"srs_peak_bytes,omitempty"` // while it loads
}

// A Keeper keeps the file up to date from a goroutine of its own. A nil *Keeper remembers nothing.
type Keeper struct {
	path  string
	log   *slog.Logger
	kick  chan struct{}
	ended chan struct{}

	mu      sync.Mutex
	state   state
	jobs    int
	healthy int
	marked  chan struct{} // closed once the file says "working"; nil while that is not asked for
	idle    *time.Timer
	closed  bool
}

var (
	errNewer   = errors.New("it was written by a newer release")
	errDamaged = errors.New("it is damaged, and cannot be moved aside")
)

// Open reads the file, counts a death if the last run left it marked, and checks that it can be written.
// A file that must be left alone, as one from a newer release or on a stuck disk, gives a nil Keeper.
func Open(path string, log *slog.Logger) (*Keeper, error) {
	s, err := timeout.File(path, patience, func() (state, error) { return prepare(path, log) })
	if errors.Is(err, errNewer) || errors.Is(err, errDamaged) || errors.Is(err, timeout.ErrStuck) {
		log.Warn("state file is not used", "path", path, "error", err)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if s.Working {
		s.Deaths++
	}
	k := &Keeper{
		path: path, log: log, kick: make(chan struct{}, 1), ended: make(chan struct{}),
		state: state{Version: version, Deaths: min(s.Deaths, maxDeaths), Circuits: map[string]Circuit{}},
	}
	maps.Copy(k.state.Circuits, s.Circuits)
	written := make(chan struct{})
	k.save()
	go k.run(sync.OnceFunc(func() { close(written) }))
	select {
	case <-written:
	case <-time.After(patience):
		log.Warn("gave up waiting for the state file to be written", "path", path)
	}
	return k, nil
}

// prepare returns what the last run left, and makes way for the file to be written.
func prepare(path string, log *slog.Logger) (state, error) {
	path, err := atomicfile.Target(path) // which also refuses a named pipe, whose opening would block
	if err != nil {
		return state{}, err
	}
	s, err := read(path)
	unreadable := errors.As(err, new(*fs.PathError))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return s, os.MkdirAll(filepath.Dir(path), 0o755)
	case err == nil, unreadable, errors.Is(err, errNewer):
		return s, err
	}
	// The path may name some other file by mistake, so it is kept.
	log.Warn("state file is damaged; starting afresh", "path", path, "error", err, "kept_as", path+".damaged")
	if err := os.Rename(path, path+".damaged"); err != nil {
		return s, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return s, nil
}

func read(path string) (state, error) {
	f, err := os.Open(path)
	if err != nil {
		return state{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(text.Decode(io.LimitReader(f, 16*size.MiB)))
	if err != nil {
		return state{}, err
	}
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return state{}, err
	}
	if head.Version > version {
		return state{}, fmt.Errorf("version %d: %w", head.Version, errNewer)
	}
	var s state
	if err := json.Unmarshal(data, &s); err != nil {
		return state{}, err
	}
	if s.Version != version || s.Deaths < 0 || s.Deaths > maxDeaths {
		return state{}, fmt.Errorf("version %d with %d deaths is no state of Headroom's", s.Version, s.Deaths)
	}
	for id, use := range s.Circuits {
		if use.WorkingSet <= 0 || min(use.Bytes, use.Peak) < 0 || use.Measured < use.WorkingSet || max(use.Measured, use.Children, use.Bytes, use.Peak) > 1<<60 {
			return state{}, fmt.Errorf("circuit %q has impossible sizes", id)
		}
	}
	return s, nil
}

func (k *Keeper) write(s state) error {
	return atomicfile.Write(k.path, func(w io.Writer) error { return json.NewEncoder(w).Encode(s) })
}

// run writes the file at each kick, and then calls wrote.
func (k *Keeper) run(wrote func()) {
	defer close(k.ended)
	warned := false
	for range k.kick {
		k.mu.Lock()
		s, closed := k.state, k.closed
		s.Circuits = maps.Clone(s.Circuits)
		// The format has no circuit without a working set.
		maps.DeleteFunc(s.Circuits, func(_ string, c Circuit) bool { return c.WorkingSet == 0 })
		if s.Working = k.jobs > 0 && !closed; !s.Working {
			k.release()
			k.marked = nil
		}
		k.mu.Unlock()

		if err := k.write(s); err != nil && !warned {
			warned = true
			k.log.Warn("cannot write the state file", "error", err)
		}
		wrote()
		if closed {
			return
		}
		if s.Working {
			k.mu.Lock()
			k.release()
			k.mu.Unlock()
		}
	}
}

// release lets go those who wait for the mark.
func (k *Keeper) release() {
	select {
	case <-k.marked:
	default:
		if k.marked != nil {
			close(k.marked)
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
	if k.marked == nil && !k.closed {
		k.marked = make(chan struct{})
		k.save()
	}
	marked := k.marked
	k.mu.Unlock()
	if wait && marked != nil {
		select {
		case <-marked:
		case <-time.After(patience):
			k.mu.Lock()
			k.release()
			k.mu.Unlock()
		}
	}
}

// End notes that a job has ended.
func (k *Keeper) End() {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.jobs--; k.jobs > 0 || k.closed {
		return
	}
	if k.idle != nil {
		k.idle.Stop()
	}
	k.idle = time.AfterFunc(linger, k.save)
}

// Healthy counts a partition that ended well, and reports whether that forgave a death.
func (k *Keeper) Healthy() bool {
	if k == nil {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.healthy++; k.state.Deaths == 0 || k.healthy < Stretch {
		return false
	}
	k.healthy = 0
	k.state.Deaths--
	k.save()
	return true
}

// Budget is total less a tenth for each death that is not yet forgiven, and their number.
func (k *Keeper) Budget(total int64) (reduced int64, deaths int) {
	if k == nil {
		return total, 0
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.state.Deaths == 0 {
		return total, 0
	}
	return max(int64(float64(total)*math.Pow(0.9, float64(k.state.Deaths))), 1), k.state.Deaths
}

// Circuit is what was remembered of one.
func (k *Keeper) Circuit(id string) Circuit {
	if k == nil {
		return Circuit{}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.state.Circuits[id]
}

// RememberUse saves what is known of a circuit's partitions.
func (k *Keeper) RememberUse(id string, use adapt.Memory) {
	k.remember(id, func(c *Circuit) { c.Memory = use })
}

// RememberKey saves what is known of its SRS.
func (k *Keeper) RememberKey(id string, key Key) { k.remember(id, func(c *Circuit) { c.Key = key }) }

func (k *Keeper) remember(id string, change func(*Circuit)) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	c, known := k.state.Circuits[id]
	if !known && len(k.state.Circuits) >= mostCircuits {
		for other := range k.state.Circuits {
			delete(k.state.Circuits, other) // any one: it can be measured again
			break
		}
	}
	before := c
	if change(&c); c != before {
		k.state.Circuits[id] = c
		k.save()
	}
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
	select {
	case <-k.ended:
	case <-time.After(patience):
		k.log.Warn("gave up waiting for the state file to be written", "path", k.path)
	}
}
