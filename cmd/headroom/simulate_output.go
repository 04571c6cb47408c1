package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/width"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// describe says what the input was taken for.
func (in simInput) describe() string {
	var kind string
	if t := in.trace; t.Source != workload.JobLines {
		kind = strings.TrimSpace(string(t.Settings.Origin)+" "+string(t.Source)) + ", "
	}
	return fmt.Sprintf("%s (%s%s, %s)", text.Show(in.subject), kind, plural(len(in.Jobs), "job"), plural(in.Partitions(), "partition"))
}

// settingsTable says what was understood and where it came from. The budget is its first row.
func (in simInput) settingsTable(r *sim.Result) report.Table {
	budget := size.Format(in.Budget)
	if n := len(in.Resizes); n > 0 {
		budget += ", " + plural(n, "resize")
	}
	t := report.Table{Title: "Settings", Head: []string{"Setting", "Value", "From"}, Rows: [][]string{
		{"Budget", budget, string(in.From.Budget)},
		{"Slots", fmt.Sprint(in.Slots), string(in.From.Slots)},
		{"GPUs", fmt.Sprint(in.GPUs), string(in.From.GPUs)},
		{"PCE", string(in.Mode), string(in.From.Mode)},
		{"Adaptive", map[bool]string{true: "on", false: "off"}[in.Adaptive], string(in.From.Adaptive)},
		{"Contention", fmt.Sprint(in.Contention), string(in.From.Contention)},
	}}
	if r.Reserve > 0 {
		t.Rows = append(t.Rows, []string{"Urgent reserve", size.Format(r.Reserve), ""})
	}
	if n := len(in.Restarts); n > 0 {
		t.Rows = append(t.Rows, []string{"Restarts", fmt.Sprint(n), string(sim.Recorded)})
	}
	for i, c := range in.Circuits {
		if r.Circuits[i].Jobs == 0 {
			continue
		}
		times := duration(c.Typical.Synthesis) + " synthesis, " + duration(c.Typical.Proving) + " GPU"
		if c.Typical.Peak > 0 {
			times += ", grows to " + size.Format(c.Typical.Peak) + " on average"
		} else if c.Uses > c.WorkingSet {
			times += ", uses " + size.Format(c.Uses) + " for its " + size.Format(c.WorkingSet)
		}
		if c.Warm {
			times += ", warm"
		}
		t.Rows = append(t.Rows, []string{text.Show(c.ID), times, string(c.TimesFrom)})
	}
	return t
}

// A sheet is text for people, in blocks with a blank line between them.
type sheet struct{ strings.Builder }

func (s *sheet) line(format string, args ...any) { fmt.Fprintf(s, format+"\n", args...) }

// pairs adds rows of a label, a value and a note.
func (s *sheet) pairs(rows [][]string) {
	s.line("")
	w := tabwriter.NewWriter(s, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		if row[2] == "" {
			fmt.Fprintf(w, "%s\t%s\n", row[0], row[1])
		} else {
			fmt.Fprintf(w, "%s\t%s (%s)\n", row[0], row[1], row[2])
		}
	}
	_ = w.Flush() // a Builder does not fail
}

func (s *sheet) figures(figures []report.Figure) {
	var rows [][]string
	for _, f := range figures {
		rows = append(rows, []string{f.Label, f.Value, f.Note})
	}
	s.pairs(rows)
}

// table aligns the first column left and the others right, which tabwriter cannot.
func (s *sheet) table(t report.Table) {
	rows := append([][]string{t.Head}, t.Rows...)
	widths := make([]int, len(t.Head))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], columnsOf(cell))
		}
	}
	s.line("")
	for _, row := range rows {
		padding := func(i int) string { return strings.Repeat(" ", widths[i]-columnsOf(row[i])) }
		line := row[0] + padding(0)
		for i := 1; i < len(row); i++ {
			line += "  " + padding(i) + row[i]
		}
		s.line("%s", strings.TrimRight(line, " "))
	}
	if t.Note != "" {
		s.line("%s", t.Note)
	}
}

// columnsOf is how wide s is on a terminal.
func columnsOf(s string) (n int) {
	for _, r := range s {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Join_Control):
		case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}

func (s *sheet) paragraph(lines ...string) { s.line("\n%s", strings.Join(lines, "\n")) }

func (s *sheet) writeTo(w io.Writer) error {
	_, err := io.WriteString(w, s.String())
	return err
}

func writePage(path string, write func(io.Writer) error) error {
	f, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	w := bufio.NewWriter(f)
	err = write(w)
	if err == nil {
		err = w.Flush()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	return nil
}

// seconds and fraction round for JSON.
func seconds(d time.Duration) float64 { return float64(d.Round(time.Microsecond).Microseconds()) / 1e6 }
func fraction(f float64) float64      { return math.Round(f*1e4) / 1e4 }

func percent(f float64) string { return fmt.Sprintf("%.0f%%", 100*f) }

// howMany says how many of a whole there are.
func howMany(part, whole int) string {
	switch part {
	case 0:
		return "none"
	case whole:
		return "all"
	}
	return fmt.Sprintf("%d of %d", part, whole)
}

func duration(d time.Duration) string {
	switch {
	case d == 0:
		return "0 s"
	case d < time.Second:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	case d < 10*time.Second:
		return fmt.Sprintf("%.2f s", d.Seconds())
	case d < 1000*time.Second:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.1f min", d.Minutes())
	}
	return fmt.Sprintf("%.1f h", d.Hours())
}

// A timeTable is a table in which each column of times keeps one unit, so that its rows can be compared at a glance.
type timeTable struct {
	report.Table
	times map[int][]timeCell // by column
}

type timeCell struct {
	row int
	d   time.Duration
}

// add extends the last row.
func (t *timeTable) add(cells ...string) {
	last := len(t.Rows) - 1
	t.Rows[last] = append(t.Rows[last], cells...)
}

func (t *timeTable) row(cells ...string) { t.Rows = append(t.Rows, cells) }

// addTimes extends the last row with the times, or with dashes if they are not known.
func (t *timeTable) addTimes(known bool, times ...time.Duration) {
	if t.times == nil {
		t.times = map[int][]timeCell{}
	}
	for _, d := range times {
		if last := len(t.Rows) - 1; known {
			column := len(t.Rows[last])
			t.times[column] = append(t.times[column], timeCell{last, d})
		}
		t.add("-")
	}
}

// table writes each column in a unit that suits its shortest time.
func (t *timeTable) table() report.Table {
	for column, cells := range t.times {
		least, most := time.Duration(math.MaxInt64), time.Duration(0)
		for _, c := range cells {
			most = max(most, c.d)
			if c.d > 0 {
				least = min(least, c.d)
			}
		}
		format, unit := "%.1f s", time.Second
		switch {
		case most == 0:
		case most < time.Second:
			format, unit = "%.1f ms", time.Millisecond
		case least < time.Second:
			format = "%.2f s"
		case least >= 1000*time.Second:
			format, unit = "%.1f min", time.Minute
		}
		for _, c := range cells {
			t.Rows[c.row][column] = fmt.Sprintf(format, float64(c.d)/float64(unit))
		}
	}
	return t.Table
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// simProgress is a line on a terminal that appears once the work has proved long.
type simProgress struct {
	w     io.Writer // nil unless it is a terminal
	unit  string
	next  time.Time
	width int
}

func newSimProgress(w io.Writer, unit string) *simProgress {
	p := &simProgress{unit: unit, next: time.Now().Add(300 * time.Millisecond)}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		p.w = w
	}
	return p
}

func (p *simProgress) show(done, total int) {
	if p.w == nil || time.Now().Before(p.next) {
		return
	}
	line := fmt.Sprintf("simulating: %d of %d %s (%d%%)", done, total, p.unit, 100*done/total)
	fmt.Fprintf(p.w, "\r%-*s", p.width, line)
	p.next, p.width = time.Now().Add(100*time.Millisecond), max(p.width, len(line))
}

func (p *simProgress) erase() {
	if p.width > 0 {
		fmt.Fprintf(p.w, "\r%*s\r", p.width, "")
	}
}
