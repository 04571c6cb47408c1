package config

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

const maxFileBytes = size.MiB

func parse(r io.Reader) (table, error) {
	data, err := io.ReadAll(io.LimitReader(text.Decode(r), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("larger than the limit of %s", size.Format(maxFileBytes))
	}
	source := tidy(string(data))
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
			first, last = len(line), len(line)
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
	switch value = strings.TrimSpace(value); {
	case strings.Contains(value, `\`):
		hint = "; put a path with backslashes in single quotes"
	case value != "" && !strings.ContainsAny(value, `"'[{`) && !strings.Contains(parseErr.Message, "already"):
		hint = "; put sizes, durations, names and paths in straight quotes"
	}
	return fmt.Errorf("line %d (%.80q): %s%s",
		1+strings.Count(source[:start], "\n"), line, text.Show(parseErr.Message), hint)
}
