package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

// Plan is a sweep of budgets over one workload.
type Plan struct {
	Summary
	Points []Point
	Chosen int64         // the budget of the point to recommend; 0 for none
	Target time.Duration // per proof; 0 for none
	Config string        // TOML to paste; may be empty
}

// A Point is one budget's simulation.
type Point struct {
	Budget    int64
	PerProof  time.Duration // 0 if no job completed
	Rejected  int           // jobs that can never fit
	Peak      int64
	GPUBusy   float64 // from 0 to 1
	Loads     int
	Evictions int
	Limit     string // what limits the run, in a word or two
}

// planData is what plan.js reads.
type planData struct {
	Head   []string    `json:"head"`
	Points []planPoint `json:"points"`
	Target float64     `json:"target"`
}

type planPoint struct {
	Budget   int64    `json:"budget"`
	Seconds  float64  `json:"seconds"`
	Complete bool     `json:"complete"` // no job was rejected
	Chosen   bool     `json:"chosen"`
	Cells    []string `json:"cells"`
}

type planBody struct {
	planData
	Config string
}

// WritePlan writes the page of one sweep.
func WritePlan(w io.Writer, p Plan) error {
	d := planData{
		Head:   []string{"Budget", "Time per proof", "Peak", "GPU busy", "Loads", "Evictions", "Rejected jobs", "Limited by"},
		Points: []planPoint{},
		Target: p.Target.Seconds(),
	}
	byBudget := func(a, b Point) int { return cmp.Compare(a.Budget, b.Budget) }
	for _, pt := range slices.SortedStableFunc(slices.Values(p.Points), byBudget) {
		d.Points = append(d.Points, planPoint{
			Budget: pt.Budget, Seconds: pt.PerProof.Seconds(), Complete: pt.Rejected == 0, Chosen: pt.Budget == p.Chosen,
			Cells: []string{
				size.Format(pt.Budget), perProof(pt.PerProof), size.Format(pt.Peak), fmt.Sprintf("%.0f%%", 100*pt.GPUBusy),
				strconv.Itoa(pt.Loads), strconv.Itoa(pt.Evictions), strconv.Itoa(pt.Rejected), pt.Limit,
			},
		})
	}
	return write(w, "plan", page[planBody]{Summary: p.Summary, Title: "Simulated budgets", Body: planBody{d, p.Config}}, d)
}

func perProof(d time.Duration) string {
	switch {
	case d <= 0:
		return "none completed"
	case d < time.Second:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	}
	return fmt.Sprintf("%.1f s", d.Seconds())
}
