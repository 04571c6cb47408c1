package batch

import (
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/recovery"
)

// sizes is where a single command's circuit is remembered from one invocation to the next.
type sizes struct {
	path     string // of a state file; "" if there is none
	circuit  string
	inShared bool // others may be able to put a link there
}

// sizesOf returns the config's state file, or else the user's own in the shared folder.
func sizesOf(cfg admit.Config, circuit string) sizes {
	if cfg.StateFile != "" || cfg.SharedBudget == "" {
		return sizes{path: cfg.StateFile, circuit: circuit}
	}
	name := fmt.Sprintf("sizes-%d.json", os.Getuid())
	return sizes{path: filepath.Join(cfg.SharedBudget, name), circuit: circuit, inShared: true}
}

// refuseLinks looks at every name that a state file is written through.
func (s sizes) refuseLinks() error {
	if !s.inShared {
		return nil
	}
	for _, path := range []string{s.path, s.path + ".update", s.path + ".damaged"} {
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSymlink {
			return fmt.Errorf("%s is a link, which is not followed", path)
		}
	}
	return nil
}

// read returns no size if the file cannot be read. The command is then a first run, and add says why.
func (s sizes) read() engine.Size {
	if s.refuseLinks() != nil {
		return engine.Size{}
	}
	circuits, _ := recovery.Peek(s.path)
	return adapt.CommandSize(circuits[s.circuit].Memory)
}

func (s sizes) add(peak int64, crowd int, endedWell bool, log *slog.Logger) error {
	if s.path == "" {
		return nil
	}
	if err := s.refuseLinks(); err != nil {
		return err
	}
	return recovery.Amend(s.path, s.circuit, log, func(m adapt.Memory) adapt.Memory {
		return adapt.AfterCommand(m, peak, crowd, endedWell)
	})
}
