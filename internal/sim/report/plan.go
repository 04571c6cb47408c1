package report

import (
	"cmp"
	"io"
	"slices"
	"time"
)

// Plan is a sweep of budgets over one workload.
type Plan struct {
	Summary
	Head     []string // of the points' cells
	Points   []Point
	Circuits Table // at the chosen budget; may be empty
	Settings Table
	Chosen   int64         // the budget of the point to recommend; 0 for none
	Target   time.Duration // per proof; 0 for none
	Config   string        // TOML to paste; may be empty
}

// A Point is one budget's simulation.
type Point struct {
	Budget       int64
	PerProof     time.Duration // 0 if no job completed
	Latency, P99 time.Duration // the mean, and the 99th percentile
	Rejected     int           // jobs
	Missed       int           // deadlines
	Cells        []string      // its row of the table, which begins with the budget, the time per proof and the mean latency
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
	Latency  float64  `json:"latency"`
	P99      float64  `json:"p99"`
	Complete bool     `json:"complete"` // no job was rejected
	Late     bool     `json:"late"`     // a deadline was missed
	Chosen   bool     `json:"chosen"`
	Cells    []string `json:"cells"`
}

type planBody struct {
	planData
	Config             string
	Circuits, Settings Table
}

// WritePlan writes the page of one sweep.
func WritePlan(w io.Writer, p Plan) error {
	d := planData{
		Head:   p.Head,
		Points: []planPoint{},
		Target: p.Target.Seconds(),
	}
	byBudget := func(a, b Point) int { return cmp.Compare(a.Budget, b.Budget) }
	for _, pt := range slices.SortedStableFunc(slices.Values(p.Points), byBudget) {
		d.Points = append(d.Points, planPoint{
			Budget: pt.Budget, Seconds: pt.PerProof.Seconds(), Complete: pt.Rejected == 0, Chosen: pt.Budget == p.Chosen,
			Latency: pt.Latency.Seconds(), P99: pt.P99.Seconds(), Late: pt.Missed > 0, Cells: pt.Cells,
		})
	}
	body := planBody{d, p.Config, p.Circuits, p.Settings}
	return write(w, "plan", asset("assets/plan.js"), page[planBody]{Summary: p.Summary, Title: "Simulated budgets", Body: body}, d)
}
