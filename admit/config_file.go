package admit

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

const maxConfigBytes = size.MiB

// LoadConfig reads a cuzk.toml over [DefaultConfig]. A bad value is an error that
// names its key and value; deprecated and unknown keys only add to Config.Warnings.
// The error for a missing file wraps [io/fs.ErrNotExist].
func LoadConfig(path string) (Config, error) {
	cfg, err := readConfigFile(path)
	if err != nil {
		var pathErr *os.PathError
		if errors.As(err, &pathErr) {
			err = pathErr.Err // it would repeat the path, unquoted
		}
		return Config{}, fmt.Errorf("config %s: %w", text.Show(path), err)
	}
	return cfg, nil
}

func readConfigFile(path string) (Config, error) {
	f, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer f.Close()
	return readConfig(f)
}

func readConfig(r io.Reader) (Config, error) {
	data, err := io.ReadAll(io.LimitReader(text.Decode(r), maxConfigBytes+1))
	if err != nil {
		return Config{}, err
	}
	if len(data) > maxConfigBytes {
		return Config{}, fmt.Errorf("larger than the limit of %s", size.Format(maxConfigBytes))
	}
	document, err := parseTOML(string(data))
	if err != nil {
		return Config{}, err
	}
	d := configDecoder{cfg: DefaultConfig()}
	if err := d.decode(document); err != nil {
		return Config{}, err
	}
	return d.cfg, d.cfg.Validate()
}

func parseTOML(source string) (tomlTable, error) {
	source = tidyTOML(source)
	if err := checkNesting(source); err != nil {
		return nil, err
	}
	var document tomlTable
	if _, err := toml.Decode(source, &document); err != nil {
		return nil, syntaxError(source, err)
	}
	return document, nil
}

// tidyTOML mends two things that people write and TOML forbids: True for true,
// and the no-break spaces of text copied from a web page. It stays out of quotes.
func tidyTOML(source string) string {
	const noBreakSpace = "\u00a0"
	var out strings.Builder
	for line := range strings.Lines(source) {
		first, last := strings.IndexAny(line, `"'`), strings.LastIndexAny(line, `"'`)+1
		if first < 0 {
			first, last = len(line), len(line)
		}
		head := strings.ReplaceAll(line[:first], noBreakSpace, " ")
		key, rest, _ := strings.Cut(head, "=")
		value, _, _ := strings.Cut(rest, "#")
		if _, err := parseSwitch(value); err == nil {
			head = key + "=" + strings.ToLower(rest)
		}
		out.WriteString(head)
		out.WriteString(line[first:last])
		out.WriteString(strings.ReplaceAll(line[last:], noBreakSpace, " "))
	}
	return out.String()
}

// syntaxError shows the line at fault, with the fix for the commonest slips.
func syntaxError(source string, err error) error {
	var parseErr toml.ParseError
	if !errors.As(err, &parseErr) {
		return err
	}
	at := min(max(parseErr.Position.Start, 0), len(source))
	start := strings.LastIndexByte(source[:at], '\n') + 1
	line, _, _ := strings.Cut(source[start:], "\n")
	line = strings.TrimSpace(line)
	_, value, _ := strings.Cut(line, "=")
	value, _, _ = strings.Cut(value, "#")
	hint := ""
	switch value = strings.TrimSpace(value); {
	case strings.Contains(value, `\`):
		hint = "; put a path with backslashes in single quotes"
	case value != "" && !strings.ContainsAny(value, `"'[{`) && !strings.Contains(parseErr.Message, "already"):
		hint = "; put sizes, durations, names and paths in straight quotes"
	}
	return fmt.Errorf("line %d (%.80q): %s%s",
		1+strings.Count(source[:start], "\n"), line, text.Show(parseErr.Message), hint)
}
