package share

import (
	"errors"
	"slices"
	"time"
)

// polls is what a member does between rounds. It shows that it is alive, and
// looks out for what rings no bell: a death, a silence, or room on the host.
type polls struct {
	lastRound int64
	watched   []Peer
	isFirst   bool          // of the waiters, of those that have stepped aside, or of its paced kin
	due       bool          // the next poll is to be a round
	again     bool          // and it is to come at once, or after retry
	retry     time.Duration // the pause after the last round, if that failed
	failure   error         // of the last round
}

// planPolls ends a round.
func (p *protocol) planPolls(l *line, took bool, failure error) {
	p.lastRound = p.now().UnixNano()
	p.watched, p.isFirst = l.toWatch(p.self.ID)
	waitsForHost := index(l.waiters, p.self.ID) == 0 && p.sumWithWant() <= p.usage.Total
	p.again = failure != nil || took && p.self.Want > 0
	p.due = p.again || waitsForHost
	p.failure = failure
	if failure == nil {
		p.retry = 0
	} else {
		p.retry = min(max(2*p.retry, firstRetry), beat)
	}
}

// pause is how long the member may do nothing, unless it is woken.
func (p *protocol) pause() time.Duration {
	switch {
	case p.again:
		return p.retry
	case p.due:
		return 2 * closeWatch
	case p.isFirst:
		return closeWatch
	case p.self.Running > 0:
		// New work grows quickly. What it has gained counts twice against the host until the record shows it.
		return min(max(p.since(p.self.Served)/2, closeWatch), beat)
	}
	return p.self.beat()
}

// poll is called when nothing has happened for a pause. Behind another waiter it reads one file.
func (p *protocol) poll() {
	wasStopped := newPeer(p.self.ID, p.self.Record, p.now()).Silent
	outOfDate := p.self.Follows && p.since(p.lastRound) >= beat/2
	switch {
	case p.due, wasStopped, outOfDate, p.watchedChanged():
		p.round()
	case p.since(p.self.Written) >= beat/2, p.self.Running > 0:
		if p.host != nil && p.self.Held > 0 {
			p.self.Resident = max(p.host.Resident(), 0)
		}
		if p.write() != nil {
			p.round()
		}
	}
}

func (p *protocol) since(t int64) time.Duration { return p.now().Sub(time.Unix(0, t)).Abs() }

func (p *protocol) watchedChanged() bool {
	return slices.ContainsFunc(p.watched, func(was Peer) bool {
		r, err := p.store.read(was.ID)
		return err != nil || !newPeer(was.ID, r, p.now()).sameAs(was)
	})
}

// lastingFailure is why the member can take no more, if that has lasted.
func (p *protocol) lastingFailure() error {
	if p.retry < patience || errors.Is(p.failure, errRace) {
		return nil
	}
	return p.failure
}
