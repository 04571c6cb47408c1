package sim

import (
	"os"

	"github.com/BurntSushi/toml"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/text"
)

// A ConfigFile is a daemon's config, and which keys it gives: only those win over a trace.
type ConfigFile struct {
	admit.Config
	loaded bool
	keys   map[string]bool // nil if they are not known
}

// LoadConfig reads a daemon's config.
func LoadConfig(path string) (*ConfigFile, error) {
	cfg, err := admit.LoadConfig(path)
	if err != nil {
		return nil, err
	}
	return &ConfigFile{Config: cfg, loaded: true, keys: keysOf(path)}, nil
}

// keysOf returns nil for a pipe, which cannot be read again, and for a file that is not strictly TOML.
func keysOf(path string) map[string]bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	meta, err := toml.NewDecoder(text.Decode(f)).Decode(&struct{}{})
	if err != nil {
		return nil
	}
	keys := map[string]bool{}
	for _, path := range meta.Keys() {
		keys[keyName(path)] = true
	}
	return keys
}

// key is a setting as the config has it. If the keys are not known, it is given unless it is the default.
func key[T comparable](c *ConfigFile, value, byDefault T, path ...string) choice[T] {
	if c.keys == nil {
		return choice[T]{value, value != byDefault}
	}
	return choice[T]{value, c.keys[keyName(path)]}
}

func keyName(path []string) string {
	var name string
	for _, part := range path {
		name += "\x00" + text.Fold(part)
	}
	return name
}
