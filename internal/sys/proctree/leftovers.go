package proctree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// linger is how long what outlives a command has to end by itself, as a filter of its output does.
const linger = time.Second

// A leftover is a process that has outlived its command.
type leftover struct {
	name   string
	cpu    time.Duration // used so far
	daemon bool          // it has a session of its own, so it was meant to stay
}

func (t *Tree) leftovers() map[int]leftover {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.members.leftovers()
}

// awaitLeftovers gives what outlives a command a moment to end, and judges what does not.
func (t *Tree) awaitLeftovers(ctx context.Context, args []string) (names []string, err error) {
	if await(ctx, linger/2, t.gone) {
		return nil, nil
	}
	before := t.leftovers()
	if await(ctx, linger/2, t.gone) {
		return nil, nil
	}
	names, err = judgeLeftovers(before, t.leftovers(), args)
	return names, cmp.Or(ctx.Err(), err)
}

// judgeLeftovers names the leftovers, given two looks at them. They may be helpers, like the server of
// "server & client". The error says that they are the command's work instead, which has then not been done.
func judgeLeftovers(before, after map[int]leftover, args []string) (names []string, err error) {
	var cpu time.Duration
	onlyDaemons := true
	for pid, p := range after {
		names = append(names, p.name)
		cpu += p.cpu - before[pid].cpu
		onlyDaemons = onlyDaemons && p.daemon
	}
	slices.Sort(names)
	names = slices.Compact(names)

	switch {
	case !onlyDaemons && hasBashRedirection(args):
		err = errors.New(`sh reads "&>" as "&", which starts it in the background; write "> FILE 2>&1"`)
	case !onlyDaemons && endsInBackground.MatchString(script(args)):
		err = errors.New(`remove the "&" that starts it in the background`)
	case cpu >= linger/20:
		err = errors.New("it was still at work, so the command must wait for it")
	default:
		return names, nil
	}
	return names, fmt.Errorf("what the command left running (%s) was stopped: %w", strings.Join(names, ", "), err)
}

// endsInBackground matches a script whose last command is not waited for.
var endsInBackground = regexp.MustCompile(`&[\s;)}]*(#.*)?$`)

func hasBashRedirection(args []string) bool {
	return strings.Contains(script(args), "&>") && slices.Contains([]string{"sh", "dash"}, filepath.Base(args[0]))
}

// script returns the text that a shell is given with -c, or "".
func script(args []string) string {
	if len(args) < 3 || args[1] != "-c" {
		return ""
	}
	return args[2]
}
