package workload

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/headroom-go/headroom/internal/sim/cuzklog"
	"github.com/headroom-go/headroom/internal/text"
)

// ErrNoJobs is wrapped by the error for an input that is readable but has no job in it.
var ErrNoJobs = errors.New("no jobs")

// The limits on a gzip file. Real traces and logs pack far less well than the ratio,
// which stops a bomb long before the size would.
const (
	MaxUnpackedBytes = 4 << 30
	maxRatio         = 200
	ratioAppliesFrom = 64 << 20
)

// Read reads a Headroom trace, hand-written job lines or a cuzk daemon log, plain or
// in gzip, and tells them apart by content. Errors and warnings begin with name.
func Read(r io.Reader, name string) (*Trace, error) {
	name = text.Show(name)
	b, err := read(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	t := b.finish()
	if len(t.Jobs) == 0 {
		why := append([]string{"a job is a line such as " + exampleJob}, t.Warnings...)
		if t.Source == DaemonLog {
			why[0] = `this cuzk daemon log has no "job enqueued" and no SYNTH_START line`
		}
		return nil, fmt.Errorf("%s: %w: %s", name, ErrNoJobs, strings.Join(why, "; "))
	}
	for i, w := range t.Warnings {
		t.Warnings[i] = name + ": " + w
	}
	return t, nil
}

type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }
func (e *lineError) Unwrap() error { return e.err }

func atLine(n int, err error) error {
	if errors.As(err, new(*lineError)) {
		return err
	}
	return &lineError{n, err}
}

func read(r io.Reader) (*builder, error) {
	src, err := open(r)
	if err != nil {
		return nil, err
	}
	var s sniffer
	lines := bufio.NewReaderSize(text.Decode(src), bufferSize)
	for n := 1; ; n++ {
		line, err := readLine(lines)
		if len(line) > MaxLineBytes {
			return nil, atLine(n, fmt.Errorf("the line is longer than the limit of %d MiB", MaxLineBytes>>20))
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if line = trim(line); len(line) > 0 {
			if err := s.line(n, line, err == nil); err != nil {
				return nil, atLine(n, err)
			}
		}
		if err != nil {
			break
		}
	}
	b, err := s.close()
	if err == nil && src.cut {
		b.warn("the gzip data is cut short; what came before the cut is used")
	}
	return b, err
}

const bufferSize = 16 << 10

// readLine stops once the line is too long. Its result is good until the next call.
func readLine(r *bufio.Reader) ([]byte, error) {
	var long []byte
	for {
		piece, err := r.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		if !more && long == nil {
			return piece, err
		}
		if long = append(long, piece...); !more || len(long) > MaxLineBytes {
			return long, err
		}
	}
}

// trim also drops the zeros that a power cut leaves at the end of a file, and the
// byte-order marks that joining files leaves in the middle.
func trim(line []byte) []byte {
	line = bytes.TrimSpace(line)
	if n := len(line); n > 0 && (line[0] != '{' || line[n-1] != '}') {
		line = bytes.TrimSpace(bytes.Trim(line, "\x00\ufeff"))
	}
	return line
}

// A sniffer passes lines to one of the two parsers, once a line has shown which.
// A log may begin with anything; a trace may not.
type sniffer struct {
	jsonl   *jsonlReader
	log     cuzklog.Parser
	isLog   bool
	strange error // about the first line that was neither
}

func (s *sniffer) line(n int, line []byte, newline bool) error {
	if s.jsonl != nil {
		return s.jsonl.line(n, line, newline)
	}
	if !s.isLog && s.strange == nil && line[0] == '{' {
		s.jsonl = newJSONLReader()
		return s.jsonl.line(n, line, newline)
	}
	known, err := s.log.Line(n, line)
	switch s.isLog = s.isLog || known; {
	case s.isLog:
		return err
	case s.strange == nil && (string(line) == "[" || bytes.HasPrefix(line, []byte("[{"))):
		s.strange = atLine(n, errors.New("this is a JSON array: write one object a line, with no brackets or commas between them"))
	case s.strange == nil:
		s.strange = atLine(n, fmt.Errorf("%s is neither a trace record nor a line of a cuzk daemon log", excerpt(line)))
	}
	return nil
}

func (s *sniffer) close() (*builder, error) {
	switch {
	case s.jsonl != nil:
		return s.jsonl.close()
	case s.isLog:
		return fromLog(&s.log)
	case s.strange != nil:
		return nil, fmt.Errorf("%w; %w were read", s.strange, ErrNoJobs)
	}
	return newBuilder(JobLines), nil
}

// A source is the input, unpacked if need be.
type source struct {
	io.Reader
	packed   *counter // nil unless it is gzip
	unpacked int64
	cut      bool
}

type counter struct {
	io.Reader
	n int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.n += int64(n)
	return n, err
}

func open(r io.Reader) (*source, error) {
	raw := &counter{Reader: r}
	in := bufio.NewReaderSize(raw, bufferSize)
	magic, err := in.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic) != "\x1f\x8b" {
		return &source{Reader: in}, nil
	}
	unpacked, err := gzip.NewReader(in)
	if err != nil {
		return nil, fmt.Errorf("damaged gzip data: %w", err)
	}
	return &source{Reader: unpacked, packed: raw}, nil
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if s.packed == nil {
		return n, err
	}
	s.unpacked += int64(n)
	switch {
	case s.unpacked > MaxUnpackedBytes:
		return 0, fmt.Errorf("the gzip data unpacks to more than the limit of %d GiB", MaxUnpackedBytes>>30)
	case s.unpacked > max(ratioAppliesFrom, s.packed.n*maxRatio):
		return 0, fmt.Errorf("the gzip data unpacks to more than the limit of %d times its size", maxRatio)
	case errors.Is(err, io.ErrUnexpectedEOF):
		s.cut = true
		return n, io.EOF
	case err != nil && !errors.Is(err, io.EOF):
		return n, fmt.Errorf("damaged gzip data: %w", err)
	}
	return n, err
}
