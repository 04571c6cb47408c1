// Package engine turns circuits into what the ledger understands. It holds the rules that follow
// from sizes alone: how large the urgent reserve is, and whether a circuit uses its PCE.
//
// It does no I/O and never blocks, so that package admit and the simulator both run it.
// Its state is guarded by the ledger's lock.
package engine

import (
	"cmp"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

const (
	// Speedup is how many times as fast synthesis is with the PCE.
	Speedup = 1.42
	// Contention is how much longer synthesis takes for each other one beside it, as a
	// fraction of its time alone. docs/simulator.md says how it was fitted.
	Contention = 0.026
	// gpuShare is about how much of its life a partition spends on the GPU.
	gpuShare = 0.08
	// AutoReserve is the Settings.Reserve that covers the critical circuits that can be served.
	AutoReserve = -1
)

// Mode says when circuits use their PCE.
type Mode string

// The modes.
const (
	Auto   Mode = "auto"
	Always Mode = "always"
	Never  Mode = "never"
)

// Settings is the part of the configuration that admission reads.
type Settings struct {
	Total, Reserve     int64
	Mode               Mode
	Slots, MaxJobs     int
	MinIdle, MaxBypass time.Duration

	Runtime  ledger.Runtime              // nil for real time
	Collect  func(credited, total int64) // as in ledger.Config
	OnResize func(total int64)           // called under the ledger's lock
}

// Spec is what is fixed about a circuit.
type Spec struct {
	ID           string
	WorkingSet   int64
	EarlyRelease int64
	// ExtractionSet is what an extraction takes beside the PCE. Zero means as much as WorkingSet.
	ExtractionSet int64
	Priority      ledger.Priority
}

// Source is where a PCE can be had.
type Source uint8

// The sources.
const (
	Nowhere Source = iota
	File
	Extractor
)

// Files is what is known about a circuit's SRS and PCE. Sizes are of the values in memory.
type Files struct {
	SRSBytes, PCEBytes int64
	HasSRS             bool
	PCE                Source
}

// A Circuit is a kind of proof. Jobs for it are waiters of its Class.
type Circuit struct {
	Spec
	Class    ledger.Class
	SRS, PCE ledger.Entry

	files    Files
	measured int64 // what a partition is known to use beyond WorkingSet
	extra    int64 // what it is charged beyond WorkingSet: measured, and caution
}

// A Engine is a ledger and the circuits that it serves.
type Engine struct {
	*ledger.Ledger
	settings Settings
	circuits []*Circuit
	reserve  int64
}

// New returns a scheduler with no circuits.
func New(settings Settings) (*Engine, error) {
	s := &Engine{settings: settings}
	var err error
	s.Ledger, err = ledger.New(settings.Total, ledger.Config{
		Runtime: settings.Runtime, Collect: settings.Collect,
		Slots: settings.Slots, MaxJobs: settings.MaxJobs, MinIdle: settings.MinIdle, MaxBypass: settings.MaxBypass,
		OnResize: func(tx ledger.Tx) {
			s.plan(tx)
			if settings.OnResize != nil {
				settings.OnResize(tx.Total())
			}
		},
	})
	return s, err
}

// Add adds a circuit whose SRS and PCE belong to the given owners. Call SetFiles before its first job.
func (s *Engine) Add(spec Spec, srs, pce ledger.Owner) *Circuit {
	spec.ExtractionSet = cmp.Or(spec.ExtractionSet, spec.WorkingSet)
	urgent := spec.Priority == ledger.Critical
	c := &Circuit{
		Spec:  spec,
		Class: ledger.Class{Name: spec.ID},
		SRS:   ledger.Entry{Label: spec.ID + " SRS", Owner: srs, Urgent: urgent},
		PCE:   ledger.Entry{Label: spec.ID + " PCE", Owner: pce, Urgent: urgent},
	}
	s.Update(func(ledger.Tx) { s.circuits = append(s.circuits, c) })
	return c
}

// SetFiles says what c's files are now. After a PCE's load has failed or an extraction has
// ended, call it before ending the load, or the next grant starts the same load again.
func (s *Engine) SetFiles(c *Circuit, f Files) {
	s.Update(func(tx ledger.Tx) {
		c.files = f
		tx.SetSize(&c.SRS, f.SRSBytes)
		tx.SetSize(&c.PCE, f.PCEBytes)
		s.plan(tx)
	})
}

// SetExtra says how much c's partitions use beyond their estimate, and how much more to charge them.
func (s *Engine) SetExtra(c *Circuit, measured, extra int64) {
	s.Update(func(tx ledger.Tx) {
		c.measured, c.extra = measured, extra
		s.plan(tx)
	})
}

func (s *Engine) plan(tx ledger.Tx) {
	s.reserve = s.settings.Reserve
	if s.reserve == AutoReserve {
		s.reserve = s.autoReserve(tx.Total())
	}
	tx.SetReserve(s.reserve)
	for _, c := range s.circuits {
		needs := ledger.Needs{Bytes: c.WorkingSet, Extra: c.extra, Need: &c.SRS}
		if s.fit(c, tx.Total()).UsesPCE {
			needs.Want = &c.PCE
			if c.files.PCE == Extractor {
				needs.Build = c.ExtractionSet
			}
		}
		tx.SetNeeds(&c.Class, needs)
	}
}

// autoReserve is one partition, the SRS and the PCE of each critical circuit, as far as they fit.
func (s *Engine) autoReserve(total int64) (reserve int64) {
	for _, c := range s.circuits {
		bare := ledger.Sum(reserve, c.WorkingSet, c.files.SRSBytes)
		if c.Priority != ledger.Critical || !c.files.HasSRS || bare > total {
			continue
		}
		reserve = bare
		if whole := ledger.Sum(bare, c.files.PCEBytes); s.mayUsePCE(c) && whole <= total {
			reserve = whole
		}
	}
	return reserve
}

func (s *Engine) mayUsePCE(c *Circuit) bool {
	return s.settings.Mode != Never && c.files.PCE != Nowhere
}

// Fit is how a circuit fits the total when it has the budget to itself.
type Fit struct {
	Files
	With, Without int64 // partitions that fit beside the SRS, with and without the PCE
	UsesPCE       bool
	Least         int64 // the smallest total that runs one partition
	Measured      int64 // use beyond the estimate
	Extra         int64 // charge beyond the estimate
}

// Fit returns how c fits now.
func (s *Engine) Fit(c *Circuit) (f Fit) {
	s.View(func(total int64) { f = s.fit(c, total) })
	return f
}

func (s *Engine) fit(c *Circuit, total int64) Fit {
	critical := c.Priority == ledger.Critical
	fixed := c.files.SRSBytes
	if !critical {
		fixed = ledger.Sum(fixed, s.reserve)
	}
	room, each := total-fixed, c.WorkingSet+c.measured
	f := Fit{
		Files: c.files, Least: ledger.Sum(fixed, c.WorkingSet), Measured: c.measured, Extra: c.extra,
		Without: max(room, 0) / each,
		With:    max(max(room, 0)-c.files.PCEBytes, 0) / each,
	}
	f.UsesPCE = s.mayUsePCE(c) && f.With > 0 &&
		(s.settings.Mode == Always || critical || Speedup*s.rate(c, room-c.files.PCEBytes) >= s.rate(c, room))
	return f
}

// rate is how much synthesis gets done in the given room, where one partition alone does 1.
// On a small machine the PCE's bytes buy more as further partitions than as speed.
func (s *Engine) rate(c *Circuit, room int64) float64 {
	each := c.WorkingSet + c.measured
	n := min(room/each, int64(s.settings.Slots))
	rate := float64(n) / (1 + Contention*float64(n-1))
	// With no room for what a partition keeps on the GPU, the next cannot start until it is done.
	if room-n*each < each-c.EarlyRelease {
		rate *= 1 - gpuShare
	}
	return rate
}
