package main

import (
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

type diagnosis struct {
	LimitBytes            int64              `json:"limit_bytes"`
	RoomBytes             int64              `json:"room_bytes"`
	Source                string             `json:"source"`
	BudgetBytes           int64              `json:"budget_bytes"`
	ReserveBytes          int64              `json:"urgent_reserve_bytes"`
	MaxPartitionsInBudget int64              `json:"max_partitions_in_budget"`
	Circuits              []circuitDiagnosis `json:"circuits"`
	Warnings              []string           `json:"warnings"`

	memory host.Memory
	config admit.Config
}

type circuitDiagnosis struct {
	ID              string        `json:"circuit_id"`
	SRS             fileDiagnosis `json:"srs"`
	PCE             fileDiagnosis `json:"pce"`
	WorkingSetBytes int64         `json:"working_set_bytes"`
	WithPCE         int64         `json:"partitions_with_pce"`
	WithoutPCE      int64         `json:"partitions_without_pce"`
	UsesPCE         bool          `json:"uses_pce"`
}

type fileDiagnosis struct {
	Path    string `json:"path"`
	Present bool   `json:"present"`
	Bytes   int64  `json:"bytes"`
}

func newDoctorCommand() *cobra.Command {
	var configPath, root string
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
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func diagnose(configPath, root string) (*diagnosis, error) {
	d := &diagnosis{config: admit.DefaultConfig(), Warnings: []string{}}
	var err error
	if configPath != "" {
		if d.config, err = admit.LoadConfig(configPath); err != nil {
			return nil, err
		}
	}
	if d.memory, err = host.ReadRoot(root); err != nil {
		return nil, err
	}
	d.LimitBytes, d.RoomBytes, d.Source = d.memory.Limit, d.memory.Room, d.memory.Source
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

	// A controller works out the rest as the daemon's would. It loads nothing, and must not touch the daemon's state.
	cfg := d.config
	cfg.TotalBudget, cfg.Adaptive, cfg.GoMemoryLimit, cfg.StateFile = d.BudgetBytes, false, false, ""
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	status := c.Status()
	d.ReserveBytes, d.MaxPartitionsInBudget = status.Memory.ReserveBytes, status.Memory.MaxPartitionsInBudget
	for _, cs := range status.Circuits {
		d.Circuits = append(d.Circuits, circuitDiagnosis{
			ID:  cs.Circuit,
			SRS: fileDiagnosis{cs.SRS.Path, cs.SRS.Loadable, cs.SRS.Bytes}, PCE: fileDiagnosis{cs.PCE.Path, cs.PCE.Loadable, cs.PCE.Bytes},
			WorkingSetBytes: cs.WorkingSetBytes, WithPCE: cs.PartitionsWithPCE, WithoutPCE: cs.PartitionsWithoutPCE, UsesPCE: cs.UsesPCE,
		})
		if cs.SRS.Loadable && cs.PartitionsWithoutPCE == 0 {
			d.warn("circuit %q has its SRS, but not one partition fits: its jobs will be refused", cs.Circuit)
		}
	}
	return d, c.Close()
}

func (d *diagnosis) warn(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}

func (d *diagnosis) print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	m := d.memory
	fmt.Fprintf(w, "RAM\t%s\t%s available", size.Format(m.RAM), size.Format(m.Available))
	if m.HugePages > 0 {
		fmt.Fprintf(w, ", %s set aside as huge pages", size.Format(m.HugePages))
	}
	fmt.Fprintln(w)
	for _, g := range m.Cgroups {
		fmt.Fprintf(w, "cgroup\t%s\t%s of %s, %s of it free\n", size.Format(g.Limit), g.File, text.Show(g.Path), size.Format(g.Room))
	}
	fmt.Fprintf(w, "limit\t%s\tthe smallest of these (%s)\n", size.Format(d.LimitBytes), d.Source)
	fmt.Fprintf(w, "room\t%s\tfree now; with adaptive on, work waits for any more\n", size.Format(d.RoomBytes))
	why := "total_budget"
	if d.config.TotalBudget == admit.Auto {
		why = "auto: the limit less a margin of " + size.Format(d.LimitBytes-d.BudgetBytes)
	}
	fmt.Fprintf(w, "budget\t%s\t%s\n", size.Format(d.BudgetBytes), why)
	fmt.Fprintf(w, "reserve\t%s\tof the budget, for critical work\n", size.Format(d.ReserveBytes))
	fmt.Fprintf(w, "\nmax_partitions_in_budget = %d: the budget over one PoRep working set, with no SRS or PCE\n\n", d.MaxPartitionsInBudget)

	fmt.Fprintln(w, "circuit\tSRS\tPCE\tworking set\tfit with PCE\twithout\tuses PCE")
	for _, c := range d.Circuits {
		with, uses := fmt.Sprint(c.WithPCE), "no"
		if c.PCE.Path == "" {
			with = "-"
		}
		if c.UsesPCE {
			uses = "yes"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%d\t%s\n", text.Show(c.ID), c.SRS, c.PCE, size.Format(c.WorkingSetBytes), with, c.WithoutPCE, uses)
	}
	fmt.Fprintf(w, "\nFiles were looked for in %s. The sizes of missing ones are estimates; --json gives their names.\n",
		text.Show(filepath.Clean(d.config.ParamCache)))
	return w.Flush()
}

func (f fileDiagnosis) String() string {
	switch {
	case f.Path == "":
		return "none"
	case f.Present:
		return size.Format(f.Bytes) + " present"
	}
	return size.Format(f.Bytes) + " missing"
}
