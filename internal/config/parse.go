package config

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

const maxFileBytes = size.MiB

// Load gives the text of the file at path to use, and names the file in any error.
// It reads the file once, since that may be a pipe.
func Load[T any](path string, use func(source string) (T, error)) (T, error) {
	var result T
	source, err := readFile(path)
	if err == nil {
		result, err = use(source)
	}
	var pathErr *os.PathError
	if errors.As(err, &pathErr) {
		err = pathErr.Err // it would repeat the path, unquoted
	}
	if err != nil {
		return result, fmt.Errorf("config %s: %w", text.Show(path), err)
	}
	return result, nil
}

func readFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return readText(f)
}

func readText(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(text.Decode(r), maxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("larger than the limit of %s", size.Format(maxFileBytes))
	}
	return string(data), nil
}

func parse(r io.Reader) (table, error) {
	source, err := readText(r)
	if err != nil {
		return nil, err
	}
	source = tidy(source)
	if err := checkNesting(source); err != nil {
		return nil, err
	}
	var document table
	if _, err := toml.Decode(source, &document); err != nil {
		return nil, syntaxError(source, err)
	}
	return document, nil
}

// tidy mends two things that people write and the parser refuses: True for true,
// and the no-break spaces of text copied from a web page. It stays out of quotes.
func tidy(source string) string {
	const noBreakSpace = "\u00a0"
	var out strings.Builder
	for line := range strings.Lines(source) {
		first, last := strings.IndexAny(line, `"'`), strings.LastIndexAny(line, `"'`)+1
		if first < 0 {
			first = len(line)
			last = len(line)
		}
		head := strings.ReplaceAll(line[:first], noBreakSpace, " ")
		key, rest, _ := strings.Cut(head, "=")
		value, _, _ := strings.Cut(rest, "#")
		if _, err := ParseSwitch(value); err == nil {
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
	value = strings.TrimSpace(value)
	switch {
	case strings.Contains(value, `\`):
		hint = "; put a path with backslashes in single quotes"
	case value != "" && !strings.ContainsAny(value, `"'[{`) && !strings.Contains(parseErr.Message, "already"):
		hint = "; put sizes, durations, names and paths in straight quotes"
	}
	return fmt.Errorf("line %d (%.80q): %s%s",
		1+strings.Count(source[:start], "\n"), line, text.Show(parseErr.Message), hint)
}
