package recovery

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/atomicfile"
	"github.com/headroom-go/headroom/internal/sys/timeout"
	"github.com/headroom-go/headroom/internal/text"
)

const (
	version = 1
	// mostBytes is how much of a file is read. The path may name some huge file by mistake.
	mostBytes = 16 * size.MiB
	// unnamedOwner stands for the writer of a file that says "working" and lists no owners, as earlier releases' do.
	unnamedOwner = "unnamed"
)

var (
	errNewer   = errors.New("it was written by a newer release")
	errDamaged = errors.New("it is not a state file")
)

// A header is all of the file but its circuits.
type header struct {
	Version int      `json:"version"`
	Working bool     `json:"working"`          // there are owners; earlier releases read only this
	Owners  []string `json:"owners,omitempty"` // those that have jobs
	penalty
}

// A state is the content of the file.
type state struct {
	header
	Circuits map[string]entry `json:"circuits"`

	source     []byte   // what it was decoded from
	impossible []string // the circuits that were left out, since their sizes cannot be right
}

func emptyState() state {
	return state{header: header{Version: version}, Circuits: map[string]entry{}}
}

// Peek returns what a daemon's file remembers of its circuits, and changes nothing.
func Peek(path string) (map[string]Circuit, error) {
	return timeout.File(path, patience, func() (map[string]Circuit, error) {
		path, err := atomicfile.Target(path)
		if err != nil {
			return nil, err
		}
		s, err := read(path)
		if err != nil {
			return nil, err
		}
		circuits := map[string]Circuit{}
		for id, e := range s.Circuits {
			circuits[id] = e.Circuit
		}
		return circuits, nil
	})
}

// read returns an empty state with any error.
func read(path string) (state, error) {
	f, err := os.Open(path)
	if err != nil {
		return emptyState(), err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, mostBytes))
	if err != nil {
		return emptyState(), err
	}
	s, err := decode(data)
	switch {
	case errors.Is(err, errNewer):
		return emptyState(), err
	case err != nil:
		return emptyState(), fmt.Errorf("%w: %w", errDamaged, err)
	}
	return s, nil
}

func decode(source []byte) (state, error) {
	data, err := io.ReadAll(text.Decode(bytes.NewReader(source)))
	if err != nil {
		return state{}, err
	}
	// Each circuit is decoded by itself, so that a bad one does not cost the others their sizes.
	var file struct {
		header
		Circuits map[string]json.RawMessage `json:"circuits"`
	}
	err = json.Unmarshal(data, &file)
	switch {
	case file.Version > version: // whose other keys may have any type
		return state{}, fmt.Errorf("version %d: %w", file.Version, errNewer)
	case err != nil:
		return state{}, err
	case file.Version != version || !file.possible():
		return state{}, fmt.Errorf("version %d with %d deaths and %d healthy partitions", file.Version, file.Deaths, file.Healthy)
	}
	s := state{header: file.header, Circuits: map[string]entry{}, source: source}
	if s.Working && len(s.Owners) == 0 {
		s.Owners = []string{unnamedOwner}
	}
	for id, raw := range file.Circuits {
		var e entry
		if json.Unmarshal(raw, &e) == nil && e.storable() {
			s.Circuits[id] = e
		} else {
			s.impossible = append(s.impossible, id)
		}
	}
	slices.Sort(s.impossible)
	return s, nil
}

// encode returns a file that decode takes whole. It leaves out the circuits that decode
// would refuse, and the oldest if there are too many.
func (s state) encode() ([]byte, error) {
	s.Working = len(s.Owners) > 0
	s.Circuits = maps.Clone(s.Circuits)
	maps.DeleteFunc(s.Circuits, func(_ string, e entry) bool { return !e.storable() })
	for most := mostCircuits; ; most = len(s.Circuits) / 2 {
		keepNewest(s.Circuits, most)
		data, err := json.Marshal(s)
		if err != nil || len(data) < mostBytes || most == 0 {
			return append(data, '\n'), err
		}
	}
}
