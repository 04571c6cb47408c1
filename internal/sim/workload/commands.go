package workload

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// A Command is one line of the input of "headroom run": a job, and what to run for it.
type Command struct {
	trace.Job
	HasPriority bool
	Line        int
	Shell       string   // the whole line, unless it is JSON
	Argv        []string // if it is
}

// commandRecord is a job line in which nothing is required.
type commandRecord struct{ *trace.Job }

type optional struct{ trace.Codec }

func (r commandRecord) Fields(c trace.Codec) { r.Job.Fields(optional{c}) }

func (o optional) Text(key string, v *string, _ trace.Presence) { o.Codec.Text(key, v, trace.Optional) }

func (o optional) Millis(key string, v *time.Duration, _ trace.Presence) {
	o.Codec.Millis(key, v, trace.Optional)
}

// ReadCommands reads lines that are shell commands, or job lines with "argv". It skips
// blank lines and comments, and also returns the unknown keys that it ignored.
func ReadCommands(r io.Reader) (commands []Command, ignored []string, err error) {
	var dec decoder
	lines := bufio.NewReaderSize(text.Decode(r), bufferSize)
	for n := 1; ; n++ {
		line, readErr := readLine(lines)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return nil, nil, readErr
		}
		if len(line) > MaxLineBytes {
			return nil, nil, atLine(n, fmt.Errorf("the line is longer than the limit of %d MiB", MaxLineBytes>>20))
		}
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' {
			c, err := parseCommand(&dec, line)
			if err == nil && len(commands) == MaxJobs {
				err = fmt.Errorf("more than %d commands, which is the limit", MaxJobs)
			}
			if err != nil {
				return nil, nil, atLine(n, err)
			}
			c.Line = n
			commands = append(commands, c)
		}
		if readErr != nil {
			return commands, dec.ignored, nil
		}
	}
}

// shellGroup matches the one kind of shell command that begins with a brace.
var shellGroup = regexp.MustCompile(`^\{\s+[^\s"].*[;&]`)

func parseCommand(dec *decoder, line []byte) (Command, error) {
	c := Command{Job: trace.Job{Partitions: 1, Preemptible: true}}
	if bytes.IndexByte(line, 0) >= 0 {
		return c, errors.New("it has a NUL byte: this is not a list of commands")
	}
	if line[0] != '{' || shellGroup.Match(line) {
		c.Shell = string(line)
		return c, nil
	}
	if err := dec.reset(line); err != nil {
		return c, err
	}
	dec.Word("type", new(string), trace.Optional, "job")
	argv := dec.value("argv", trace.Required)
	if err := dec.decode(commandRecord{&c.Job}); err != nil {
		return c, err
	}
	var words []*string // so that null is not taken for ""
	if json.Unmarshal(argv, &words) != nil || len(words) == 0 || slices.Contains(words, nil) || *words[0] == "" {
		return c, fmt.Errorf(`"argv" is %s: it must be a list of texts, the program first`, excerpt(argv))
	}
	for _, word := range words {
		if c.Argv = append(c.Argv, *word); strings.ContainsRune(*word, 0) {
			return c, errors.New(`"argv" has a NUL character, which no program can be given`)
		}
	}
	if c.Partitions == 0 {
		return c, errNoPartitions
	}
	c.Circuit, c.HasPriority = strings.TrimSpace(c.Circuit), dec.has("priority")
	return c, checkPartitions(c.Partitions)
}
