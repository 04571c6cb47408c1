package admit

import (
	"context"
	"io"
	"log/slog"
)

// An Option changes how [Open] sets up a controller.
type Option func(*options)

type options struct {
	log        *slog.Logger
	trace      io.Writer
	allocate   Allocator
	srs, pce   []forCircuits[loader]
	extractors []forCircuits[Extractor]
	reclaim    func()
	probes     probes
}

// forCircuits is a choice made for some circuits, or for all if it names none.
type forCircuits[T any] struct {
	value    T
	circuits []string
}

// choices is what the options chose for each circuit.
type choices[T any] struct {
	all  T
	byID map[string]T
}

// apply takes the options in order. Later ones win.
func (c *choices[T]) apply(cfg Config, options []forCircuits[T]) error {
	c.byID = map[string]T{}
	for _, choice := range options {
		if len(choice.circuits) == 0 {
			c.all = choice.value
			clear(c.byID)
		}
		for _, name := range choice.circuits {
			id, err := cfg.circuit(name)
			if err != nil {
				return err
			}
			c.byID[id] = choice.value
		}
	}
	return nil
}

func (c *choices[T]) of(id string) T {
	if value, ok := c.byID[id]; ok {
		return value
	}
	return c.all
}

// WithLogger sends the controller's log to l, in place of [slog.Default]. A slow or
// blocked l never delays admission: lines are dropped, and counted.
func WithLogger(l *slog.Logger) Option { return func(o *options) { o.log = l } }

// WithTrace records the run to w as JSON Lines, for "headroom simulate" to replay. A slow or
// failing w never delays admission: records are dropped, and counted. Close w after the controller.
func WithTrace(w io.Writer) Option { return func(o *options) { o.trace = w } }

// WithSRSLoader loads the SRS of the given circuits, or of all if none is given, with l.
func WithSRSLoader[T any](l *Loader[T], circuits ...string) Option {
	return func(o *options) { o.srs = append(o.srs, forCircuits[loader]{l, circuits}) }
}

// WithPCELoader loads the PCE of the given circuits, or of all if none is given, with l.
func WithPCELoader[T any](l *Loader[T], circuits ...string) Option {
	return func(o *options) { o.pce = append(o.pce, forCircuits[loader]{l, circuits}) }
}

// An Extractor makes a circuit's PCE and writes it to w, in the form that the circuit's PCE loader
// reads. For the built-in loader, use [pce.Build]. Its context ends when the controller is closed, or its memory is needed.
type Extractor func(ctx context.Context, circuit string, w io.Writer) error

// WithExtractor has extract make the missing PCE files of the given circuits, or of all if none is
// given. It runs once, in the background, charged the circuit's PCESize and ExtractionSet, while
// jobs go on without the PCE. The file appears whole or not at all.
func WithExtractor(extract Extractor, circuits ...string) Option {
	return func(o *options) { o.extractors = append(o.extractors, forCircuits[Extractor]{extract, circuits}) }
}

// An Allocator returns n zeroed bytes from outside the Go heap, and the function that frees them.
type Allocator func(n int64) (buf []byte, free func(), err error)

// WithAllocator gets the buffers of [Grant.Buffer] from allocate, such as memory pinned
// for a GPU, in place of anonymous mappings.
func WithAllocator(allocate Allocator) Option { return func(o *options) { o.allocate = allocate } }

// WithReclaim has reclaim give back to the system what a native allocator keeps after it has been freed,
// as glibc's malloc_trim does. It is called in the background, when released memory is wanted for other work.
func WithReclaim(reclaim func()) Option { return func(o *options) { o.reclaim = reclaim } }
