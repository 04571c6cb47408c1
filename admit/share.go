package admit

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/share"
)

// SharedStatus is the members of a shared budget, as this one last read them.
type SharedStatus struct {
	Folder  string         `json:"folder"`
	Members []MemberStatus `json:"members"`         // those that wait come last, in their order
	Error   string         `json:"error,omitempty"` // why no more can be taken, such as a damaged file
}

// MemberStatus is one controller or command of a shared budget.
type MemberStatus struct {
	Name       string `json:"name"`
	PID        int    `json:"pid"`  // as its own container numbers it
	Self       bool   `json:"self"` // it is this controller
	Stopped    bool   `json:"stopped"`
	TotalBytes int64  `json:"total_bytes"` // it keeps the sum of all shares within this
	HeldBytes  int64  `json:"held_bytes"`  // its share: charges, pads and the reserve
	IdleBytes  int64  `json:"idle_bytes"`  // the part of that which it would evict for another

	// These three are zero unless it waits.
	WantedBytes int64           `json:"wanted_bytes"`
	Priority    budget.Priority `json:"priority"`
	WaitedSecs  float64         `json:"waited_secs"`
}

// sharing is the controller as a member of a shared budget. It is unused without one.
type sharing struct {
	member atomic.Pointer[share.Member]
}

// changed returns what the engine calls at each change, under its lock, or nil without a shared budget.
func (s *sharing) changed(cfg Config) func() {
	if cfg.SharedBudget == "" {
		return nil
	}
	return func() {
		if m := s.member.Load(); m != nil {
			m.Wake()
		}
	}
}

// A sharedHost reads real memory for the member. The monitor warns of readings that fail.
type sharedHost struct {
	probes
	engine       *engine.Engine
	margin, idle int64
}

func (h *sharedHost) Room() int64 {
	mem, err := h.host()
	if err != nil {
		return math.MaxInt64
	}
	return mem.Room - h.margin
}

func (h *sharedHost) Resident() int64 {
	own, _ := h.resident()
	return max(own-h.idle, 0) + h.engine.Stats().Watched.Resident
}

func (c *Controller) joinSharedBudget(p probes, margin int64) error {
	if c.cfg.SharedBudget == "" {
		return nil
	}
	o := share.Options{
		Dir: c.cfg.SharedBudget, Name: filepath.Base(os.Args[0]), Follows: true,
		Warn: func(err error) { c.log.Warn("trouble with the shared budget's folder", "error", err) },
	}
	if c.cfg.Adaptive {
		idle, _ := p.resident()
		o.Host = &sharedHost{probes: p, engine: c.engine, margin: margin, idle: idle}
	}
	m, err := share.Join(c.engine.Share(), o)
	if err != nil {
		return fmt.Errorf("memory.shared_budget: %w", err)
	}
	c.sharing.member.Store(m)
	m.Wake() // for any change since its first round
	return nil
}

// leave gives the share back. If partitions still run, that happens when they have been released.
func (s *sharing) leave(ctx context.Context, e *engine.Engine) {
	m := s.member.Load()
	if m == nil {
		return
	}
	left := m.Leave()
	if e.Share().Usage().Held == 0 {
		select {
		case <-left:
		case <-ctx.Done():
		}
	}
}

// passOn has a command's processes keep the share taken if this process is killed, and tells those that
// join the same folder not to wait for it. The function undoes the changes to cmd.
func (s *sharing) passOn(cmd *exec.Cmd) (restore func(), err error) {
	m := s.member.Load()
	if m == nil {
		return func() {}, nil
	}
	lock, err := m.Lock()
	if err != nil {
		return nil, err
	}
	const standardStreams = 3
	env, files := cmd.Env, cmd.ExtraFiles
	added := append(share.Inherited(standardStreams+len(files)), lock)
	cmd.Env = append(cmd.Environ(), m.ChildVariable())
	cmd.ExtraFiles = slices.Concat(files, added)
	return func() {
		cmd.Env = env
		cmd.ExtraFiles = files
		for _, f := range added {
			f.Close()
		}
	}, nil
}

func (s *sharing) status() *SharedStatus {
	m := s.member.Load()
	if m == nil {
		return nil
	}
	v := m.View()
	status := &SharedStatus{Folder: v.Dir, Error: errorText(v.Failure)}
	for _, row := range v.Rows(time.Now()) {
		status.Members = append(status.Members, MemberStatus(row))
	}
	return status
}
