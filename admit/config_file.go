package admit

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/headroom-go/headroom/internal/config"
	"github.com/headroom-go/headroom/internal/text"
)

func init() {
	config.Load = func(path string) (config.Settings, config.Given, error) { return loadConfig(path) }
}

// LoadConfig reads a cuzk.toml over [DefaultConfig]. A bad value is an error that
// names its key and value; deprecated and unknown keys only add to Config.Warnings.
// The error for a missing file wraps [io/fs.ErrNotExist].
func LoadConfig(path string) (Config, error) {
	cfg, _, err := loadConfig(path)
	return cfg, err
}

func loadConfig(path string) (cfg Config, given config.Given, err error) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		cfg, given, err = readConfig(f)
	}
	var pathErr *os.PathError
	if errors.As(err, &pathErr) {
		err = pathErr.Err // it would repeat the path, unquoted
	}
	if err != nil {
		return Config{}, nil, fmt.Errorf("config %s: %w", text.Show(path), err)
	}
	return cfg, given, nil
}

func readConfig(r io.Reader) (Config, config.Given, error) {
	cfg := DefaultConfig()
	given, warnings, err := config.Read(r, config.Schema{
		Tables: configTables(&cfg), Circuit: cfg.applyCircuit, CircuitKeys: circuitKeys(new(Circuit)),
	})
	if err != nil {
		return Config{}, nil, err
	}
	cfg.SynthesisSlots, cfg.Warnings = cmp.Or(cfg.SynthesisSlots, defaultSynthesisSlots), warnings
	return cfg, given, cfg.Validate()
}
