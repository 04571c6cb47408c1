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
	config.Load = func(path string) (config.Settings, config.Given, error) { return loadConfig(path, readConfig) }
	config.LoadForCommands = func(path string) (config.Settings, error) {
		cfg, _, err := loadConfig(path, func(r io.Reader) (Config, config.Given, error) { return parseConfig(r, false) })
		return cfg, err
	}
}

// LoadConfig reads a cuzk.toml over [DefaultConfig]. A bad value is an error that
// names its key and value; deprecated and unknown keys only add to Config.Warnings.
// The error for a missing file wraps [io/fs.ErrNotExist].
func LoadConfig(path string) (Config, error) {
	cfg, _, err := loadConfig(path, readConfig)
	return cfg, err
}

func loadConfig(path string, read func(io.Reader) (Config, config.Given, error)) (cfg Config, given config.Given, err error) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		cfg, given, err = read(f)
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

func readConfig(r io.Reader) (Config, config.Given, error) { return parseConfig(r, true) }

// parseConfig takes a circuit without a key for a slip, if it looks like one and needsKeys is set.
func parseConfig(r io.Reader, needsKeys bool) (Config, config.Given, error) {
	cfg := DefaultConfig()
	given, warnings, err := config.Read(r, config.Schema{
		Tables: configTables(&cfg), CircuitKeys: circuitKeys(new(Circuit)),
		Circuit: func(table config.Entry) error { return cfg.applyCircuit(table, needsKeys) },
	})
	if err != nil {
		return Config{}, nil, err
	}
	cfg.SynthesisSlots, cfg.Warnings = cmp.Or(cfg.SynthesisSlots, defaultSynthesisSlots), warnings
	return cfg, given, cfg.Validate()
}
