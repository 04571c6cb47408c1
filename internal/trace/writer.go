package trace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	maxQueued = 1 << 14 // records; about 2 MiB
	writeSize = 32 << 10
)

// A Writer records one run. Its methods queue a record and return: one goroutine
// writes, as soon as there is something to write. Records that find the queue full
// or the disk failing are dropped and counted, except for the header and the
// circuits, without which the rest means nothing.
//
// A Writer is safe for concurrent use. A nil *Writer records nothing.
type Writer struct {
	wake chan struct{} // holds one token while there may be work
	done chan struct{} // closed when the goroutine has ended
	lost atomic.Int64

	mu       sync.Mutex
	queue    []Record
	circuits []Circuit      // not yet handed to the goroutine
	changes  map[string]int // for each of those, the index of its second record, or 0
	closed   bool

	// The goroutine's own; Close reads err after done.
	out      io.Writer
	enc      encoder
	owed     []byte // must come next in the file: the header, circuits, the rest of a cut line
	reported int64  // how much of lost the file shows or is owed
	err      error  // the first failure
}

// NewWriter starts a run on w. Close the Writer to end its goroutine.
func NewWriter(w io.Writer, h Header) *Writer {
	t := &Writer{wake: make(chan struct{}, 1), done: make(chan struct{}), out: w, changes: map[string]int{}}
	h.Origin = cmp.Or(h.Origin, Recorded)
	t.owe(&h)
	t.signal()
	go t.run()
	return t
}

// Circuit records a circuit's sizes.
func (w *Writer) Circuit(c Circuit) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// The first record of a circuit says what the run began with. Of the changes
	// that pile up behind a stuck disk, the newest is enough.
	if change, seen := w.changes[c.ID]; change > 0 {
		w.circuits[change] = c
	} else {
		if w.changes[c.ID] = 0; seen {
			w.changes[c.ID] = len(w.circuits)
		}
		w.circuits = append(w.circuits, c)
	}
	w.signal()
}

// Job records an arrival.
func (w *Writer) Job(j Job) {
	j.ID = clip(j.ID)
	j.Tenant = clip(j.Tenant)
	enqueue(w, j)
}

// Partition records a released partition.
func (w *Writer) Partition(p Partition) {
	p.Err = clip(p.Err)
	enqueue(w, p)
}

// JobEnd records how a job ended.
func (w *Writer) JobEnd(e JobEnd) {
	e.Outcome, e.Err = cmp.Or(e.Outcome, Done), clip(e.Err)
	enqueue(w, e)
}

// Load records a load or an extraction.
func (w *Writer) Load(l Load) {
	l.Err = clip(l.Err)
	enqueue(w, l)
}

// Preemption records a partition that was stopped.
func (w *Writer) Preemption(p Preemption) { enqueue(w, p) }

// Eviction records an eviction.
func (w *Writer) Eviction(e Eviction) { enqueue(w, e) }

// Resize records a new total.
func (w *Writer) Resize(r Resize) { enqueue(w, r) }

// Dropped returns how many records have been lost so far.
func (w *Writer) Dropped() int64 {
	if w == nil {
		return 0
	}
	return w.lost.Load()
}

// Close writes what is queued, and gives up when ctx ends. It returns an
// error if a write failed and the trace lacks something as a result. It does not
// close the underlying writer, and may be called twice. Later records are dropped.
func (w *Writer) Close(ctx context.Context) error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.signal()

	select {
	case <-w.done:
	case <-ctx.Done():
		return errors.New("writing the trace: gave up on a write that does not return")
	}
	if w.err != nil && (w.Dropped() > 0 || len(w.owed) > 0) {
		return fmt.Errorf("writing the trace (%d records dropped): %w", w.Dropped(), w.err)
	}
	return nil
}

func clip(s string) string {
	if len(s) > maxText {
		return strings.Clone(s[:maxText])
	}
	return s
}

// enqueue takes the record by value so that only one that is queued costs an allocation.
func enqueue[R any, P recordPointer[R]](w *Writer, r R) {
	if w == nil {
		return
	}
	w.mu.Lock()
	if w.closed || len(w.queue) >= maxQueued {
		w.lost.Add(1)
	} else {
		queued := r
		w.queue = append(w.queue, P(&queued))
	}
	w.mu.Unlock()
	w.signal()
}

func (w *Writer) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *Writer) run() {
	defer close(w.done)
	var batch []Record
	for range w.wake {
		// While the disk fails, circuits stay where they cannot pile up.
		healthy := w.payOwed()

		w.mu.Lock()
		batch, w.queue = w.queue, batch[:0]
		closed := w.closed
		var circuits []Circuit
		if healthy && len(w.circuits) > 0 {
			circuits, w.circuits, w.changes = w.circuits, nil, map[string]int{}
		}
		w.mu.Unlock()

		for i := range circuits {
			w.owe(&circuits[i])
		}
		if healthy && w.payOwed() {
			w.writeBatch(batch)
		} else {
			w.lost.Add(int64(len(batch)))
		}
		clear(batch)

		if lost := w.lost.Load(); lost > w.reported && len(w.owed) == 0 {
			w.owe(&Dropped{lost - w.reported})
			w.reported = lost
			w.payOwed()
		}
		if closed {
			return
		}
	}
}

func (w *Writer) owe(r Record) {
	e := encoder{w.owed}
	e.line(r)
	w.owed = e.buf
}

func (w *Writer) payOwed() bool {
	if len(w.owed) > 0 {
		w.owed = w.owed[w.write(w.owed):]
	}
	return len(w.owed) == 0
}

// writeBatch stops at the first failure. The line that the failure cut is owed,
// so that the file is whole again once there is room.
func (w *Writer) writeBatch(batch []Record) {
	for len(batch) > 0 {
		w.enc.buf = w.enc.buf[:0]
		for len(batch) > 0 && len(w.enc.buf) < writeSize {
			w.enc.line(batch[0])
			batch = batch[1:]
		}
		n := w.write(w.enc.buf)
		rest := w.enc.buf[n:]
		if len(rest) == 0 {
			continue
		}
		if n > 0 && w.enc.buf[n-1] != '\n' {
			end := bytes.IndexByte(rest, '\n') + 1
			w.owed, rest = append(w.owed, rest[:end]...), rest[end:]
		}
		w.lost.Add(int64(bytes.Count(rest, []byte("\n")) + len(batch)))
		return
	}
}

// write returns how much of p was taken. A panic in the user's writer is one more
// failed write: here it would end the daemon.
func (w *Writer) write(p []byte) (n int) {
	defer func() {
		if v := recover(); v != nil {
			w.fail(fmt.Errorf("the writer panicked: %v", v))
		}
	}()
	n, err := w.out.Write(p)
	n = min(max(n, 0), len(p))
	if err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	w.fail(err)
	return n
}

func (w *Writer) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}
