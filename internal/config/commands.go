package config

import (
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/headroom-go/headroom/internal/text"
)

// LoadForCommands is [Load] for "headroom run", as in LoadForCommands(path, admit.ParseConfig).
//
// Commands load their own keys, so every circuit is read as if it said srs_file = "". Otherwise
// [circuits.porep] with no key would be refused as a slip for the built-in porep-32g.
func LoadForCommands[T any](path string, use func(source string) (T, error)) (T, error) {
	return Load(path, func(source string) (result T, err error) {
		source, err = withoutKeys(source)
		if err != nil {
			return result, err
		}
		return use(source)
	})
}

// withoutKeys adds an empty srs_file to each circuit that gives none.
func withoutKeys(source string) (string, error) {
	document, err := parse(strings.NewReader(source))
	if err != nil {
		return "", err
	}
	circuits, _ := lookUp(document, "circuits").(table)
	for _, value := range circuits {
		circuit, isTable := value.(table)
		if isTable && lookUp(circuit, "srs_file") == nil {
			circuit["srs_file"] = ""
		}
	}
	data, err := toml.Marshal(document)
	return string(data), err
}

// lookUp returns the value of a key in any letter case, or nil.
func lookUp(values table, key string) tomlValue {
	for name, value := range values {
		if text.Fold(name) == key {
			return value
		}
	}
	return nil
}
