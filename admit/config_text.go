package admit

import (
	"fmt"
	"strings"
)

// ParseConfig is [LoadConfig] for a config that the program has as text.
func ParseConfig(text string) (Config, error) {
	cfg, _, err := readConfig(strings.NewReader(text))
	if err != nil {
		return Config{}, fmt.Errorf("config: %w", err)
	}
	return cfg, nil
}
