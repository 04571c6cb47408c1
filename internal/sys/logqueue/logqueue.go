// Package logqueue puts a bounded queue in front of a log handler, so that no one waits for it.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	length = 1024
	// patience is how long Flush waits.
	patience = 500 * time.Millisecond
)

// A Queue passes lines on in order, from a goroutine that runs while there are any.
// A line that finds the queue full, or makes the handler panic, is dropped and counted.
type Queue struct {
	dropped atomic.Int64

	mu      sync.Mutex
	lines   []line
	drained chan struct{} // nil unless the goroutine runs
}

type line struct {
	to     slog.Handler
	record slog.Record
}

// Logger returns a logger whose lines reach l through q. Only With calls l's handler directly.
func (q *Queue) Logger(l *slog.Logger) *slog.Logger { return slog.New(handler{q, l.Handler()}) }

type handler struct {
	q  *Queue
	to slog.Handler
}

func (handler) Enabled(context.Context, slog.Level) bool { return true } // asking might block too
func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.q, h.to.WithAttrs(attrs)}
}
func (h handler) WithGroup(name string) slog.Handler { return handler{h.q, h.to.WithGroup(name)} }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	q := h.q
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) == length {
		q.dropped.Add(1)
		return nil
	}
	if q.lines = append(q.lines, line{h.to, r.Clone()}); q.drained == nil {
		q.drained = make(chan struct{})
		go q.drain()
	}
	return nil
}

func (q *Queue) drain() {
	for {
		q.mu.Lock()
		if len(q.lines) == 0 {
			close(q.drained)
			q.lines, q.drained = nil, nil
			q.mu.Unlock()
			return
		}
		next := q.lines[0]
		q.lines = q.lines[1:]
		q.mu.Unlock()
		q.write(next)
	}
}

func (q *Queue) write(l line) {
	returned := false
	defer func() {
		if returned {
			return
		}
		if q.dropped.Add(1); recover() == nil {
			go q.drain() // the handler is ending this goroutine
		}
	}()
	if ctx := context.Background(); l.to.Enabled(ctx, l.record.Level) {
		_ = l.to.Handle(ctx, l.record) // as slog.Logger does: there is nowhere to report it
	}
	returned = true
}

// Dropped counts the lines that were lost.
func (q *Queue) Dropped() int64 { return q.dropped.Load() }

// Flush waits a moment for the queue to empty.
func (q *Queue) Flush() {
	q.mu.Lock()
	drained := q.drained
	q.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(patience):
		}
	}
}
