package share

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"
)

// Options says where and how to join.
type Options struct {
	Dir  string // it is made if it is missing
	Name string // for people
	// Follows keeps the member's ceilings and view up to date, and lets it be asked to evict.
	// Without it, the member hears from the others only when its turn is near, which costs far less.
	Follows bool
	// Host may be nil. The member then minds only its total.
	Host Host
	// Warn is told of trouble with the folder. It must not block.
	Warn func(error)
}

// A Member takes a [Holder]'s memory from a shared budget. Its methods are safe for concurrent use.
type Member struct {
	folder  *folder
	warn    func(error)
	changed chan struct{}
	rung    chan struct{}
	left    chan struct{}
	leaving atomic.Bool
	view    atomic.Pointer[View]
}

// Join makes h a member, and returns after its first round. The member has a goroutine until it has left.
func Join(h Holder, o Options) (*Member, error) {
	m := &Member{warn: o.Warn, changed: make(chan struct{}, 1), rung: make(chan struct{}, 1), left: make(chan struct{})}
	dir, err := Prepare(o.Dir)
	if err != nil {
		return nil, err
	}
	m.folder = &folder{path: dir, onRing: func() { signal(m.rung) }, warn: o.Warn}
	name := strings.ToValidUTF8(o.Name[:min(len(o.Name), maxName)], "")
	p := &protocol{store: m.folder, holder: h, now: time.Now, host: o.Host}
	p.self.Record = Record{Name: name, PID: os.Getpid(), Follows: o.Follows}
	if err := p.write(); err != nil {
		return nil, err
	}
	p.self.ID = m.folder.id
	p.round()
	m.report(p)
	go m.run(p)
	return m, nil
}

func (m *Member) run(p *protocol) {
	defer close(m.left)
	timer := time.NewTimer(p.pause())
	defer timer.Stop()
	for !m.leaving.Load() || p.holder.Usage().Held > 0 {
		select {
		case <-m.changed:
			if p.holder.Usage() == p.usage {
				continue
			}
			p.round()
		case <-m.rung:
			p.round()
		case <-timer.C:
			p.poll()
		}
		m.report(p)
		timer.Reset(p.pause())
	}
	m.folder.remove()
	_ = p.readOthers() // if that fails, those last seen are rung
	p.ring(newLine(p.others))
	m.folder.close()
}

// report updates the view, and warns of a new failure.
func (m *Member) report(p *protocol) {
	failure := p.lastingFailure()
	if failure != nil {
		failure = fmt.Errorf("no more memory is taken for now: %w", failure)
	}
	self := p.self
	old := m.view.Swap(&View{Dir: m.folder.path, Self: &self, Others: p.others, Failure: failure})
	if failure != nil && (old == nil || old.Failure == nil) {
		m.warn(failure)
	}
}

// Wake says that the holder's usage may have changed. It never blocks and touches no file.
func (m *Member) Wake() { signal(m.changed) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Leave has the member leave as soon as its holder holds nothing. The channel is closed when it has.
func (m *Member) Leave() <-chan struct{} {
	m.leaving.Store(true)
	m.Wake()
	return m.left
}

// View returns the members as last read. It touches no file.
func (m *Member) View() *View { return m.view.Load() }

// Lock returns a new descriptor of the member's lock, for a child process to inherit: if the member is
// killed, its share is then not freed before that child has gone too. Nothing can be written through it.
func (m *Member) Lock() (*os.File, error) { return m.folder.copyLock() }
