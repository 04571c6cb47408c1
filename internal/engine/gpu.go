package engine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
	"github.com/headroom-go/headroom/internal/size"
)

// GPUSettings describes the devices.
type GPUSettings struct {
	Devices int   // 0 acts as 1
	Memory  int64 // of each; 0 if that is not known
	Workers int   // how many turns of unknown size share a device; 0 acts as 1
	// QueueDepth, if positive, holds back synthesis below high priority while that many partitions wait for a turn.
	QueueDepth int
}

// A Device is what one GPU is doing.
type Device struct {
	Turns int   // under way
	Bytes int64 // that they need
	Ended int64 // turns so far
	Busy  time.Duration
	since time.Duration // when it last stopped being idle
}

// gpus is the devices, and the partitions that wait for one. They hold their memory meanwhile,
// and nothing that has a turn waits for memory, so the two queues cannot deadlock.
type gpus struct {
	devices []Device
	queue   [ledger.Priorities]heap.Heap[*Partition] // by their jobs' places, then partition
	waiting int
}

// turn is a partition's part of that. It is made at the first request, since many partitions make none.
type turn struct {
	device     int
	turnAsked  time.Duration
	turnWaker  Waker
	inGPUQueue heap.Node[*Partition]
}

type turnState uint8

const (
	noTurn turnState = iota
	awaitingTurn
	inTurn
)

// indexBits is room for any partition's number beside its job's ticket, in one key.
const indexBits = 20

// gpuNeed is what a turn of c takes of a device, whose whole is gpuWhole.
func (e *Engine) gpuNeed(c *Circuit) int64 {
	if c.GPUMemory == 0 || e.settings.GPUs.Memory == 0 {
		return max(e.gpuWhole()/e.gpuWorkers(), 1)
	}
	return c.GPUMemory
}

func (e *Engine) gpuWhole() int64 { return cmp.Or(e.settings.GPUs.Memory, e.gpuWorkers()) }

func (e *Engine) gpuWorkers() int64 { return int64(max(e.settings.GPUs.Workers, 1)) }

func (e *Engine) fitsGPU(c *Circuit) error {
	if e.gpuNeed(c) <= e.gpuWhole() {
		return nil
	}
	return gpuTooLarge{c.GPUMemory, e.gpuWhole()}
}

type gpuTooLarge struct{ need, device int64 }

func (e gpuTooLarge) Error() string {
	return fmt.Sprintf("its gpu_memory of %s can never fit a GPU of %s", size.Format(e.need), size.Format(e.device))
}

func (gpuTooLarge) Unwrap() error { return ledger.ErrTooLarge }

// RequestTurn frees the synthesis slot and queues p for a GPU. w is woken once Turn has the device.
func (p *Partition) RequestTurn(w Waker) error {
	e, t := p.engine, p.job.ticket
	defer e.Lock().Unlock()
	if p.turnState != noTurn {
		return errors.New("the partition already has a GPU turn, or waits for one")
	}
	p.advance(Synthesized)
	p.turnState = awaitingTurn
	p.turn = &turn{turnAsked: e.tx.Now(), turnWaker: w}
	e.gpus.queue[t.Priority-ledger.Low].PutPair(&p.inGPUQueue, p, p.job.turn, t.Seq<<indexBits|int64(p.Index))
	e.gpus.waiting++
	e.serveGPUs()
	return nil
}

// Turn returns the index of p's device, if it has its turn. It may be called after Free.
func (p *Partition) Turn() (device int, ok bool) {
	defer p.engine.Lock().Leave()
	if p.turnState != inTurn {
		return 0, false
	}
	return p.device, true
}

// EndTurn gives the device back, or withdraws the request for one.
func (p *Partition) EndTurn() {
	defer p.engine.Lock().Unlock()
	p.endTurn()
}

func (p *Partition) endTurn() {
	e := p.engine
	switch p.turnState {
	case noTurn:
		return
	case awaitingTurn:
		p.inGPUQueue.Remove()
		e.gpus.waiting--
		p.turnWaker.Wake()
	case inTurn:
		d := &e.gpus.devices[p.device]
		d.Bytes -= e.gpuNeed(p.job.Circuit)
		d.Ended++
		d.Turns--
		if d.Turns == 0 {
			d.Busy += e.tx.Now() - d.since
		}
	}
	p.turnState = noTurn
	p.turnWaker = nil
	e.serveGPUs()
}

// serveGPUs gives each waiter in order the emptiest device, until one does not fit. No one overtakes
// that one: small turns would otherwise keep a large one waiting for ever.
func (e *Engine) serveGPUs() {
	g := &e.gpus
	for g.waiting > 0 {
		p, device := g.first(), g.emptiest()
		d, need := &g.devices[device], e.gpuNeed(p.job.Circuit)
		if need > e.gpuWhole()-d.Bytes {
			return
		}
		d.Bytes += need
		d.Turns++
		if d.Turns == 1 {
			d.since = e.tx.Now()
		}
		p.inGPUQueue.Remove()
		g.waiting--
		p.device = device
		p.turnState = inTurn
		p.turnWaker.Wake()
	}
}

// first returns the partition whose turn is next, or nil.
func (g *gpus) first() *Partition {
	for i := len(g.queue) - 1; i >= 0; i-- {
		if p := g.queue[i].Min(); p != nil {
			return p
		}
	}
	return nil
}

func (g *gpus) emptiest() (device int) {
	for i, d := range g.devices {
		if d.Bytes < g.devices[device].Bytes {
			device = i
		}
	}
	return device
}

// gpuQueueIsFull reports whether enough is queued for the GPUs. More synthesis would only hold memory there.
func (e *Engine) gpuQueueIsFull() bool {
	depth := e.settings.GPUs.QueueDepth
	return depth > 0 && e.gpus.waiting >= depth
}

func (e *Engine) devices() []Device {
	devices := append([]Device(nil), e.gpus.devices...)
	for i := range devices {
		if d := &devices[i]; d.Turns > 0 {
			d.Busy += e.tx.Now() - d.since
		}
	}
	return devices
}
