package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/internal/sim/plan"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

type fillJSON struct {
	Budget   int64                  `json:"budget_bytes"`
	Circuit  string                 `json:"circuit"`
	PerDay   float64                `json:"proofs_per_day"`
	Found    bool                   `json:"found"`
	Verdict  string                 `json:"verdict"`
	Circuits map[string]circuitJSON `json:"circuits"`
}

// planFill answers how many proofs a day a machine can take beside its workload.
func planFill(cmd *cobra.Command, args []string, flags *simFlags, target time.Duration) error {
	if target > 0 || flags.html != "" {
		return usageErrorf("--fill keeps to one budget, so it takes neither --target nor --html")
	}
	in, err := flags.load(cmd, args)
	if err != nil {
		return err
	}
	fill, err := plan.Capacity(in.Scenario, flags.Fill, in.span)
	if err != nil {
		return err
	}
	full, beyond := simulation{in: in, Result: fill.Result}, simulation{in: in, Result: fill.Beyond}
	out := fillJSON{Budget: in.Budget, Circuit: in.Circuits[fill.Circuit].ID, Found: fill.Jobs > 0, Circuits: in.circuitsJSON(fill.Result)}
	out.PerDay = math.Floor(float64(fill.Jobs)*24/in.span.Hours()*10) / 10

	answer := fmt.Sprintf("In %s this machine can take %g proofs a day of %s beside the workload, evenly spaced, with no deadline missed. With more:",
		size.Format(in.Budget), out.PerDay, text.Show(out.Circuit))
	if !out.Found {
		answer = fmt.Sprintf("In %s this machine can take no proofs of %s beside the workload.", size.Format(in.Budget), text.Show(out.Circuit))
	}
	why := append(beyond.refusals(), beyond.misses()...)
	if len(why) == 0 {
		why = []string{"a backlog builds up."}
	}
	out.Verdict = strings.Join(slices.Concat(in.doubts(), []string{answer}, why, full.overrun()), " ")

	if flags.asJSON {
		err = printJSON(cmd.OutOrStdout(), out)
	} else {
		var page sheet
		page.line("Simulated %s", in.describe())
		page.pairs(in.settingsTable(fill.Result).Rows)
		page.table(full.circuitTable())
		page.paragraph(out.Verdict)
		err = page.writeTo(cmd.OutOrStdout())
	}
	if err == nil && !out.Found {
		return errors.New("there is no room for even one more job")
	}
	return err
}
