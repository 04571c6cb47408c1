package config

import (
	"encoding"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/headroom-go/headroom/internal/text"
)

type (
	// tomlValue is a string, int64, float64, bool, time.Time, slice or table.
	tomlValue = any
	table     = map[string]tomlValue

	// A Setter stores one key's value, or says what is wrong with it.
	Setter func(tomlValue) error
)

// scalarText spells a single value, so that 18 and "18" mean the same.
func scalarText(value tomlValue) (string, error) {
	switch v := value.(type) {
	case string:
		return v, nil
	case int64, bool:
		return fmt.Sprint(v), nil
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), nil
	}
	return "", fmt.Errorf("expected a string, a number, true or false, found %s", describeValue(value))
}

func describeValue(value tomlValue) string {
	switch v := value.(type) {
	case string:
		return strconv.Quote(v)
	case int64, float64, bool:
		return fmt.Sprint(v)
	case table:
		return "a table"
	case []tomlValue, []table:
		return "an array"
	}
	return "a date or time"
}

// Value sets field to what parse makes of a string, number or switch.
func Value[T any](field *T, parse func(string) (T, error)) Setter {
	return func(value tomlValue) error {
		s, err := scalarText(value)
		if err == nil {
			*field, err = parse(s)
		}
		return err
	}
}

// Name sets a field whose values have names.
func Name(field encoding.TextUnmarshaler) Setter {
	return func(value tomlValue) error {
		s, err := scalarText(value)
		if err != nil {
			return err
		}
		return field.UnmarshalText([]byte(s))
	}
}

// Path sets field to a path.
func Path(field *string) Setter {
	return func(value tomlValue) error {
		s, ok := value.(string)
		if !ok {
			return fmt.Errorf("expected a path in quotes, found %s", describeValue(value))
		}
		// "D:\temp\new" is valid TOML, with a tab and a newline in it.
		if strings.ContainsFunc(s, unicode.IsControl) {
			return fmt.Errorf("path %q has a control character: put a path with backslashes in single quotes", s)
		}
		*field = strings.TrimSpace(s)
		return nil
	}
}

// Devices sets count and numbers from a list of GPU numbers. A list that counts up from 0 needs no numbers.
func Devices(count *int, numbers *[]int) Setter {
	return func(value tomlValue) error {
		devices, ok := value.([]tomlValue)
		if !ok {
			return fmt.Errorf("expected a list of GPU numbers such as [0, 1], found %s", describeValue(value))
		}
		if len(devices) == 0 {
			return tolerated{errors.New("an empty list asks for every GPU, but Headroom cannot count them and uses one; list them, as in [0, 1]")}
		}
		inOrder := true
		for i, device := range devices {
			s, _ := scalarText(device)
			n, err := ParseCount(s)
			if err != nil || n < 0 {
				return fmt.Errorf("%s is not a GPU number", describeValue(device))
			}
			*numbers = append(*numbers, n)
			inOrder = inOrder && n == i
		}
		*count = len(devices)
		if inOrder {
			*numbers = nil
		}
		return nil
	}
}

// Ignored accepts any value.
func Ignored(tomlValue) error { return nil }

// Lenient makes a bad value a warning, for a key whose value was once not read at all.
func Lenient(set Setter) Setter {
	return func(value tomlValue) error {
		if err := set(value); err != nil {
			return tolerated{err}
		}
		return nil
	}
}

type tolerated struct{ error }

// Deprecated accepts any value, with a warning that says what applies instead.
func Deprecated(instead string) Setter {
	return func(tomlValue) error { return deprecation(instead) }
}

type deprecation string

func (d deprecation) Error() string { return string(d) }

// ParseCount reads a whole number that fits an int on any system.
func ParseCount(s string) (int, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(s), 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number below 2147483648", s)
	}
	return int(n), nil
}

// ParseSwitch reads true or false, in any letter case.
func ParseSwitch(s string) (bool, error) {
	switch text.Fold(s) {
	case "true":
		return true, nil
	case "false":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}
