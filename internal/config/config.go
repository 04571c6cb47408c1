// Package config parses a daemon's config file, applies it to a [Schema], and says
// which keys it gave. The keys themselves are listed in package admit, beside the fields they set.
package config

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/headroom-go/headroom/internal/text"
)

// Keys holds a table's known keys, in lower case.
type Keys map[string]Setter

// A Schema is what a file may say.
type Schema struct {
	Tables      map[string]Keys   // all but [circuits]
	Circuit     func(Entry) error // applies one [circuits.ID]
	CircuitKeys Keys              // never set, only suggested for a key in the wrong table
}

// Given holds the keys that a file gave. The zero value has none.
type Given map[string]bool

// GivenIn returns the keys in a config's source. A setting's value cannot tell whether
// the file gave it, since the file may give the default.
func GivenIn(source string) (Given, error) {
	document, err := parse(strings.NewReader(source))
	if err != nil {
		return nil, err
	}
	given := Given{}
	given.add(nil, document)
	return given, nil
}

// add records the keys of the table at path, and of the tables within it.
func (g Given) add(path []string, values table) {
	for name, value := range values {
		key := append(slices.Clip(path), name)
		g[foldedKey(key)] = true
		if inner, ok := value.(table); ok {
			g.add(key, inner)
		}
	}
}

// Has reports whether the file gave the key at path, in any letter case.
func (g Given) Has(path ...string) bool { return g[foldedKey(path)] }

func foldedKey(path []string) string {
	folded := make([]string, len(path))
	for i, name := range path {
		folded[i] = text.Fold(name)
	}
	return Key(folded...)
}

// Read applies the file in r to schema. Deprecated and unknown keys only draw warnings.
func Read(r io.Reader, schema Schema) (warnings []string, err error) {
	document, err := parse(r)
	if err != nil {
		return nil, err
	}
	d := &decoder{schema: schema, given: Given{}}
	err = Entry{d: d, value: document}.each(d.topLevel)
	// Last, since other keys say which circuits there are to begin with.
	if err == nil && d.circuits.d != nil {
		err = d.circuits.each(schema.Circuit)
	}
	return d.allWarnings(), err
}

type decoder struct {
	schema   Schema
	given    Given
	circuits Entry
	warnings []string
	unshown  int // warnings beyond maxWarnings
}

func (d *decoder) topLevel(e Entry) error {
	name := text.Fold(e.Name())
	if name == "circuits" {
		d.circuits = e
		return nil
	}
	if keys, ok := d.schema.Tables[name]; ok {
		return e.Apply(keys)
	}
	if _, ok := e.value.(table); ok {
		names := append(slices.Collect(maps.Keys(d.schema.Tables)), "circuits")
		d.warn("unknown table [%s] is ignored%s", e, DidYouMean(name, names))
	} else {
		d.unknownKey(e, nil)
	}
	return nil
}

// An Entry is a key of the file and its value, which may be a table.
type Entry struct {
	d     *decoder
	path  []string
	value tomlValue
}

// Name is the last part of the key, as written.
func (e Entry) Name() string { return e.path[len(e.path)-1] }

// String is the whole key.
func (e Entry) String() string { return Key(e.path...) }

// Has reports whether Apply found the key.
func (e Entry) Has(key string) bool { return e.d.given.Has(append(slices.Clip(e.path), key)...) }

// Apply sets the table's known keys, and warns about the others.
func (e Entry) Apply(keys Keys) error {
	return e.each(func(key Entry) error {
		set, ok := keys[text.Fold(key.Name())]
		if !ok {
			e.d.unknownKey(key, keys)
			return nil
		}
		e.d.given[foldedKey(key.path)] = true
		err := set(key.value)
		var instead deprecation
		var cause tolerated
		switch {
		case errors.As(err, &instead):
			e.d.warn("%s is deprecated and ignored: %s", foldedKey(key.path), instead)
		case errors.As(err, &cause):
			e.d.warn("%s is ignored: %s", key, cause.error)
		case err != nil:
			return fmt.Errorf("%s: %w", key, err)
		}
		return nil
	})
}

// each visits the table's keys in sorted order. Letter case does not tell keys apart,
// so two that differ in nothing else are an error.
func (e Entry) each(visit func(Entry) error) error {
	values, ok := e.value.(table)
	if !ok {
		return fmt.Errorf("%s: expected a table [%[1]s], found %s", e, describeValue(e.value))
	}
	seen := make(map[string]Entry, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		key := Entry{e.d, append(slices.Clip(e.path), name), values[name]}
		if twin, ok := seen[text.Fold(name)]; ok {
			return TwinKeys(twin.String(), key.String())
		}
		seen[text.Fold(name)] = key
		if err := visit(key); err != nil {
			return err
		}
	}
	return nil
}

// TwinKeys is the error for two keys that name the same thing.
func TwinKeys(a, b string) error {
	return fmt.Errorf("%s and %s differ only in letter case or spaces: keep one", a, b)
}

// Key writes path as a dotted key, with quotes around each part that TOML needs them for.
// Unlike the parser's own, these quotes escape all that a terminal would act on.
func Key(path ...string) string {
	const bare = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	parts := slices.Clone(path)
	for i, name := range parts {
		if name == "" || strings.Trim(name, bare) != "" {
			parts[i] = strconv.Quote(name)
		}
	}
	return strings.Join(parts, ".")
}
