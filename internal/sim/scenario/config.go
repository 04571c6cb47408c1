package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/adapt"
	configfile "github.com/headroom-go/headroom/internal/config"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/recovery"
	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/sys/timeout"
)

// A ConfigFile is a daemon's config, and which keys it gives: only those win over a trace.
type ConfigFile struct {
	admit.Config
	// Damage, if set, says what is wrong with a circuit's file, or "".
	Damage func(id string, kind engine.Kind, file admit.FileStatus) string

	loaded bool
	source string
	given  configfile.Given
	state  map[string]recovery.Circuit
}

// DefaultConfig is the config of an empty file.
func DefaultConfig() *ConfigFile { return &ConfigFile{Config: admit.DefaultConfig(), loaded: true} }

// LoadConfig reads a daemon's config, and its state file if there is one.
func LoadConfig(path string) (*ConfigFile, error) {
	return configfile.Load(path, parseConfig)
}

func parseConfig(source string) (*ConfigFile, error) {
	cfg, err := admit.ParseConfig(source)
	if err != nil {
		return nil, err
	}
	given, err := configfile.GivenIn(source)
	if err != nil {
		return nil, err
	}
	c := &ConfigFile{Config: cfg, loaded: true, source: source, given: given}
	if c.StateFile != "" {
		c.state, err = recovery.Peek(c.StateFile)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			c.Warnings = append(c.Warnings, fmt.Sprintf("memory.state_file cannot be read, so its measurements are not used: %v", err))
		}
	}
	return c, nil
}

// Sizes is what a daemon on this machine would know of a circuit when it starts.
type Sizes struct {
	SRS, PCE       int64        // in memory
	SRSFile        int64        // on disk
	SRSPeak        int64        // while it loads
	HasSRS, HasPCE bool         // it is here, or the circuit needs no key
	Use            adapt.Memory // zero unless it has been measured
	Charge         int64        // of a partition, which for that leaves a margin; 0 if it is not known
}

// Sizes works them out as the daemon does, by package adapt. A file that is not here has its estimate.
func (c *ConfigFile) Sizes(id string) Sizes {
	spec, state := c.Circuits[id], c.state[id]
	var s Sizes
	srs, pce := spec.SRSSize, spec.PCESize
	if n, ok := c.fileSize(spec.SRSFile); ok {
		srs = n
		s.HasSRS = true
	} else {
		srs = cmp.Or(state.FileBytes, srs)
	}
	if n, ok := c.fileSize(spec.PCEFile); ok {
		pce = n
		s.HasPCE = true
	}
	auto := spec.WorkingSet == admit.Auto
	if spec.SRSFile == "" {
		s.HasSRS = true
	} else {
		if !auto && state.Key != (adapt.Key{}) && !state.Auto {
			state.Reported = true // Only the loader can have given it, which an earlier release did not note.
		}
		key := state.Footprint(srs, spec.SRSMemory, spec.SRSMemory > 0)
		s.SRS = key.Kept
		s.SRSPeak = key.Peak
		s.SRSFile = srs
	}
	if spec.PCEFile != "" {
		s.PCE = cmp.Or(spec.PCEMemory, pce)
	}
	engineSpec := engine.Spec{WorkingSet: spec.WorkingSet, Keyless: spec.SRSFile == ""}
	otherKey := auto && s.HasSRS && state.KeyBytes > 0 && s.SRSFile != state.KeyBytes
	if c.Adaptive && state.Holds(engineSpec) && !otherKey {
		s.Use = state.Memory
	}
	s.Charge = adapt.Charge(engineSpec, s.Use)
	return s
}

func (c *ConfigFile) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(c.ParamCache, name)
}

// fileSize is that of a file, or of all in a folder. It looks at the disk only if there is a config.
func (c *ConfigFile) fileSize(name string) (int64, bool) {
	if !c.loaded || name == "" {
		return 0, false
	}
	const patience = 20 * time.Second
	path := c.path(name)
	n, err := timeout.File(path, patience, func() (int64, error) {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return info.Size(), nil
		}
		return binfile.FolderSize(path)
	})
	return n, err == nil
}

func (c *ConfigFile) damage(id string, kind engine.Kind) string {
	spec := c.Circuits[id]
	name := [...]string{spec.SRSFile, spec.PCEFile}[kind]
	if n, ok := c.fileSize(name); ok && c.Damage != nil {
		return c.Damage(id, kind, admit.FileStatus{Path: c.path(name), Bytes: n})
	}
	return ""
}
