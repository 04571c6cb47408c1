package config

import (
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/headroom-go/headroom/internal/text"
)

// A Change gives a key of a table a value: a string, a number, a boolean or a list.
type Change struct {
	Table, Key string // in lower case
	Value      tomlValue
}

// Rewrite returns a config's source with the changes made. It keeps every other key, but no comment.
func Rewrite(source string, changes []Change) (string, error) {
	document, err := parse(strings.NewReader(source))
	if err != nil {
		return "", err
	}
	for _, c := range changes {
		name := spelling(document, c.Table)
		values, ok := document[name].(table)
		if !ok {
			values = table{}
			document[name] = values
		}
		values[spelling(values, c.Key)] = c.Value
	}
	var out strings.Builder
	encoder := toml.NewEncoder(&out)
	encoder.Indent = ""
	err = encoder.Encode(document)
	return out.String(), err
}

// spelling returns key as values has it, which may be in another letter case.
func spelling(values table, key string) string {
	for name := range values {
		if text.Fold(name) == key {
			return name
		}
	}
	return key
}
