package workload

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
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
	Dir         string
	Env         map[string]string
}

// commandRecord is a job line in which nothing is required.
type commandRecord struct{ *trace.Job }

type optional struct{ trace.Codec }

func (r commandRecord) Fields(c trace.Codec) { r.Job.Fields(optional{c}) }

// A batch submits its lines one by one and runs them all, so it has no use for a tenant or a deadline.
// Leaving their keys unread has them reported as ignored.
func (o optional) Text(key string, v *string, _ trace.Presence) {
	if key != "tenant" {
		o.Codec.Text(key, v, trace.Optional)
	}
}

func (o optional) Millis(key string, v *time.Duration, _ trace.Presence) {
	if key != "deadline_ms" {
		o.Codec.Millis(key, v, trace.Optional)
	}
}

const (
	// maxListBytes bounds the memory that a list takes, since all of it is checked before anything runs.
	maxListBytes = 256 << 20
	// maxArgumentBytes is the longest argument that Linux gives a program. A line is one argument of the shell.
	maxArgumentBytes = 128<<10 - 1
)

// ReadCommands reads lines that are shell commands, or job lines with "argv". It skips
// blank lines and comments, and also returns the unknown keys that it ignored.
func ReadCommands(r io.Reader) (commands []Command, ignored []string, err error) {
	var dec decoder
	lines := bufio.NewReaderSize(text.Decode(r), bufferSize)
	listBytes := 0
	for n := 1; ; n++ {
		line, readErr := readLine(lines)
		listBytes += len(line)
		switch {
		case bytes.ContainsRune(bytes.TrimSpace(line), '\r'):
			return nil, nil, atLine(n, errors.New("it has a carriage return (CR) in the middle: save the list with LF or CRLF line ends"))
		case len(line) > MaxLineBytes:
			return nil, nil, atLine(n, fmt.Errorf("the line is longer than the limit of %d MiB", MaxLineBytes>>20))
		case listBytes > maxListBytes:
			return nil, nil, atLine(n, fmt.Errorf("the list is longer than the limit of %d MiB", maxListBytes>>20))
		case readErr != nil && !errors.Is(readErr, io.EOF):
			return nil, nil, readErr
		}
		// Joining files leaves byte-order marks in the middle.
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		if len(line) > 0 && line[0] != '#' {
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

var (
	// shellGroup matches the one kind of shell command that begins with a brace, unless jsonKey does too.
	shellGroup = regexp.MustCompile(`^\{\s.*[;&]`)
	jsonKey    = regexp.MustCompile(`^\{\s*"[^"]*"\s*:`)
)

func parseCommand(dec *decoder, line []byte) (Command, error) {
	c := Command{Job: trace.Job{Partitions: 1, Preemptible: true}}
	if bytes.IndexByte(line, 0) >= 0 {
		return c, errors.New("it has a NUL byte: this is not a list of commands")
	}
	if line[0] != '{' || shellGroup.Match(line) && !jsonKey.Match(line) {
		c.Shell = string(line)
		return c, checkShellLine(c.Shell)
	}
	if err := dec.reset(line); err != nil {
		return c, err
	}
	dec.Word("type", new(string), trace.Optional, "job")
	dec.Text("cwd", &c.Dir, trace.Optional)
	argv := dec.value("argv", trace.Required)
	env := dec.value("env", trace.Optional)
	if err := dec.decode(commandRecord{&c.Job}); err != nil {
		return c, err
	}
	if c.Partitions == 0 {
		return c, errNoPartitions
	}
	c.Circuit = strings.TrimSpace(c.Circuit)
	c.HasPriority = dec.has("priority")
	return c, cmp.Or(c.setArgv(argv), c.setEnv(env), checkPartitions(c.Partitions))
}

// checkShellLine refuses a command that goes on in the next line. Each half would run by itself.
func checkShellLine(line string) error {
	if runtime.GOOS == "linux" && len(line) > maxArgumentBytes {
		return errors.New("the line is longer than the limit of 128 KiB that a shell can be given: put it in a script")
	}
	for _, end := range []string{`\`, "&&", "||", "|"} {
		rest, found := strings.CutSuffix(line, end)
		escaped := (len(rest)-len(strings.TrimRight(rest, `\`)))%2 == 1
		isPath := end == `\` && runtime.GOOS == "windows"
		if found && !escaped && !isPath {
			return fmt.Errorf("it ends in %s, but a command cannot go on in the next line: join them", end)
		}
	}
	return nil
}

func (c *Command) setArgv(argv []byte) error {
	var words []*string // so that null is not taken for ""
	if json.Unmarshal(argv, &words) != nil || len(words) == 0 || slices.Contains(words, nil) || *words[0] == "" {
		return fmt.Errorf(`"argv" is %s: it must be a list of texts, the program first`, excerpt(argv))
	}
	for _, word := range words {
		if strings.ContainsRune(*word, 0) {
			return errors.New(`"argv" has a NUL character, which no program can be given`)
		}
		c.Argv = append(c.Argv, *word)
	}
	return nil
}

func (c *Command) setEnv(env []byte) error {
	if env == nil {
		return nil
	}
	var values map[string]*string
	if json.Unmarshal(env, &values) != nil {
		return fmt.Errorf(`"env" is %s: it must be an object of texts, such as {"THREADS":"4"}`, excerpt(env))
	}
	c.Env = map[string]string{}
	for name, value := range values {
		if name == "" || strings.ContainsAny(name, "=\x00") || value == nil || strings.ContainsRune(*value, 0) {
			return fmt.Errorf(`"env" has %q: a variable needs a name without "=", and a text without NUL`, name)
		}
		c.Env[name] = *value
	}
	return nil
}
