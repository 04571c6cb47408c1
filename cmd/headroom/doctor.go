package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/text"
)

type diagnosis struct {
	LimitBytes            int64               `json:"limit_bytes"`
	RoomBytes             int64               `json:"room_bytes"`
	Source                string              `json:"source"`
	ZFSCacheBytes         int64               `json:"zfs_cache_bytes"`
	Cgroups               []cgroupDiagnosis   `json:"cgroups"`
	BudgetBytes           int64               `json:"budget_bytes"`
	ReserveBytes          int64               `json:"urgent_reserve_bytes"`
	MaxPartitionsInBudget int64               `json:"max_partitions_in_budget"`
	Circuits              []circuitDiagnosis  `json:"circuits"`
	Shared                *admit.SharedStatus `json:"shared,omitempty"`
	Warnings              []string            `json:"warnings"`

	memory host.Memory
	config *scenario.ConfigFile
	sizes  map[string]scenario.Sizes
}

type cgroupDiagnosis struct {
	Path      string `json:"path"`
	File      string `json:"file"`
	Limit     int64  `json:"limit_bytes"`
	Room      int64  `json:"room_bytes"`
	PageCache int64  `json:"page_cache_bytes"`
	Slab      int64  `json:"slab_bytes"`
}

type circuitDiagnosis struct {
	ID              string        `json:"circuit_id"`
	SRS             fileDiagnosis `json:"srs"`
	PCE             fileDiagnosis `json:"pce"`
	WorkingSetBytes int64         `json:"working_set_bytes"` // 0 if it is "auto", and has not been measured
	Measured        bool          `json:"measured"`          // that follows from the state file
	WithPCE         int64         `json:"partitions_with_pce"`
	WithoutPCE      int64         `json:"partitions_without_pce"`
	UsesPCE         bool          `json:"uses_pce"`
}

func newDoctorCommand() *cobra.Command {
	var configPath, root, shared string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show what this machine allows, the budget that follows, and what fits in it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, err := diagnose(configPath, root)
			if err != nil {
				return err
			}
			d.lookAtShared(shared)
			for _, warning := range d.Warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", text.Show(warning))
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), d)
			}
			return d.print(cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&configPath, "config", "", "the daemon's cuzk.toml; without it, the defaults")
	cmd.Flags().StringVar(&root, "root", "", "read proc and sys under this `folder`, in place of /")
	cmd.Flags().StringVar(&shared, "shared", "", "show the members of the shared budget in `DIR` (default the config's, or else your own)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func diagnose(configPath, root string) (*diagnosis, error) {
	d := &diagnosis{config: scenario.DefaultConfig(), Circuits: []circuitDiagnosis{}, Cgroups: []cgroupDiagnosis{}, Warnings: []string{}}
	var err error
	if configPath != "" {
		if d.config, err = scenario.LoadConfig(configPath); err != nil {
			return nil, err
		}
	}
	if d.memory, err = host.ReadRoot(root); err != nil {
		return nil, err
	}
	d.LimitBytes, d.RoomBytes, d.Source = d.memory.Limit, d.memory.Room, d.memory.Source
	d.ZFSCacheBytes = d.memory.ZFSCache
	for _, g := range d.memory.Cgroups {
		d.Cgroups = append(d.Cgroups, cgroupDiagnosis(g))
	}
	if d.BudgetBytes, err = d.config.TotalFor(d.LimitBytes); err != nil {
		return nil, err
	}
	d.Warnings = append(append(d.Warnings, d.config.Warnings...), d.memory.Notes...)
	switch {
	case d.BudgetBytes > d.LimitBytes:
		d.warn("the budget of %s is above the limit of %s", size.Format(d.BudgetBytes), size.Format(d.LimitBytes))
	case d.BudgetBytes > d.RoomBytes && !d.config.Adaptive:
		d.warn("only %s of the budget is free now, and with adaptive = false a daemon would not wait for the rest", size.Format(d.RoomBytes))
	}

	c, err := d.open()
	if err != nil {
		return nil, err
	}
	status := c.Status()
	d.ReserveBytes, d.MaxPartitionsInBudget = status.Memory.ReserveBytes, status.Memory.MaxPartitionsInBudget
	for _, cs := range status.Circuits {
		d.addCircuit(cs, isBuiltin(d.config.Config, cs.Circuit))
	}
	return d, c.Close()
}

// open returns a controller that works out what fits as the daemon's would, from the sizes that simulate
// takes. It loads nothing, and must not touch the daemon's state.
func (d *diagnosis) open() (*admit.Controller, error) {
	cfg := d.config.Config
	cfg.TotalBudget, cfg.Adaptive, cfg.GoMemoryLimit, cfg.StateFile = d.BudgetBytes, false, false, ""
	cfg.SharedBudget = ""
	cfg.Circuits, d.sizes = maps.Clone(cfg.Circuits), map[string]scenario.Sizes{}
	options := []admit.Option{admit.WithLogger(slog.New(slog.DiscardHandler)), admit.WithSRSLoader(anyFormat), admit.WithPCELoader(anyFormat)}
	for id, spec := range cfg.Circuits {
		known := d.config.Sizes(id)
		spec.SRSMemory, spec.WorkingSet = known.SRS, max(known.Charge, 1)
		spec.EarlyRelease = min(spec.EarlyRelease, spec.WorkingSet)
		if cfg.Circuits[id], d.sizes[id] = spec, known; !known.HasSRS && known.PCE > 0 {
			// Its files are yet to come, so say what it will do once they have.
			options = append(options, admit.WithExtractor(func(context.Context, string, io.Writer) error { return errors.ErrUnsupported }, id))
		}
	}
	return admit.Open(cfg, options...)
}

// isBuiltin is false for a circuit that only has a built-in one's name, as with builtin_circuits = false.
func isBuiltin(cfg admit.Config, id string) bool {
	builtins := admit.DefaultConfig().Circuits
	for name := range builtins {
		if _, ok := cfg.Circuits[name]; !ok {
			return false
		}
	}
	_, ok := builtins[id]
	return ok
}

func (d *diagnosis) addCircuit(cs admit.CircuitStatus, builtin bool) {
	c := circuitDiagnosis{
		ID: cs.Circuit, SRS: diagnoseFile(cs.SRS, binfile.Groth16, builtin), PCE: diagnoseFile(cs.PCE, binfile.PCE, builtin),
		WorkingSetBytes: cs.WorkingSetBytes, WithPCE: cs.PartitionsWithPCE, WithoutPCE: cs.PartitionsWithoutPCE, UsesPCE: cs.UsesPCE,
	}
	spec, known := d.config.Circuits[c.ID], d.sizes[c.ID]
	if c.Measured = known.Use.Measured > 0; !c.Measured && spec.WorkingSet == admit.Auto {
		// Until it has been measured, it runs one partition at a time.
		c.WorkingSetBytes, c.WithPCE, c.WithoutPCE, c.UsesPCE = 0, 0, min(c.WithoutPCE, 1), false
	}
	room := d.BudgetBytes
	if spec.Priority != budget.Critical {
		room -= d.ReserveBytes
	}
	if known.SRSPeak > room {
		c.WithPCE, c.WithoutPCE, c.UsesPCE = 0, 0, false
	}
	if most := d.config.GPUMemory; most > 0 && spec.GPUMemory > most {
		c.WithPCE, c.WithoutPCE, c.UsesPCE = 0, 0, false
		d.warn("circuit %q needs %s of a GPU that has %s: its jobs will be refused", c.ID, size.Format(spec.GPUMemory), size.Format(most))
	} else if c.SRS.State == stateDamaged {
		c.WithPCE, c.WithoutPCE, c.UsesPCE = 0, 0, false
		d.warn("circuit %q cannot run, because its SRS is damaged: %s", c.ID, c.SRS.Detail)
	} else if known.HasSRS && c.WithoutPCE == 0 {
		d.warn("circuit %q has its SRS, but not one partition fits: its jobs will be refused", c.ID)
	}
	if c.PCE.State == stateDamaged {
		c.WithPCE, c.UsesPCE = 0, false
		d.warn("circuit %q runs without its PCE, which is damaged: %s", c.ID, c.PCE.Detail)
	}
	for _, f := range []fileDiagnosis{c.SRS, c.PCE} {
		if f.State == stateUnreadable { // perhaps only by this user
			d.warn("cannot check a file of circuit %q: %s", c.ID, f.Detail)
		}
	}
	d.Circuits = append(d.Circuits, c)
}

func (d *diagnosis) warn(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}

func (d *diagnosis) print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	m := d.memory
	if m.RAM == 0 {
		fmt.Fprintln(w, "RAM\tunknown\tsee the warning")
	} else {
		fmt.Fprintf(w, "RAM\t%s\t%s available%s%s\n", size.Format(m.RAM), size.Format(m.Available),
			ifAny(", counting %s of ZFS cache", m.ZFSCache), ifAny(", %s set aside as huge pages", m.HugePages))
	}
	for _, g := range m.Cgroups {
		fmt.Fprintf(w, "cgroup\t%s\t%s of %s, %s of it free, counting %s of page cache%s\n", size.Format(g.Limit), g.File, text.Show(g.Path),
			size.Format(g.Room), size.Format(g.PageCache), ifAny(" and %s of reclaimable slab", g.Slab))
	}
	fmt.Fprintf(w, "limit\t%s\tthe smallest of these (%s)\n", size.Format(d.LimitBytes), d.Source)
	fmt.Fprintf(w, "room\t%s\tfree now; with adaptive on, work waits for any more\n", size.Format(d.RoomBytes))
	why := "total_budget"
	if d.config.TotalBudget == admit.Auto {
		why = "auto: the limit less a margin of " + size.Format(d.LimitBytes-d.BudgetBytes)
	}
	fmt.Fprintf(w, "budget\t%s\t%s\n", size.Format(d.BudgetBytes), why)
	fmt.Fprintf(w, "reserve\t%s\tof the budget, for critical work\n", size.Format(d.ReserveBytes))
	printMembers(w, d.Shared)
	if isBuiltin(d.config.Config, "porep-32g") {
		fmt.Fprintf(w, "\nmax_partitions_in_budget = %d: the budget over one PoRep working set, with no SRS or PCE\n", d.MaxPartitionsInBudget)
	}
	if len(d.Circuits) == 0 {
		fmt.Fprintln(w, "\nThe config has no circuits.")
		return w.Flush()
	}

	fmt.Fprintln(w, "\ncircuit\tSRS\tPCE\tworking set\tfit with PCE\twithout\tuses PCE")
	for _, c := range d.Circuits {
		workingSet := size.Format(c.WorkingSetBytes)
		if c.Measured {
			workingSet += " measured"
		} else if c.WorkingSetBytes == 0 {
			workingSet = "auto"
		}
		with, uses := fmt.Sprint(c.WithPCE), "no"
		if c.PCE.Path == "" {
			with = "-"
		}
		if c.UsesPCE {
			uses = "yes"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%d\t%s\n", text.Show(c.ID), c.SRS, c.PCE, workingSet, with, c.WithoutPCE, uses)
	}
	fmt.Fprintf(w, "\nFiles were looked for in %s. The sizes of missing ones are estimates; --json gives their names.\n",
		text.Show(filepath.Clean(d.config.ParamCache)))
	for _, c := range d.Circuits {
		for _, f := range []fileDiagnosis{c.SRS, c.PCE} {
			if f.State == stateUnchecked {
				fmt.Fprintf(w, "%s.\n", f.Detail)
			}
		}
	}
	return w.Flush()
}

// ifAny puts a size into format, unless it is zero.
func ifAny(format string, bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return fmt.Sprintf(format, size.Format(bytes))
}
