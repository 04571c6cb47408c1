package sim

import (
	"github.com/headroom-go/headroom/admit"
	configfile "github.com/headroom-go/headroom/internal/config"
)

// A ConfigFile is a daemon's config, and which keys it gives: only those win over a trace.
type ConfigFile struct {
	admit.Config
	loaded bool
	given  configfile.Given
}

// LoadConfig reads a daemon's config.
func LoadConfig(path string) (*ConfigFile, error) {
	cfg, given, err := configfile.Load(path)
	if err != nil {
		return nil, err
	}
	return &ConfigFile{Config: cfg.(admit.Config), loaded: true, given: given}, nil
}

// key is a setting as the config has it.
func key[T any](c *ConfigFile, value T, path ...string) choice[T] {
	return choice[T]{value, c.given.Has(path...)}
}
