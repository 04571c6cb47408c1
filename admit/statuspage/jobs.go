package statuspage

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
)

// A job is a row of the tables of jobs. A waiting reservation is shown as one with no circuit.
type job struct {
	admit.JobStatus
	needs int64 // known only for the first waiter of each priority
}

var jobColumns = []column[job]{
	{"Job", func(j job) string { return name(j.ID) }},
	{"Tenant", func(j job) string { return when(j.Tenant != "", name(j.Tenant)) }},
	{"Circuit", func(j job) string { return cmp.Or(when(j.Circuit != "", name(j.Circuit)), "(a reservation)") }},
	{"Priority", func(j job) string { return j.Priority.String() }},
	{"Partitions", partitions},
	{"Holds", func(j job) string { return when(j.HeldBytes > 0, size.Format(j.HeldBytes)) }},
	{"Needs", func(j job) string { return when(j.needs > 0, size.Format(j.needs)) }},
	{"Waited", func(j job) string { return duration(j.WaitedSecs) }},
	{"Deadline", deadline},
	{"Why", why},
}

func partitions(j job) string {
	done := count(j.PartitionsDone) + " of " + count(j.Partitions) + " done"
	return when(j.Partitions > 0, done) + when(j.PartitionsRunning > 0, ", "+count(j.PartitionsRunning)+" running")
}

func deadline(j job) string {
	switch left := j.DeadlineSecs; {
	case left == nil:
		return ""
	case *left < 0:
		return duration(-*left) + " late"
	default:
		return duration(*left) + " left"
	}
}

func why(j job) string {
	text := sentence(cmp.Or(j.Why, j.Reason))
	return when(text != "" && j.PartitionsRunning > 0, "its next partition waits: ") + text
}

func jobsIn(state string, r reading) (list []job) {
	for _, j := range r.Jobs {
		if j.State == state {
			list = append(list, job{JobStatus: j})
		}
	}
	return list
}

// partlyRunning counts the jobs that run some partitions while further ones wait. They are listed as running.
func partlyRunning(r reading) (n int) {
	for _, j := range r.Jobs {
		if j.State == "running" && j.Reason != "" {
			n++
		}
	}
	return n
}

func running(r reading) table {
	list := jobsIn("running", r)
	t := tabulate(list, "Nothing runs.", jobColumns)
	if len(list) > maxRows {
		unlisted := r.Memory.WorkingSetBytes
		for _, j := range list[:maxRows] {
			unlisted -= j.HeldBytes
		}
		t.Note = "Later jobs, which are not listed, hold " + size.Format(max(unlisted, 0)) + "."
	}
	return t
}

// waiting lists the jobs that have no partition, and the reservations that are first of their priority.
func waiting(r reading) table {
	list := jobsIn("waiting", r)
	for _, h := range r.Heads {
		i := slices.IndexFunc(list, func(j job) bool { return j.Priority <= h.Priority })
		if i < 0 {
			i = len(list)
		}
		if h.Circuit == "" {
			reservation := admit.JobStatus{ID: h.Label, Priority: h.Priority, Reason: h.Reason, Why: h.Why, WaitedSecs: h.WaitedSecs}
			list = slices.Insert(list, i, job{reservation, h.Bytes})
		} else if i < len(list) && list[i].ID == h.Label && list[i].Circuit == h.Circuit {
			list[i].needs = h.Bytes
		}
	}
	t := tabulate(list, "Nothing waits.", jobColumns)
	unlisted := r.Queue.Jobs + r.Queue.Requests - len(t.Rows) - partlyRunning(r)
	if unlisted > 0 {
		t.Note = "The first are shown, with " + count(unlisted) + " more behind. The search finds any job by its ID."
	} else if len(list) == 0 && r.Queue.Jobs > 0 {
		t.Note = "Only the further partitions of running jobs wait."
	}
	return t
}

// lookUp returns the unfinished jobs whose ID is the text that was searched for. That may have
// spaces around it, or be in quotes, as the page shows an ID that cannot be typed.
func lookUp(search string, find func(id string) []admit.JobStatus) []admit.JobStatus {
	trimmed := strings.TrimSpace(search)
	unquoted, _ := strconv.Unquote(trimmed) // If it is not quoted this is empty, which finds nothing.
	for _, id := range []string{search, trimmed, unquoted} {
		if id == "" {
			continue
		}
		if jobs := find(id); len(jobs) > 0 {
			return jobs
		}
	}
	return nil
}

func found(search string, jobs []admit.JobStatus) table {
	if search == "" {
		return tabulate(nil, "A job's whole ID finds it, wherever it is in the queue. Part of a circuit's ID narrows the circuits and keys below.", jobColumns)
	}
	list := make([]job, len(jobs))
	for i, j := range jobs {
		list[i].JobStatus = j
	}
	state := column[job]{"State", func(j job) string { return j.State }}
	return tabulate(list, "No unfinished job has this ID. Any circuits whose IDs contain it are below.", slices.Insert(slices.Clone(jobColumns), 1, state))
}
