package admit

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

// Status is a controller at one moment. As JSON, its memory, allocations and uptime_secs are cuzk's.
type Status struct {
	UptimeSecs  float64         `json:"uptime_secs"`
	Adaptive    bool            `json:"adaptive"` // whether use is measured
	Memory      MemoryStatus    `json:"memory"`
	Allocations Allocations     `json:"allocations"`
	Queue       QueueStatus     `json:"queue"`
	Holders     []Holder        `json:"holders"`  // largest first, 100 at most
	Circuits    []CircuitStatus `json:"circuits"` // by ID
	GPUs        []GPUStatus     `json:"gpus"`

	// Heads has the first waiter of each priority, most urgent first. Queue.Head is the first of these.
	Heads []Head `json:"heads"`
	// Jobs has the 100 oldest jobs that run, and then the first 100 that wait. [Controller.FindJobs] finds any other.
	Jobs []JobStatus `json:"jobs"`

	Shared *SharedStatus `json:"shared,omitempty"` // nil without a shared budget

	TryLockMisses       int64 `json:"try_lock_misses"`
	TraceRecordsDropped int64 `json:"trace_records_dropped"`
	LogLinesDropped     int64 `json:"log_lines_dropped"`
}

// MemoryStatus is the budget's bytes. These are charges, not resident memory.
type MemoryStatus struct {
	TotalBytes     int64 `json:"total_bytes"`
	UsedBytes      int64 `json:"used_bytes"`
	AvailableBytes int64 `json:"available_bytes"` // total less used
	PeakBytes      int64 `json:"peak_bytes"`
	UsableBytes    int64 `json:"usable_bytes"` // the total, or less while the host has no room for it
	ReserveBytes   int64 `json:"urgent_reserve_bytes"`

	// These five add up to UsedBytes.
	SRSBytes        int64 `json:"srs_bytes"`
	PCEBytes        int64 `json:"pce_bytes"` // with the memory of extractions
	WorkingSetBytes int64 `json:"working_set_bytes"`
	PooledBytes     int64 `json:"pooled_bytes"`
	OtherBytes      int64 `json:"other_bytes"` // taken through Controller.Budget

	UnexplainedBytes int64 `json:"unexplained_bytes"` // resident, but charged to no one
	// MaxPartitionsInBudget is cuzk's figure, the total over one PoRep working set, or 0 without that circuit.
	// CircuitStatus has how many really fit.
	MaxPartitionsInBudget int64 `json:"max_partitions_in_budget"`
}

// Allocations lists what is loaded or loading.
type Allocations struct {
	SRS []Allocation `json:"srs"`
	PCE []Allocation `json:"pce"`
}

// An Allocation is one SRS or PCE in memory.
type Allocation struct {
	Circuit         string  `json:"circuit_id"`
	Bytes           int64   `json:"bytes"`
	LastUsedSecsAgo float64 `json:"last_used_secs_ago"`
	Evictable       bool    `json:"evictable"` // not kept loaded, and not in use, however briefly
	Loading         bool    `json:"loading"`
	Kept            bool    `json:"kept,omitempty"` // by its circuit's KeepLoaded
}

// QueueStatus is who waits and who runs.
type QueueStatus struct {
	Jobs         int   `json:"jobs"`     // with partitions still to admit
	Requests     int   `json:"requests"` // waiting through Controller.Budget
	Running      int   `json:"running_partitions"`
	Synthesizing int   `json:"synthesizing_partitions"`
	AwaitingGPU  int   `json:"partitions_awaiting_gpu"`
	Head         *Head `json:"head"` // nil if no one waits
	// Next is the job whose turn it is. That is a later one than Head while Head is passed, or waits for a file.
	// It is nil if the turn is a reservation's, or if no waiting job has its files.
	Next *JobStatus `json:"next,omitempty"`
}

// GPUStatus is one device's turns.
type GPUStatus struct {
	Device     int     `json:"device"`
	Turns      int     `json:"turns"` // under way
	TurnsEnded int64   `json:"turns_ended"`
	BusySecs   float64 `json:"busy_secs"` // with at least one turn
}

// A Head is the first waiter of one priority.
type Head struct {
	Label      string          `json:"label"`      // a job's ID or a request's label
	Circuit    string          `json:"circuit_id"` // empty unless it is a job
	Priority   budget.Priority `json:"priority"`
	Bytes      int64           `json:"bytes"` // what admitting it would charge
	WaitedSecs float64         `json:"waited_secs"`
	// Reason is "memory", "slot", "load", "fetch", "eviction", "spared", "host", "shared",
	// "collection", "unmeasured", "trial", "gpu", "passed", "switch" or "behind".
	Reason string `json:"reason"`
	Why    string `json:"why"` // the same for people
}

// A Holder is a job's partitions, an SRS, a PCE, a circuit's pooled buffers, or the reservations of one label.
type Holder struct {
	Label   string `json:"label"`
	Circuit string `json:"circuit_id,omitempty"` // set for a job
	Bytes   int64  `json:"bytes"`
}

// CircuitStatus is how a circuit fits, and what it has done.
type CircuitStatus struct {
	Circuit string     `json:"circuit_id"`
	SRS     FileStatus `json:"srs"`
	PCE     FileStatus `json:"pce"`

	Auto            bool  `json:"auto,omitempty"`    // its working set is "auto"
	WorkingSetBytes int64 `json:"working_set_bytes"` // the estimate; if it is "auto", 0 until it has been measured
	MeasuredBytes   int64 `json:"measured_bytes"`    // what a partition was seen to use; 0 unless above the estimate
	ChargedBytes    int64 `json:"charged_bytes"`     // the room that the next partition takes, with any pad

	// How many partitions fit if the circuit has the budget to itself.
	PartitionsWithPCE    int64 `json:"partitions_with_pce"`
	PartitionsWithoutPCE int64 `json:"partitions_without_pce"`
	UsesPCE              bool  `json:"uses_pce"`

	Jobs        JobCounts `json:"jobs"`
	Waits       Histogram `json:"waits"`     // from a job's arrival to the start of its first partition
	GPUWaits    Histogram `json:"gpu_waits"` // for a turn
	Extractions int64     `json:"extractions"`
	Preemptions Histogram `json:"preemptions"` // how long each partition that was stopped had run
}

// FileStatus is a circuit's SRS or PCE.
type FileStatus struct {
	Path         string    `json:"path"`
	Loadable     bool      `json:"loadable"` // the file was there when last looked for, and has not failed
	Bytes        int64     `json:"bytes"`    // in memory; an estimate if there is no file
	Loads        Histogram `json:"loads"`
	LoadFailures int64     `json:"load_failures"`
	Evictions    int64     `json:"evictions"`
	Error        string    `json:"error,omitempty"` // why it is not loadable, such as that it is missing or damaged
}

// JobCounts counts jobs by how they ended.
type JobCounts struct {
	Done      int64 `json:"done"`
	Failed    int64 `json:"failed"`
	Cancelled int64 `json:"cancelled"`
	TooLarge  int64 `json:"too_large"`
	QueueFull int64 `json:"queue_full"`
	TooLate   int64 `json:"too_late"`
}

const maxHolders = 100

// Status describes the controller. It never waits for a load. Each circuit is read at a moment of its own.
func (c *Controller) Status() Status {
	r := c.engine.Report(maxHolders)
	status := Status{
		UptimeSecs: c.engine.Now().Seconds(),
		Adaptive:   c.cfg.Adaptive,
		Memory: MemoryStatus{
			TotalBytes: r.Total, UsedBytes: r.Used, AvailableBytes: max(r.Total-r.Used, 0), PeakBytes: r.Peak,
			UsableBytes: r.Limit, ReserveBytes: r.Reserve,
			SRSBytes: r.FileBytes[engine.SRS], PCEBytes: r.FileBytes[engine.PCE], WorkingSetBytes: r.PartitionBytes, PooledBytes: r.Cheap,
			OtherBytes:       r.Used - r.FileBytes[engine.SRS] - r.FileBytes[engine.PCE] - r.PartitionBytes - r.Cheap,
			UnexplainedBytes: c.monitor.unexplainedBytes(), MaxPartitionsInBudget: c.maxPartitions(r.Total),
		},
		Allocations: Allocations{SRS: []Allocation{}, PCE: []Allocation{}},
		Queue:       QueueStatus{Jobs: r.Jobs, Requests: r.Waiting - r.Jobs, Running: r.Partitions, Synthesizing: r.Synthesizing, AwaitingGPU: r.AwaitingGPU},
		Holders:     []Holder{}, Circuits: []CircuitStatus{},
		TryLockMisses: r.Misses, TraceRecordsDropped: c.trace.Load().Dropped(), LogLinesDropped: c.logs.Dropped(),
	}
	status.Shared = c.sharing.status()
	status.Jobs = describeJobs(c.engine.FirstJobs(maxJobs))
	status.Heads = make([]Head, len(r.Heads))
	for i, h := range r.Heads {
		status.Heads[i] = *describe(h)
	}
	if len(r.Heads) > 0 {
		status.Queue.Head = describe(r.Heads[0])
	}
	if r.Next != nil {
		status.Queue.Next = &describeJobs([]engine.Progress{*r.Next})[0]
	}
	for _, h := range r.Holders.Largest {
		status.Holders = append(status.Holders, Holder{Label: h.Label, Circuit: h.Group, Bytes: h.Bytes})
	}
	for position, d := range r.Devices {
		status.GPUs = append(status.GPUs, GPUStatus{c.cfg.device(position), d.Turns, d.Ended, d.Busy.Seconds()})
	}
	lists := [...]*[]Allocation{engine.SRS: &status.Allocations.SRS, engine.PCE: &status.Allocations.PCE}
	circuits := c.circuits.sorted()
	status.Circuits = slices.Grow(status.Circuits, len(circuits))
	for _, cc := range circuits {
		fit, copies := c.engine.Describe(cc.Circuit)
		status.Circuits = append(status.Circuits, cc.status(fit))
		for _, v := range copies {
			*lists[v.Kind] = append(*lists[v.Kind], Allocation{
				Circuit: cc.ID, Bytes: v.Bytes, LastUsedSecsAgo: v.Idle.Seconds(), Evictable: !v.InUse && !v.Kept, Loading: v.Loading, Kept: v.Kept,
			})
		}
	}
	return status
}

var explanations = map[ledger.Reason]string{
	ledger.Memory:     "the holders must release memory",
	ledger.Eviction:   "idle memory is being evicted for it",
	ledger.Ceiling:    "it fits the budget, but the host has no room or memory is in use that is charged to no one",
	ledger.Reclaiming: "released Go memory is being returned to the system",
	engine.Shared:     "other members of the shared budget hold the memory, or are ahead in its line",
	engine.Slot:       "every synthesis slot is taken",
	engine.Spared:     "running partitions will free enough, so what was used recently is not evicted",
	engine.Trial:      "a partition or a load of unknown size is being measured, or is to be, and is given most of the room for that; or its circuit backs off, since those have failed",
	engine.Padded:     "a circuit that has not been measured yet is given room for twice its working set",
	engine.GPU:        "max_gpu_queue_depth partitions already wait for a GPU",
	engine.Passed:     "its circuit does not fit well beside one that is loaded, whose jobs go first, for at most max_bypass",
	engine.Switch:     "another circuit is loading for its stretch, and the two do not run well side by side",
	engine.Behind:     "earlier or more urgent work goes first",
}

func describe(h engine.Head) *Head {
	head := &Head{
		Label: h.Label, Priority: budget.Priority(h.Priority), Bytes: h.Bytes,
		WaitedSecs: h.Waited.Seconds(), Reason: string(h.Reason), Why: explain(h.Reason, h.Circuit, h.Awaited),
	}
	if h.Circuit != nil {
		head.Circuit = h.Circuit.ID
	}
	return head
}

// explain puts a reason into words. Only a job, which has a circuit, waits for a load or a fetch.
func explain(reason ledger.Reason, c *engine.Circuit, awaited engine.Kind) string {
	if reason == engine.Load || reason == engine.Fetch {
		return fmt.Sprintf("it waits for the %s of its %s, %s", reason, awaited, c.Driver().(*served).files[awaited].path)
	}
	return explanations[reason]
}

func (cc *served) status(fit engine.Fit) CircuitStatus {
	n := &cc.counts
	s := CircuitStatus{
		Circuit: cc.ID, SRS: cc.files[engine.SRS].status(fit.HasSRS, fit.SRSBytes), PCE: cc.files[engine.PCE].status(fit.PCE == engine.File, fit.PCEBytes),
		Auto: cc.spec.WorkingSet == Auto, WorkingSetBytes: fit.WorkingSet, ChargedBytes: fit.WorkingSet + fit.Extra,
		PartitionsWithPCE: fit.With, PartitionsWithoutPCE: fit.Without, UsesPCE: fit.UsesPCE,
		Jobs:  JobCounts{n.done.Load(), n.failed.Load(), n.cancelled.Load(), n.tooLarge.Load(), n.queueFull.Load(), n.tooLate.Load()},
		Waits: n.waits.read(), GPUWaits: n.gpuWaits.read(), Extractions: n.extractions.Load(), Preemptions: n.preemptions.read(),
	}
	if fit.Measured > 0 {
		s.MeasuredBytes = fit.WorkingSet + fit.Measured
	}
	if use := cc.use.Load(); use != nil && use.Auto && use.Readings[0] == 0 && use.WorkingSet > 0 {
		// The state file of an earlier release has a first measurement, and what was seen beyond it.
		s.WorkingSetBytes = use.WorkingSet
		s.MeasuredBytes = max(use.Measured, use.Children)
	}
	return s
}

func (f *file) status(loadable bool, bytes int64) FileStatus {
	f.mu.Lock()
	problem := f.problem
	f.mu.Unlock()
	return FileStatus{
		Path: f.path, Loadable: loadable, Bytes: bytes, Error: errorText(problem),
		Loads: f.counts.loads.read(), LoadFailures: f.counts.failures.Load(), Evictions: f.counts.evictions.Load(),
	}
}

// StatusHandler serves [Controller.Status] as JSON. It shows job IDs and paths to whoever can reach it.
func (c *Controller) StatusHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "use GET", http.StatusMethodNotAllowed)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(c.Status()) // it fails only if the client has gone
	})
}
