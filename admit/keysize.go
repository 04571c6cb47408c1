package admit

import (
	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
)

// footprint returns what is known of the memory that the file's value takes, and whether a load may be measured.
func (f *file) footprint(on File) (_ adapt.Footprint, measurable bool) {
	stated, isStated := f.loader.size(on)
	if !isStated {
		stated = f.stated
		isStated = stated > 0
	}
	var key adapt.Key
	if f.isMeasured() {
		key = f.cc.c.monitor.keyOf(f.cc, on.Size, stated)
	}
	return f.withReport(key, on.Size).Footprint(on.Size, stated, isStated), f.isMeasured() && !isStated
}

// withReport returns a measured key with what the loader's Measure has said of the same file, if anything.
func (f *file) withReport(key adapt.Key, fileBytes int64) adapt.Key {
	f.mu.Lock()
	reported := f.reported
	f.mu.Unlock()
	if !reported.Reported || reported.FileBytes != fileBytes {
		return key
	}
	if f.isMeasured() {
		reported.Peak = key.Peak
	}
	return reported
}

// noteReport keeps what the loader's Measure has said of a new value.
func (f *file) noteReport(s *fileInfo, bytes int64) {
	s.Footprint = adapt.Footprint{Kept: bytes, Peak: max(bytes, s.Peak)}
	key := adapt.Key{FileBytes: s.Size, Bytes: s.Kept, Peak: s.Peak, Reported: true}
	f.mu.Lock()
	f.reported = key
	f.mu.Unlock()
	if f.isSRS() {
		f.cc.c.keeper.RememberKey(f.cc.ID, key)
	}
	if f.isMeasured() {
		f.cc.c.monitor.keyReported(f.cc)
	}
	f.publish(*s)
}

// loadMeasured calls load, and has the samples that are taken meanwhile give a reading of the key.
func (f *file) loadMeasured(s *fileInfo, load func() error) error {
	cc, m := f.cc, f.cc.c.monitor
	estimate := m.beginLoad(cc)
	endedWell := false
	defer func() {
		if !endedWell {
			m.endLoad(estimate, false)
		}
	}()
	if err := load(); err != nil {
		return err
	}
	endedWell = true
	key := m.endLoad(estimate, true)
	cc.c.keeper.RememberKey(cc.ID, key)
	// A reading that is too large to charge may be wrong. The value then keeps the charge that it has.
	if measured := m.keyOf(cc, s.Size, 0).Footprint(s.Size, 0, false); !measured.Guessed {
		s.Footprint = measured
		f.publish(*s)
	}
	return nil
}

// keyOf returns what has been measured of cc's SRS, whose file has the given size.
// With a file of another size than before, the circuit is measured afresh.
func (m *monitor) keyOf(cc *served, fileBytes, stated int64) adapt.Key {
	e := m.c.engine
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.circuits[cc.Circuit] == nil {
		return adapt.Key{}
	}
	if estimate := m.adapter.SetKeyFile(cc.estimate, fileBytes, stated); estimate != cc.estimate {
		m.adopt(cc, estimate)
	}
	m.adapter.ApplyGuess(e)
	s := e.Stats()
	return cc.estimate.KeyToCharge(s.Total-s.Reserve, e.Now())
}

func (m *monitor) keyReported(cc *served) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.adapter.KeyReported(cc.estimate)
}

func (m *monitor) beginLoad(cc *served) *adapt.Estimate {
	m.collectAtRest()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.adapter.BeginLoad(cc.estimate, m.c.engine.Now())
	m.c.watcher.hurry()
	return cc.estimate
}

func (m *monitor) endLoad(estimate *adapt.Estimate, endedWell bool) adapt.Key {
	if endedWell {
		m.sampleNow() // for the peak
		m.collect()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.adapter.EndLoad(estimate, endedWell, m.c.engine.Now())
	return estimate.Key()
}

// keyCorrected is called with the monitor locked.
func (m *monitor) keyCorrected(cc *served) {
	m.c.keeper.RememberKey(cc.ID, cc.estimate.Key())
	cc.recordNow()
}

// isMeasured reports whether package adapt sizes f, where nothing states its size.
func (f *file) isMeasured() bool { return f.kind == engine.SRS && f.cc.spec.WorkingSet == Auto }
