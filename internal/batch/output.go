package batch

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"sync"

	"golang.org/x/term"
)

// A spool keeps what a command writes: in memory while that is little, and then in a temporary file.
type spool struct {
	head []byte
	rest *os.File
	last byte
	err  error
}

func (s *spool) Write(p []byte) (n int, err error) {
	const mostInMemory = 32 << 10
	if len(p) > 0 {
		s.last = p[len(p)-1]
	}
	if s.rest == nil && len(s.head)+len(p) <= mostInMemory {
		s.head = append(s.head, p...)
		return len(p), nil
	}
	if s.rest == nil {
		s.rest, err = os.CreateTemp("", "headroom-run-")
		if err == nil {
			_ = os.Remove(s.rest.Name()) // where an open file can be, so that a kill leaves none
		}
	}
	if err == nil {
		n, err = s.rest.Write(p)
	}
	if err != nil {
		s.err = fmt.Errorf("cannot keep its output: %v", err) //nolint:errorlint // a missing folder must not give the status of a missing program
	}
	return n, err
}

func (s *spool) copyTo(w io.Writer) error {
	if s.head == nil && s.rest == nil {
		return nil
	}
	if _, err := w.Write(s.head); err != nil || s.rest == nil {
		return err
	}
	_, err := io.Copy(w, io.NewSectionReader(s.rest, 0, math.MaxInt64))
	return err
}

// A capture is the output of one run of a command.
type capture struct{ stdout, stderr spool }

func (c *capture) discard() {
	if c == nil {
		return
	}
	for _, f := range []*os.File{c.stdout.rest, c.stderr.rest} {
		if f != nil {
			f.Close()
			_ = os.Remove(f.Name())
		}
	}
}

// A console keeps commands' output, warnings and the progress line from cutting into each other.
type console struct {
	stdout, stderr io.Writer

	mu       sync.Mutex
	showing  bool // the progress line
	lineOpen bool // what a command last wrote to standard error, or to the terminal, lacks its newline
}

// terminalWidth is 0 unless the stream is a terminal that can redraw a line.
func terminalWidth(stream io.Writer) int {
	f, ok := stream.(*os.File)
	if !ok || !term.IsTerminal(int(f.Fd())) || os.Getenv("TERM") == "dumb" {
		return 0
	}
	width, _, _ := term.GetSize(int(f.Fd()))
	return cmp.Or(max(width, 0), 80)
}

// lock takes the streams, and erases the progress line.
func (o *console) lock() {
	o.mu.Lock()
	if o.showing {
		o.showing = false
		fmt.Fprint(o.stderr, "\r\x1b[K")
	}
}

// print prints a capture and discards it.
func (o *console) print(c *capture) error {
	defer c.discard()
	o.lock()
	defer o.mu.Unlock()
	err := cmp.Or(c.stdout.copyTo(o.stdout), c.stderr.copyTo(o.stderr))
	last := c.stderr.last
	if last == 0 && terminalWidth(o.stdout) > 0 {
		last = c.stdout.last
	}
	if last != 0 {
		o.lineOpen = last != '\n'
	}
	return err
}

func (o *console) beginLine() {
	if o.lineOpen {
		o.lineOpen = false
		fmt.Fprintln(o.stderr)
	}
}

// note prints one line of the program's own.
func (o *console) note(format string, args ...any) {
	o.lock()
	defer o.mu.Unlock()
	o.beginLine()
	fmt.Fprintf(o.stderr, "headroom: "+format+"\n", args...)
}

func (o *console) progress(line string) {
	o.lock()
	defer o.mu.Unlock()
	o.beginLine()
	o.showing = true
	fmt.Fprint(o.stderr, line[:min(len(line), max(terminalWidth(o.stderr)-1, 0))])
}
