package workload

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

// A List is a workload in a few words, such as "porep-32g:20,snap-32g:8/h".
type List []item

// An item is count jobs at once or, if per is not zero, in every such period.
type item struct {
	circuit string
	count   float64
	per     time.Duration
}

var periods = map[string]time.Duration{
	"s": time.Second, "m": time.Minute, "min": time.Minute, "h": time.Hour, "hour": time.Hour, "d": 24 * time.Hour, "day": 24 * time.Hour,
}

// ParseList reads a list.
func ParseList(text string) (List, error) {
	var list List
	for word := range strings.SplitSeq(text, ",") {
		it, ok := parseItem(word)
		if !ok {
			return nil, fmt.Errorf("%q is not a circuit and a count of at least 1, such as porep-32g:20, or a rate, such as porep-32g:8/h", word)
		}
		list = append(list, it)
	}
	return list, nil
}

func parseItem(word string) (_ item, ok bool) {
	colon := strings.LastIndexByte(word, ':')
	if colon < 1 {
		return item{}, false
	}
	number, period, isRate := strings.Cut(word[colon+1:], "/")
	count, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	it := item{word[:colon], count, periods[strings.ToLower(strings.TrimSpace(period))]}
	if err == nil && isRate && it.per == 0 {
		it.per, err = size.ParseDuration(period)
	}
	return it, err == nil && count > 0 && (it.per > 0 || !isRate && count == math.Trunc(count))
}

// Rates counts the items that are rates.
func (l List) Rates() (n int) {
	for _, it := range l {
		if it.per > 0 {
			n++
		}
	}
	return n
}

// Empty returns a trace for a list to be added to.
func Empty() *Trace { return &Trace{Source: JobLines, Settings: unknownSettings()} }

// Span is the time from the first arrival to the last.
func (t *Trace) Span() time.Duration {
	if len(t.Jobs) == 0 {
		return 0
	}
	return t.Jobs[len(t.Jobs)-1].At - t.Jobs[0].At
}

// With returns a copy of t that also has the list's jobs, from its first arrival on. Those of a rate
// come at even intervals for the given time. Jobs of one instant arrive in the order written.
func (t Trace) With(list List, lasting time.Duration) (*Trace, error) {
	if lasting > MaxTime {
		return nil, errors.New("more than ten years, the limit for a simulation")
	}
	var start time.Duration
	if t.Jobs = slices.Clip(t.Jobs); len(t.Jobs) > 0 {
		start = t.Jobs[0].At
	}
	for _, it := range list {
		count := it.count
		if it.per > 0 {
			const rounding = 1e-9 // 0.1/h for 30h is three jobs, not four
			count = max(math.Ceil(it.count*float64(lasting)/float64(it.per)-rounding), 1)
		}
		if count > float64(MaxJobs-len(t.Jobs)) {
			return nil, fmt.Errorf("more than %d jobs, the limit for a simulation", MaxJobs)
		}
		t.Jobs = slices.Grow(t.Jobs, int(count))
		for i := range int(count) {
			at := start + time.Duration(float64(i)*float64(it.per)/it.count)
			t.Jobs = append(t.Jobs, Arrival{ID: "job-" + strconv.Itoa(len(t.Jobs)+1), Circuit: it.circuit, At: at, Ended: Unknown})
		}
	}
	if !slices.IsSortedFunc(t.Jobs, func(a, b Arrival) int { return cmp.Compare(a.At, b.At) }) {
		sortBy(t.Jobs, func(j *Arrival) time.Duration { return j.At })
	}
	return &t, nil
}
