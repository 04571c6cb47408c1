package main

import (
	"fmt"
	"time"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/text"
)

type jobJSON struct {
	Number   int     `json:"number"` // in order of arrival, from 1
	ID       string  `json:"id,omitempty"`
	Circuit  string  `json:"circuit"`
	Tenant   string  `json:"tenant,omitempty"`
	Arrived  float64 `json:"arrived_s"`
	Wait     float64 `json:"wait_s"`
	Latency  float64 `json:"latency_s"` // until it was rejected, if it was
	Deadline float64 `json:"deadline_s,omitempty"`
	Refusal  string  `json:"refusal,omitempty"`
}

func (s simulation) jobsJSON(jobs []sim.JobResult) []jobJSON {
	out := make([]jobJSON, len(jobs))
	for i, r := range jobs {
		j := &s.in.Jobs[r.Index]
		out[i] = jobJSON{
			Number: r.Index + 1, ID: j.ID, Circuit: s.in.Circuits[j.Circuit].ID, Tenant: j.Tenant,
			Arrived: seconds(r.Arrived), Wait: seconds(r.Wait), Latency: seconds(r.Latency), Deadline: seconds(r.Allowed),
		}
		if r.Refusal != nil {
			out[i].Refusal = r.Refusal.Error()
		}
	}
	return out
}

// jobTables lists the late jobs and those that waited longest, with at most so many rows each. It leaves out an empty list.
func (s simulation) jobTables(rows int) (tables []report.Table) {
	first := func(jobs []sim.JobResult) []sim.JobResult { return jobs[:min(len(jobs), rows)] }
	if late := first(s.notable.Late); len(late) > 0 {
		t := s.jobTable("Jobs that missed a deadline", late)
		if len(late) < s.Missed {
			t.Note = fmt.Sprintf("These are %d of %d, the latest first.", len(late), s.Missed)
		}
		tables = append(tables, t)
	}
	if waiting := first(s.notable.Waiting); len(waiting) > 0 {
		tables = append(tables, s.jobTable("Longest waits", waiting))
	}
	return tables
}

func (s simulation) jobTable(title string, jobs []sim.JobResult) report.Table {
	t := timeTable{Table: report.Table{Title: title, Head: []string{"Job", "Circuit", "Arrived", "Wait", "Latency", "Deadline", "Outcome"}}}
	for _, r := range jobs {
		j := &s.in.Jobs[r.Index]
		t.Jobs = append(t.Jobs, r.Index)
		t.row(report.JobLabel(j.ID, r.Index), text.Show(s.in.Circuits[j.Circuit].ID), r.Arrived.Round(time.Millisecond).String())
		t.addTimes(r.Refusal == nil, r.Wait, r.Latency)
		t.addTimes(r.HasDeadline, r.Allowed)
		t.add(jobOutcome(j, r))
	}
	return t.table()
}

func jobOutcome(j *sim.Job, r sim.JobResult) string {
	switch {
	case r.Refusal != nil:
		return "rejected"
	case j.Abandoned:
		return "failed or cancelled"
	case r.HasDeadline && r.Latency > r.Allowed:
		return duration(r.Latency-r.Allowed) + " late"
	}
	return "done"
}
