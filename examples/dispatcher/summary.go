package main

import (
	"fmt"
	"io"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/highwater"
)

func summarize(w io.Writer, s admit.Status, jobs int, took time.Duration) {
	var done, srsLoads, pceLoads, evictions int64
	for _, c := range s.Circuits {
		done += c.Jobs.Done
		srsLoads += c.SRS.Loads.Count
		pceLoads += c.PCE.Loads.Count
		evictions += c.SRS.Evictions + c.PCE.Evictions
	}
	fmt.Fprintf(w, "jobs done    %d of %d in %.1f s\n", done, jobs, took.Seconds())
	fmt.Fprintf(w, "loads        %d (%d SRS, %d PCE)\n", srsLoads+pceLoads, srsLoads, pceLoads)
	fmt.Fprintf(w, "evictions    %d\n", evictions)
	fmt.Fprintf(w, "budget       %s\n", size.Format(s.Memory.TotalBytes))
	fmt.Fprintf(w, "ledger peak  %s\n", size.Format(s.Memory.PeakBytes))
	fmt.Fprintf(w, "peak RSS     %s\n", peakRSS())
	fmt.Fprintf(w, "try-locks    %d missed\n", s.TryLockMisses)
}

// peakRSS is the kernel's high-water mark for this process. The one from getrusage would include its parent's.
func peakRSS() string {
	if peak := highwater.Read().Peak; peak > 0 {
		return size.Format(peak)
	}
	return "not reported by this system"
}
