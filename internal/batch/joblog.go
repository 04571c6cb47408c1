package batch

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/text"
)

const jobLogVersion = 1

// A record is one line of a job log. Each stands alone, so a log that a kill has cut short is still a log.
type record struct {
	Line      int       `json:"line"`
	Status    int       `json:"status"`
	Attempts  int       `json:"attempts"`
	PeakBytes int64     `json:"peak_bytes"`
	Seconds   float64   `json:"seconds"`
	Ended     time.Time `json:"ended"`
	Command   string    `json:"command"`
	Error     string    `json:"error,omitempty"`
	List      string    `json:"list"`
	Version   int       `json:"version"`
}

// recordStart is how every record begins.
const recordStart = `{"line":`

// A jobLog is a file to which a record is added as each command ends. A nil *jobLog records nothing.
type jobLog struct {
	list string       // the digest of the commands
	done map[int]bool // the lines that need not run again
	out  *console

	mu   sync.Mutex
	file *os.File
	torn bool  // the file does not end with a newline
	err  error // of the first write that failed
}

// digest covers what the lines do, and where they stand. Their sizes and priorities may change before a batch is resumed.
func digest(commands []workload.Command) string {
	h := sha256.New()
	for _, c := range commands {
		fmt.Fprintf(h, "%d %d %q %q %q %q\n", c.Line, c.Partitions, c.Shell, c.Argv, c.Dir, c.Env)
	}
	return fmt.Sprintf("%x", h.Sum(nil)[:8])
}

func openJobLog(path string, commands []workload.Command, resume bool, out *console) (*jobLog, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return nil, fmt.Errorf("--joblog: %w", err)
	}
	l := &jobLog{list: digest(commands), out: out, file: file}
	if err := l.prepare(resume); err != nil {
		file.Close()
		return nil, fmt.Errorf("--joblog %s: %w", text.Show(path), err)
	}
	return l, nil
}

// prepare reads the file even for a new batch, so as not to append to something else.
func (l *jobLog) prepare(resume bool) error {
	info, err := l.file.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular() && resume:
		return errors.New("only a regular file can be resumed from")
	case !info.Mode().IsRegular():
		return nil
	case !tryLock(l.file):
		return errors.New("another headroom run is using it")
	}
	past, err := l.read()
	if err != nil || !resume {
		return err
	}
	if past.lastList != "" && past.lastList != l.list {
		return errors.New("it is the log of another list, or a command has been changed, added or moved; resume with the list as it was, or name a new log")
	}
	if len(past.damaged) > 0 {
		l.out.note("warning: ignoring the job log's own line %s, which is damaged or cut short, so a command may run again", ranges(past.damaged))
	}
	l.done = past.done
	return nil
}

// A history is what a log says of earlier runs.
type history struct {
	done     map[int]bool // the lines of this list whose last record says that they ended well
	lastList string       // that of the last record of all
	damaged  []int        // the log's lines that begin like a record, but cannot be read
}

func (l *jobLog) read() (history, error) {
	past := history{done: map[int]bool{}}
	lines := bufio.NewScanner(l.file)
	lines.Buffer(nil, workload.MaxLineBytes)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if len(data) > 0 {
			l.torn = data[len(data)-1] != '\n'
		}
		return bufio.ScanLines(data, atEOF)
	})
	for n := 1; lines.Scan(); n++ {
		line := bytes.Trim(lines.Bytes(), "\x00 \t") // a power cut leaves NULs
		if len(line) == 0 {
			continue
		}
		var r record
		err := json.Unmarshal(line, &r)
		switch {
		case err != nil && bytes.HasPrefix([]byte(recordStart), line[:min(len(line), len(recordStart))]):
			past.damaged = append(past.damaged, n)
			continue
		case err != nil || r.List == "":
			return history{}, fmt.Errorf("line %d: this is not a job log", n)
		case r.Version != jobLogVersion:
			return history{}, fmt.Errorf("line %d: it has version %d, and this program reads version %d", n, r.Version, jobLogVersion)
		case r.List == l.list:
			past.done[r.Line] = r.Status == 0
		}
		past.lastList = r.List
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return history{}, errors.New("this is not a job log")
	}
	return past, lines.Err()
}

// record adds a line in one write. The commands go on if that fails, since their work is worth more than its log.
func (l *jobLog) record(o outcome) {
	if l == nil {
		return
	}
	r := record{
		Line: o.Line, Status: ExitStatus(o.err), Attempts: o.attempts, PeakBytes: o.peak,
		Seconds: float64(o.took.Milliseconds()) / 1000, Ended: time.Now().Truncate(time.Second),
		Command: describe(o.Command), List: l.list, Version: jobLogVersion,
	}
	if o.err != nil {
		r.Error = fmt.Sprintf("%.1000s", o.err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var line bytes.Buffer
	if l.torn {
		line.WriteByte('\n')
	}
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r) // a record always can be
	_, err := l.file.Write(line.Bytes())
	l.torn = err != nil
	if err != nil && l.err == nil {
		l.err = err
		l.out.note("warning: the job log is missing line %d, and may miss more: %s", o.Line, text.Show(err.Error()))
	}
}

func (l *jobLog) close() error {
	if err := cmp.Or(l.err, l.file.Close()); err != nil {
		return fmt.Errorf("--joblog: %w", err)
	}
	return nil
}
