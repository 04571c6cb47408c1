package admit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/waiting"
)

// A Turn is the use of one GPU. It is a small value: its copies are the same turn.
type Turn struct {
	grant  *Grant
	number int // among the grant's turns
	device int
}

// Device returns the GPU's number, as [gpus] devices lists it.
func (t Turn) Device() int { return t.device }

// Release gives the GPU to the next partition. It may be called twice, or on a zero Turn.
// Releasing the grant does it too.
func (t Turn) Release() {
	if g := t.grant; g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.turns.number == t.number {
			g.endTurn()
		}
	}
}

// turns is a grant's use of the GPUs.
type turns struct {
	number int
	held   bool
	// For the trace: the device of its first turn, when that began, and when its last ended.
	device       int
	began, ended time.Duration
}

var errReleased = errors.New("the grant has been released")

type turnSignal chan struct{}

func (s turnSignal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// GPU waits for a turn on one of the configured devices, in the order of the jobs in the queue, then by partition.
// It implies Synthesized. A turn has its device to itself, unless [Config.GPUWorkers] is above 1, or the circuit's
// GPUMemory and the config's say that several fit. A grant may take several turns, one after another.
func (g *Grant) GPU(ctx context.Context) (Turn, error) {
	if err := ctx.Err(); err != nil {
		g.Synthesized()
		return Turn{}, err
	}
	c, signal := g.h.cc.c, make(turnSignal, 1)
	// The request frees the slot itself. Were that done first, another partition would start before this one counted toward the queue's depth.
	g.mu.Lock()
	if !g.reached(engine.Synthesized) {
		g.approach(engine.Synthesized)
	}
	err, asked := errReleased, c.engine.Now()
	if !g.released {
		err = g.partition.RequestTurn(signal)
	}
	g.mu.Unlock()
	if err != nil {
		return Turn{}, err
	}
	if len(signal) == 0 {
		waiting.Begin(ctx)
	}
	select {
	case <-signal:
	case <-ctx.Done():
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	device, ok := g.partition.Turn()
	if !ok || ctx.Err() != nil {
		g.partition.EndTurn()
		return Turn{}, cmp.Or(ctx.Err(), errReleased)
	}
	t, now := &g.turns, c.engine.Now()
	g.h.cc.counts.gpuWaits.observe(now - asked)
	t.number++
	t.held = true
	if t.number == 1 {
		t.device = device
		t.began = now
	}
	return Turn{g, t.number, c.cfg.device(device)}, nil
}

// endTurn is called with the grant locked.
func (g *Grant) endTurn() {
	if t := &g.turns; t.held {
		t.held = false
		t.ended = g.h.cc.c.engine.Now()
		g.partition.EndTurn()
	}
}
