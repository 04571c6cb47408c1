package admit

import (
	"cmp"
	"strings"

	"github.com/headroom-go/headroom/internal/config"
)

// LoadConfig reads a cuzk.toml over [DefaultConfig]. A bad value is an error that
// names its key and value; deprecated and unknown keys only add to Config.Warnings.
// The error for a missing file wraps [io/fs.ErrNotExist].
func LoadConfig(path string) (Config, error) {
	return config.Load(path, ParseConfig)
}

// ParseConfig is [LoadConfig] for a config that the program has as text.
func ParseConfig(text string) (Config, error) {
	cfg := DefaultConfig()
	warnings, err := config.Read(strings.NewReader(text), config.Schema{
		Tables: configTables(&cfg), Circuit: cfg.applyCircuit, CircuitKeys: circuitKeys(new(Circuit)),
	})
	if err != nil {
		return Config{}, err
	}
	cfg.SynthesisSlots = cmp.Or(cfg.SynthesisSlots, defaultSynthesisSlots)
	cfg.Warnings = warnings
	if err := cfg.Validate(); err != nil {
		return Config{}, err
	}
	return cfg, nil
}
