package batch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

var (
	numberedWork = regexp.MustCompile(`\bpartition \d+`)
	work         = regexp.MustCompile(`\b(?:partition|job)(s?)\b`)
)

// reword puts the controller's text into the words of someone who has commands, and no partitions.
func reword(s string) string {
	return work.ReplaceAllString(numberedWork.ReplaceAllString(s, "it"), "command$1")
}

// explain returns why a line failed, given the controller's error.
func explain(err error, c *workload.Command) error {
	var own runError
	if err == nil || errors.As(err, &own) {
		return own.error
	}
	return errors.New(reword(strings.TrimPrefix(err.Error(), fmt.Sprintf("job %q of %q: ", jobID(c), c.Circuit))))
}

// explainOpen rewords an error of admit.Open that names a config key, since most lists have no config.
func explainOpen(err error) error {
	if strings.HasPrefix(err.Error(), "memory.shared_budget: ") {
		return cannotJoin(errors.Unwrap(err))
	}
	return err
}

func cannotJoin(cause error) error {
	return fmt.Errorf("the shared budget cannot be used: %w; name another folder with --shared, or give --shared off", cause)
}

func (b *batch) reportFailure(o outcome) {
	b.out.note("line %d failed: %s: %s", o.Line, text.Show(o.err.Error()), text.Show(describe(o.Command)))
}

// unfinished names the lines that have neither ended well nor failed.
func (b *batch) unfinished() string {
	lines := b.stopped
	for _, q := range b.queues {
		for _, c := range q.commands {
			lines = append(lines, c.Line)
		}
	}
	slices.Sort(lines)
	switch len(lines) {
	case 0:
		return "no line is unfinished"
	case 1:
		return "1 command is unfinished: line " + ranges(lines)
	}
	return fmt.Sprintf("%d commands are unfinished: lines %s", len(lines), ranges(lines))
}

// ranges shows sorted numbers as in "2, 5-9".
func ranges(numbers []int) string {
	const most = 50
	var parts []string
	for len(numbers) > 0 && len(parts) < most {
		n := 1
		for n < len(numbers) && numbers[n] == numbers[0]+n {
			n++
		}
		part := strconv.Itoa(numbers[0])
		if n > 1 {
			part += "-" + strconv.Itoa(numbers[n-1])
		}
		parts = append(parts, part)
		numbers = numbers[n:]
	}
	if len(numbers) > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", len(numbers)))
	}
	return strings.Join(parts, ", ")
}

func preemptions(s admit.Status) (n int64, lost time.Duration) {
	for _, c := range s.Circuits {
		n += c.Preemptions.Count
		lost += time.Duration(c.Preemptions.SumSecs * float64(time.Second))
	}
	return n, lost
}

func (b *batch) showProgress() {
	if terminalWidth(b.out.stderr) == 0 {
		return
	}
	s := b.c.Status()
	stopped, _ := preemptions(s)
	b.out.progress(fmt.Sprintf("%d/%d done, %d failed, %d running, %d stopped; %s of %s; %v", b.done, b.total, b.failed, b.running.Load(),
		stopped, size.Format(s.Memory.UsedBytes), size.Format(s.Memory.TotalBytes), time.Since(b.began).Round(time.Second)))
}

func (b *batch) summarize(s admit.Status) {
	stopped, lost := preemptions(s)
	b.out.note("%d of %d done and %d failed in %v, with a budget of %s; runs stopped: %d, losing %v", b.done, b.total, b.failed,
		time.Since(b.began).Round(10*time.Millisecond), size.Format(s.Memory.TotalBytes), stopped, lost.Round(10*time.Millisecond))
	const mostLines = 10
	for _, c := range s.Circuits[:min(len(s.Circuits), mostLines)] {
		if c.ChargedBytes > 0 {
			b.out.note("a command of circuit %s is charged %s", text.Show(c.Circuit), size.Format(c.ChargedBytes))
		}
	}
}

// logger shows the controller's warnings.
func (o *console) logger() *slog.Logger { return slog.New(warnings{out: o}) }

// warnings is a slog.Handler that prints "warning: line 3: MESSAGE (key=value)".
type warnings struct {
	out   *console
	attrs []slog.Attr
}

func (w warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (w warnings) WithGroup(string) slog.Handler { return w }

func (w warnings) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warnings{w.out, slices.Concat(w.attrs, attrs)}
}

func (w warnings) Handle(_ context.Context, r slog.Record) error {
	message := text.Show(reword(r.Message))
	var details []string
	r.AddAttrs(w.attrs...)
	for a := range r.Attrs {
		switch value := a.Value.String(); a.Key {
		case "job":
			message = text.Show(value) + ": " + message
		case "why", "largest_holders":
			details = append(details, a.Key+"="+text.Show(reword(value)))
		default:
			details = append(details, a.Key+"="+text.Show(value))
		}
	}
	if len(details) > 0 {
		message += " (" + strings.Join(details, ", ") + ")"
	}
	w.out.note("warning: %s", message)
	return nil
}
