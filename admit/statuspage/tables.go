package statuspage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
)

// maxRows keeps a view the same size at 10,000 circuits as at 25.
const maxRows = 25

// A table is text under headings. The page hides one that has neither rows nor a note.
type table struct {
	Head []string   `json:"head"`
	Rows [][]string `json:"rows"`
	Note string     `json:"note"`
}

type column[Item any] struct {
	head string
	cell func(Item) string
}

// tabulate shows the first items, or else the note ifNone. It leaves out a column that
// is empty in every row, so a daemon sees nothing about what it does not use.
func tabulate[Item any](items []Item, ifNone string, columns []column[Item]) table {
	t := table{Head: []string{}, Rows: make([][]string, min(len(items), maxRows))}
	for _, c := range columns {
		if slices.ContainsFunc(items[:len(t.Rows)], func(item Item) bool { return c.cell(item) != "" }) {
			t.Head = append(t.Head, c.head)
			for i := range t.Rows {
				t.Rows[i] = append(t.Rows[i], c.cell(items[i]))
			}
		}
	}
	if len(items) == 0 {
		t.Note = ifNone
	} else if len(items) > maxRows {
		t.Note = fmt.Sprintf("%d of %s are shown.", maxRows, count(len(items)))
	}
	return t
}

// when returns cell if it applies.
func when(applies bool, cell string) string {
	if !applies {
		return ""
	}
	return cell
}

// otherHolders lists what is neither a job nor a key: pooled buffers, extractions and the daemon's own reservations.
func otherHolders(r reading) table {
	others := slices.DeleteFunc(slices.Clone(r.Holders), func(h admit.Holder) bool { return h.Circuit != "" })
	isKey := map[string]bool{}
	for _, k := range allKeys(r) {
		isKey[k.Circuit+" "+k.kind] = true
	}
	return tabulate(slices.DeleteFunc(others, func(h admit.Holder) bool { return isKey[h.Label] }), "", []column[admit.Holder]{
		{"Label", func(h admit.Holder) string { return name(h.Label) }},
		{"Holds", func(h admit.Holder) string { return size.Format(h.Bytes) }},
	})
}

type key struct {
	*admit.Allocation
	kind string
}

func allKeys(r reading) (all []key) {
	for i := range r.Allocations.SRS {
		all = append(all, key{&r.Allocations.SRS[i], "SRS"})
	}
	for i := range r.Allocations.PCE {
		all = append(all, key{&r.Allocations.PCE[i], "PCE"})
	}
	return all
}

// keys lists the most recently used first, so those at the bottom are the next to be evicted.
func keys(r reading, wanted func(circuit string) bool) table {
	list := slices.DeleteFunc(allKeys(r), func(k key) bool { return !wanted(k.Circuit) })
	idle := func(k key) float64 {
		if !k.Evictable {
			return -1
		}
		return k.LastUsedSecsAgo
	}
	slices.SortStableFunc(list, func(a, b key) int { return cmp.Compare(idle(a), idle(b)) })
	return tabulate(list, "", []column[key]{
		{"Circuit", func(k key) string { return name(k.Circuit) }},
		{"Kind", func(k key) string { return k.kind }},
		{"Size", func(k key) string { return size.Format(k.Bytes) }},
		{"State", func(k key) string {
			switch {
			case k.Loading:
				return "loading"
			case k.Evictable:
				return "idle for " + duration(k.LastUsedSecsAgo)
			case k.Kept:
				return "kept loaded"
			}
			return "in use"
		}},
	})
}

func faults(r reading, wanted func(circuit string) bool) table {
	type fault struct{ circuit, why string }
	var list []fault
	for i := range r.Circuits {
		c := &r.Circuits[i]
		if c.SRS.Error != "" && wanted(c.Circuit) {
			list = append(list, fault{c.Circuit, c.SRS.Error})
		}
		// A PCE that is only missing is no fault: jobs run without it.
		if c.PCE.Error != "" && c.PCE.LoadFailures > 0 && wanted(c.Circuit) {
			list = append(list, fault{c.Circuit, c.PCE.Error})
		}
	}
	return tabulate(list, "", []column[fault]{
		{"Circuit", func(f fault) string { return name(f.circuit) }},
		{"Why", func(f fault) string { return sentence(f.why) }},
	})
}

func gpus(r reading) table {
	return tabulate(r.GPUs, "", []column[admit.GPUStatus]{
		{"Device", func(g admit.GPUStatus) string { return fmt.Sprint("GPU ", g.Device) }},
		{"Turns now", func(g admit.GPUStatus) string { return count(g.Turns) }},
		{"Turns ended", func(g admit.GPUStatus) string { return count(g.TurnsEnded) }},
		{"Busy in all", func(g admit.GPUStatus) string { return duration(g.BusySecs) }},
	})
}

type circuit = *admit.CircuitStatus

func circuits(r reading, wanted func(circuit string) bool) table {
	var list []circuit
	for i := range r.Circuits {
		if c := &r.Circuits[i]; wanted(c.Circuit) {
			list = append(list, c)
		}
	}
	ifNone := "There are no circuits."
	if len(r.Circuits) > 0 {
		ifNone = "No circuit's ID contains this text."
	}
	t := tabulate(mostNotable(list, r), ifNone, circuitColumns(r))
	if len(list) > maxRows {
		t.Note += " Those that run, wait, exceed their estimate or have had the most jobs are chosen; search for others."
	}
	return t
}

// mostNotable moves the circuits that are most worth a row to the front, where they stay in order of ID.
func mostNotable(list []circuit, r reading) []circuit {
	if len(list) <= maxRows {
		return list
	}
	active := map[string]bool{}
	for _, h := range r.Holders {
		active[h.Circuit] = true
	}
	for _, j := range r.Jobs {
		active[j.Circuit] = true
	}
	for _, h := range r.Heads {
		active[h.Circuit] = true
	}
	rank := func(c circuit) int {
		switch {
		case active[c.Circuit]:
			return 0
		case c.MeasuredBytes > 0:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(list, func(a, b circuit) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.Waits.Count, a.Waits.Count))
	})
	slices.SortFunc(list[:maxRows], func(a, b circuit) int { return cmp.Compare(a.Circuit, b.Circuit) })
	return list
}

func circuitColumns(r reading) []column[circuit] {
	srs, pce := keyStates(r.Allocations.SRS), keyStates(r.Allocations.PCE)
	return []column[circuit]{
		{"Circuit", func(c circuit) string { return name(c.Circuit) }},
		{"Estimate", func(c circuit) string { return cmp.Or(when(c.Auto, "auto"), size.Format(c.WorkingSetBytes)) }},
		{"Measured", func(c circuit) string { return cmp.Or(when(!r.Adaptive, "not measured"), measured(c)) }},
		{"Charged", func(c circuit) string { return when(c.ChargedBytes > 0, size.Format(c.ChargedBytes)) }},
		{"Partitions that fit", func(c circuit) string {
			if c.UsesPCE && c.PCE.Path != "" {
				return count(c.PartitionsWithPCE)
			}
			return count(c.PartitionsWithoutPCE)
		}},
		{"SRS", func(c circuit) string { return keyCell(c.SRS, srs[c.Circuit]) }},
		{"PCE", func(c circuit) string {
			if c.PCE.Path != "" && !c.UsesPCE && pce[c.Circuit] == "" {
				return "unused"
			}
			return keyCell(c.PCE, pce[c.Circuit])
		}},
		{"Evictions", func(c circuit) string { return ifAny(c.SRS.Evictions + c.PCE.Evictions) }},
		{"Done", func(c circuit) string { return count(c.Jobs.Done) }},
		{"Failed", func(c circuit) string { return ifAny(c.Jobs.Failed) }},
		{"Cancelled", func(c circuit) string { return ifAny(c.Jobs.Cancelled) }},
		{"Refused", refusals},
		{"Preemptions", func(c circuit) string { return ifAny(c.Preemptions.Count) }},
		{"Time lost", func(c circuit) string { return when(c.Preemptions.Count > 0, duration(c.Preemptions.SumSecs)) }},
		{"Mean wait", func(c circuit) string { return mean(c.Waits) }},
		{"Mean GPU wait", func(c circuit) string { return mean(c.GPUWaits) }},
	}
}

func ifAny(n int64) string { return when(n > 0, count(n)) }

// keyStates says of each circuit that has such a key in memory whether it is loaded or loading.
func keyStates(inMemory []admit.Allocation) map[string]string {
	states := make(map[string]string, len(inMemory))
	for _, a := range inMemory {
		if a.Loading {
			states[a.Circuit] = "loading"
		} else if states[a.Circuit] == "" {
			states[a.Circuit] = "loaded"
		}
	}
	return states
}

// keyCell is a key's size and state. The state is empty if it is not in memory.
func keyCell(f admit.FileStatus, state string) string {
	if f.Path == "" {
		return ""
	}
	return when(f.Bytes > 0, size.Format(f.Bytes)+", ") + cmp.Or(state, "not loaded")
}

// refusals counts them by cause. Together they are the figure at the top of the page.
func refusals(c circuit) string {
	causes := []string{
		when(c.Jobs.TooLarge > 0, count(c.Jobs.TooLarge)+" too large"),
		when(c.Jobs.QueueFull > 0, count(c.Jobs.QueueFull)+" queue full"),
		when(c.Jobs.TooLate > 0, count(c.Jobs.TooLate)+" too late"),
	}
	return strings.Join(slices.DeleteFunc(causes, func(s string) bool { return s == "" }), ", ")
}

// measured has a figure for a stated working set only if use is above it, since no other is recorded.
func measured(c circuit) string {
	switch {
	case c.Auto && c.WorkingSetBytes > 0:
		return size.Format(max(c.WorkingSetBytes, c.MeasuredBytes))
	case c.Auto:
		return "not yet"
	case c.MeasuredBytes > 0:
		return fmt.Sprintf("%s (%+.0f%%)", size.Format(c.MeasuredBytes), 100*(float64(c.MeasuredBytes)/float64(c.WorkingSetBytes)-1))
	case c.Waits.Count == 0, c.ChargedBytes > c.WorkingSetBytes: // The charge has a pad until then.
		return "not yet"
	}
	return "no excess seen"
}
