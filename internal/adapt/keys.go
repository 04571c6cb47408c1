package adapt

import (
	"time"
)

// Key is what is worth remembering about a circuit's SRS.
type Key struct {
	FileBytes int64 `json:"srs_file_bytes,omitempty"` // it holds only for a file of this size
	Bytes     int64 `json:"srs_bytes,omitempty"`
	Peak      int64 `json:"srs_peak_bytes,omitempty"` // while it loads
	Reported  bool  `json:"srs_reported,omitempty"`   // the loader said so, and it is no reading
}

// A Footprint is what a file's value takes in memory, once loaded and at the most while it loads.
type Footprint struct {
	Kept, Peak int64
	Guessed    bool // nothing but the file's size is known
}

// Footprint returns that of a file of the given size, for which a loader or the config may state one.
// What is stated wins over a reading, but not over what the loader says of the value itself.
func (k Key) Footprint(fileBytes, stated int64, isStated bool) Footprint {
	known := k != Key{} && k.FileBytes == fileBytes
	switch {
	case isStated && known && k.Reported:
		return Footprint{Kept: k.Bytes, Peak: max(stated, k.Bytes)}
	case isStated:
		return Footprint{Kept: stated, Peak: stated}
	case known:
		return Footprint{Kept: k.Bytes, Peak: max(k.Peak, k.Bytes)}
	}
	return Footprint{Kept: fileBytes, Peak: fileBytes, Guessed: true}
}

// key is what is known of the SRS of an unsized circuit.
type key struct {
	fileBytes  int64
	stated     int64 // its size in memory, if that is not measured
	kept, peak series

	loading reading // of the load under way
	last    reading // of the last sample alone
}

// newestKey is the key that was measured last. It was charged all that the process
// had grown, some of which other work may have held, and may yet give back.
type newestKey struct {
	*Estimate
	charges    int64 // all but those of partitions, just after its load
	doubt      int64 // what running partitions held then
	chargesNow int64 // the same two in the last sample, without the loads
	doubtNow   int64
}

// Key returns what to remember of the SRS, and to give Footprint. It is empty if that has not been measured.
func (e *Estimate) Key() Key {
	k := &e.key
	if k.peak.largest() == 0 {
		return Key{}
	}
	return Key{FileBytes: k.fileBytes, Bytes: k.kept.largest(), Peak: max(k.peak.largest(), k.kept.largest())}
}

// KeyToCharge is Key, unless that would refuse every job and too few readings agree on it. The next load is then a trial again.
func (e *Estimate) KeyToCharge(room int64, now time.Duration) Key {
	key := e.Key()
	if least, until := e.key.peak.agreed(); key.Peak >= room && (least < room || now >= until) {
		return Key{}
	}
	return key
}

// SetKeyFile says which file the SRS has, and what it is stated to take, or 0. All that was
// measured with a file of another size is forgotten, and the estimate that is returned replaces e.
func (a *Adapter) SetKeyFile(e *Estimate, fileBytes, stated int64) *Estimate {
	if e.key.fileBytes != fileBytes && (e.WorkingSet() > 0 || e.Key() != Key{}) {
		e = a.Watch(e.Circuit, Memory{}, Key{})
	}
	e.key.fileBytes = fileBytes
	e.key.stated = stated
	a.noteNeed(e)
	return e
}

// BeginLoad has the samples from now on count toward a reading of e's SRS.
func (a *Adapter) BeginLoad(e *Estimate, now time.Duration) {
	e.key.loading = reading{}
	a.loads[e] = now
	if e.key.peak.largest() == 0 {
		e.floor = a.lastingFloor()
	}
}

// EndLoad takes in the reading, if the load ended well. The caller has just collected its garbage and taken a sample.
func (a *Adapter) EndLoad(e *Estimate, endedWell bool, now time.Duration) {
	delete(a.loads, e)
	if !endedWell {
		return
	}
	k := &e.key
	k.peak.add(k.loading, 0, now)
	k.kept.add(k.last, 0, now)
	n := &a.newestKey
	n.Estimate = e
	n.charges = n.chargesNow + k.kept.largest()
	n.doubt = min(n.doubtNow, k.kept.largest())
}

// KeyReported says that the loader has given the size of the SRS that was just measured, so there is nothing to correct.
func (a *Adapter) KeyReported(e *Estimate) {
	if a.newestKey.Estimate == e {
		a.newestKey = newestKey{}
	}
}

func (a *Adapter) learnFromLoads(s *Sample, v *view, out *Corrections) {
	a.newestKey.doubtNow = v.weight
	for e, began := range a.loads {
		k := &e.key
		k.last = reading{bound: e.growth(v)}
		if v.started == 0 && s.Loading == 1 && !s.Blurred {
			k.last.share = v.use + s.LoadingBytes
		}
		k.loading.see(k.last.bound, k.last.share)
		out.Next = min(out.Next, max((v.at-began)/32, Fastest))
	}
}

// correctNewestKey is told by how much the charges exceed what the process holds. It takes that
// off the newest key, unless later charges explain it, and returns how much less the key is charged.
func (a *Adapter) correctNewestKey(over, charges int64, out *Corrections) int64 {
	n := &a.newestKey
	if n.Estimate == nil {
		return 0
	}
	if charges < n.charges || a.estimates[n.Circuit] != n.Estimate {
		*n = newestKey{} // It may have been evicted.
		return 0
	}
	k := &n.key
	over = min(over-(charges-n.charges), k.kept.readings[0]-leastSize)
	if over < leastSize {
		return 0
	}
	before := k.kept.largest()
	k.kept.lowerNewest(over)
	k.peak.lowerNewest(over)
	less := before - k.kept.largest()
	n.charges -= less
	n.doubt = max(n.doubt-less, 0)
	if less > 0 {
		out.Keys = append(out.Keys, n.Estimate)
	}
	return less
}
