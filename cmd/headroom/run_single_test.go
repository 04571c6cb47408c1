//go:build linux && !race

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/share"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// A user runs the built program in a folder, and with a default shared folder, of one test's own.
type user struct {
	t   *testing.T
	dir string
}

func newUser(t *testing.T) user {
	u := user{t, t.TempDir()}
	t.Setenv("TMPDIR", u.dir)
	return u
}

// single is "headroom run FLAGS -- sh -c SCRIPT", in a budget of 256 MiB.
func (u user) single(flags, script string) *liveRun {
	r := newLiveRun(u.t, flags)
	r.Args = append(r.Args, "--", "sh", "-c", script)
	r.Dir = u.dir
	return r
}

// background starts a run, which is killed if the test ends first.
func (u user) background(r *liveRun) *liveRun {
	lt.Is(u.t, r.Start(), nil)
	u.t.Cleanup(func() { _ = r.Wait() })
	return r
}

func (u user) create(name string) {
	lt.Is(u.t, os.WriteFile(filepath.Join(u.dir, name), nil, 0o600), nil)
}

// until is a script that runs until a file exists.
func until(name string) string { return "until [ -e " + name + " ]; do sleep 0.01; done" }

// awaitShares returns the members of the default folder, once so many hold a share and so many wait.
func (u user) awaitShares(holding, waiting int) (rows []share.Row) {
	u.t.Helper()
	eventually(u.t, fmt.Sprintf("%d hold and %d wait", holding, waiting), func() bool {
		v, err := share.Look(share.DefaultDir())
		if err != nil {
			return false
		}
		rows = v.Rows(time.Now())
		return count(rows, func(r share.Row) bool { return r.HeldBytes > 0 }) == holding &&
			count(rows, func(r share.Row) bool { return r.WantedBytes > 0 }) == waiting
	})
	return rows
}

func count(rows []share.Row, is func(share.Row) bool) int {
	return len(rows) - len(slices.DeleteFunc(slices.Clone(rows), is))
}

func hasOpen(pid, suffix string) bool {
	links, _ := filepath.Glob("/proc/" + pid + "/fd/*")
	return slices.ContainsFunc(links, func(link string) bool {
		target, _ := os.Readlink(link)
		return strings.HasSuffix(target, suffix)
	})
}

func TestASingleCommand(t *testing.T) {
	buildPrograms(t)

	t.Run("has the caller's streams, descriptors and status, and nothing else is printed", func(t *testing.T) {
		u := newUser(t)
		for _, status := range []int{0, 3, 130} {
			r := u.single("", fmt.Sprintf("cat; echo err >&2; echo third >&3; exit %d", status))
			var stdout strings.Builder
			third, err := os.Create(filepath.Join(u.dir, "third"))
			lt.Is(t, err, nil)
			r.Stdin, r.Stdout, r.ExtraFiles = strings.NewReader("in"), &stdout, []*os.File{third}
			_ = r.Run()
			third.Close()
			lt.Equal(t, "result", fmt.Sprint(r.ProcessState.ExitCode(), " ", &stdout, " ", &r.stderr, r.read("third")), fmt.Sprint(status, " in err\nthird\n"))
		}
	})

	t.Run("may be a script that names no interpreter", func(t *testing.T) {
		script := filepath.Join(newUser(t).dir, "script")
		lt.Is(t, os.WriteFile(script, []byte("echo $1"), 0o700), nil)
		out, err := exec.Command("headroom", "run", "--", script, "word").CombinedOutput()
		lt.Is(t, err, nil)
		lt.Equal(t, "output", string(out), "word\n")
	})

	t.Run("is in the terminal's foreground", func(t *testing.T) {
		r := newUser(t).single("", "stty echo </dev/tty") // which stops a process in the background
		r.ExtraFiles = []*os.File{openTerminal(t)}
		r.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: 3}
		lt.Is(t, r.Run(), nil)
	})

	t.Run("gets SIGTERM, and the run ends as it does", func(t *testing.T) {
		r := newUser(t).single("", "echo $$ >pid; exec sleep 600")
		r.start()
		r.endWith(syscall.SIGTERM)

		r = newUser(t).single("", "trap 'exit 7' TERM; echo $$ >pid; "+until("never"))
		r.start()
		lt.Is(t, r.Process.Signal(syscall.SIGTERM), nil)
		lt.Mentions(t, r.Wait(), "exit status 7")
	})

	t.Run("ends silently at SIGQUIT while it waits", func(t *testing.T) {
		u := newUser(t)
		u.background(u.single("", until("end")))
		u.awaitShares(1, 0)
		waiter := u.background(u.single("", "echo ran >&2"))
		u.awaitShares(1, 1)
		lt.Is(t, waiter.Process.Signal(syscall.SIGQUIT), nil)
		lt.Mentions(t, waiter.Wait(), "exit status 131")
		lt.Equal(t, "what it printed", waiter.stderr.String(), "")
	})

	t.Run("is never run twice", func(t *testing.T) {
		r := newUser(t).single("", "echo ran >>runs; kill -KILL $$")
		lt.Mentions(t, r.Run(), "exit status 137")
		lt.Equal(t, "runs", r.read("runs"), "ran\n")
	})

	t.Run("leaves alone a child that its shell had started before", func(t *testing.T) {
		u := newUser(t)
		cmd := exec.Command("sh", "-c", "("+until("end")+"; echo yes) & exec headroom run -- true")
		cmd.Dir = u.dir
		var out strings.Builder
		cmd.Stdout = &out
		lt.Is(t, cmd.Start(), nil)
		eventually(t, "the run has ended", func() bool { return state(strconv.Itoa(cmd.Process.Pid)) == "Z" })
		u.create("end")
		lt.Is(t, cmd.Wait(), nil)
		lt.Equal(t, "output", out.String(), "yes\n")
	})

	t.Run("waits for a first run, and then takes the size that it measured, two at once and then more", func(t *testing.T) {
		u := newUser(t)
		u.background(u.single("--circuit a", "HOG_UNTIL=first hog 40 0s 200ms"))
		lt.Equal(t, "the first run's share", u.awaitShares(1, 0)[0].HeldBytes, 224*size.MiB)
		for i, end := range []string{"pair", "pair", "rest", "rest", "rest"} {
			u.background(u.single("--circuit a", until(end)))
			u.awaitShares(1, i+1)
		}
		u.create("first")
		u.awaitShares(2, 3)
		u.create("pair")
		for _, row := range u.awaitShares(3, 0)[:3] {
			if row.HeldBytes < 40*size.MiB || row.HeldBytes > 60*size.MiB {
				t.Errorf("a later one holds %s", size.Format(row.HeldBytes))
			}
		}
		u.create("rest")
	})

	t.Run("is charged what a running command of its circuit has grown to", func(t *testing.T) {
		u := newUser(t)
		lt.Is(t, u.single("", "true").Run(), nil)
		u.background(u.single("", "HOG_UNTIL=end hog 140 0s 0s"))
		eventually(t, "it has grown", func() bool { return u.awaitShares(1, 0)[0].HeldBytes >= 140*size.MiB })
		u.background(u.single("", "true"))
		u.awaitShares(1, 1)
		u.create("end")
	})

	t.Run("counts no death and learns nothing if it is killed, waiting or running", func(t *testing.T) {
		u := newUser(t)
		holder := u.single("--state state", sleeper)
		holder.start()
		waiter := u.background(u.single("--state state", "true"))
		u.awaitShares(1, 1)
		lt.Is(t, waiter.Process.Kill(), nil)
		holder.endWith(syscall.SIGKILL)

		next := u.background(u.single("--state state", until("end")))
		eventually(t, "it has a first run's share of the whole budget", func() bool {
			row := u.awaitShares(1, 0)[0]
			return row.PID == next.Process.Pid && row.HeldBytes == 224*size.MiB
		})
		u.create("end")
		lt.Is(t, next.Wait(), nil)
		lt.Equal(t, "warnings", next.stderr.String(), "")
	})

	t.Run("follows no link to its sizes, and replaces a damaged file", func(t *testing.T) {
		u := newUser(t)
		lt.Is(t, u.single("", "echo precious >target").Run(), nil)
		sizes := filepath.Join(share.DefaultDir(), fmt.Sprintf("sizes-%d.json", os.Getuid()))
		for message, harm := range map[string]func() error{
			"is a link, which is not followed": func() error { return os.Symlink(filepath.Join(u.dir, "target"), sizes) },
			"state file is damaged":            func() error { return os.WriteFile(sizes, []byte("{"), 0o600) },
		} {
			lt.Is(t, os.Remove(sizes), nil)
			lt.Is(t, harm(), nil)
			r := u.single("", "true")
			lt.Is(t, r.Run(), nil)
			invocation{stderr: r.stderr.String()}.wantFailure(t, 0, message)
			lt.Equal(t, "the target", r.read("target"), "precious\n")
		}
	})

	t.Run("leaves the default folder private if it was deleted meanwhile", func(t *testing.T) {
		u := newUser(t)
		lt.Is(t, u.single("", "mv "+share.DefaultDir()+" deleted").Run(), nil)
		lt.Is(t, u.single("", "true").Run(), nil)
	})

	t.Run("is charged what it uses beyond its share, and warned", func(t *testing.T) {
		u := newUser(t)
		r := u.background(u.single("--working-set 5MiB", "HOG_UNTIL=end hog 40 0s 0s"))
		eventually(t, "it is charged", func() bool { return u.awaitShares(1, 0)[0].HeldBytes >= 40*size.MiB })
		u.create("end")
		lt.Is(t, r.Wait(), nil)
		invocation{stderr: r.stderr.String()}.wantFailure(t, 0, "more than its working set of 5 MiB")
	})

	t.Run("frees its share when it is killed and its processes have gone", func(t *testing.T) {
		u := newUser(t)
		holder := u.single("--working-set 200MiB", sleeper)
		pid := holder.start()
		waiter := u.background(u.single("--working-set 200MiB", "! grep -qs '^VmRSS' /proc/"+pid+"/status"))
		u.awaitShares(1, 1)
		lt.Equal(t, "the sleeper has the lock", hasOpen(pid, ".member"), true)
		eventually(t, "the sleeper is measured", func() bool { return hasOpen(strconv.Itoa(holder.Process.Pid), pid+"/statm") })
		holder.endWith(syscall.SIGKILL)
		lt.Is(t, waiter.Wait(), nil)
	})

	t.Run("does not wait for a run or a list that it is inside", func(t *testing.T) {
		u := newUser(t)
		const inner = "headroom run --budget 256MiB --working-set 200MiB -- "
		lt.Is(t, u.single("--working-set 200MiB", inner+inner+"true").Run(), nil)
		lt.Is(t, newLiveRun(t, "--working-set 200MiB --shared "+share.DefaultDir(), inner+"true").Run(), nil)
	})

	t.Run("shares the user's folder with a list whose budget is auto", func(t *testing.T) {
		u := newUser(t)
		list := newLiveRun(t, "--budget auto --working-set 200MiB", until("end"))
		list.Dir = u.dir
		u.background(list)
		u.awaitShares(1, 0)
		waiter := u.background(u.single("--working-set 100MiB", "test -e end"))
		u.awaitShares(1, 1)
		lt.Is(t, u.single("--working-set 100MiB --shared off", "true").Run(), nil)
		lt.Is(t, u.single("--working-set 100MiB --shared other", "true").Run(), nil)
		lt.Is(t, newLiveRun(t, "--working-set 100MiB", "true").Run(), nil) // a list with a budget of its own
		u.create("end")
		lt.Is(t, waiter.Wait(), nil)
	})

	t.Run("like a list that shares, leaves its command the jobserver of make", func(t *testing.T) {
		need(t, "make")
		u := newUser(t)
		// Make complains at its end if a token has been lost or made up.
		const makefile = "all:\n\t+headroom run -- make inner\n\t+echo make inner | headroom run 2>log\ninner: a b c\na b c:\n\tsleep 0.05\n"
		lt.Is(t, os.WriteFile(filepath.Join(u.dir, "Makefile"), []byte(makefile), 0o600), nil)
		out, err := exec.Command("make", "-s", "-j2", "-C", u.dir).CombinedOutput()
		lt.Equal(t, "what make says", string(out), "")
		lt.Is(t, err, nil)
	})

	t.Run("refuses a default folder that is not private, which a list does without", func(t *testing.T) {
		u := newUser(t)
		lt.Is(t, os.Symlink(t.TempDir(), share.DefaultDir()), nil)
		single, list := u.single("", "touch ran"), newLiveRun(t, "--budget auto", "true")
		lt.Mentions(t, single.Run(), "exit status 1")
		lt.Is(t, list.Run(), nil)
		invocation{stderr: single.stderr.String()}.wantFailure(t, 0, "is not private", "--shared off")
		invocation{stderr: list.stderr.String()}.wantFailure(t, 0, "warning: the budget is not shared")
	})
}

func TestASingleCommandThatCannotRunIsRefusedBeforeItWaits(t *testing.T) {
	for args, want := range map[string]struct {
		status  int
		message string
	}{
		"--":                 {2, "give a command after --"},
		"list -- true":       {2, "not both"},
		"xz file":            {2, "put -- before a single command"},
		"--circuit a list":   {2, "--circuit is for a single command"},
		"-j 2 -- true":       {2, "--jobs is for a list"},
		"-- no-such-program": {127, "not found"},
		"-- /":               {126, "is a directory"},
		"--budget 9MiB --working-set 10MiB -- true": {1, "can never fit"},
	} {
		invoke(strings.Fields("run "+args)...).wantFailure(t, want.status, want.message)
	}
}

// BenchmarkPrefix measures what "headroom run --" adds to a command.
func BenchmarkPrefix(b *testing.B) {
	buildPrograms(b)
	timed := func(argv ...string) time.Duration {
		began := time.Now()
		if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			b.Fatalf("%v: %s", err, out)
		}
		return time.Since(began)
	}
	var added []time.Duration
	for b.Loop() {
		added = append(added, timed("headroom", "run", "--", "true")-timed("true"))
	}
	slices.Sort(added)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(added[len(added)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(added[len(added)-1].Seconds()*1000, "worst-ms")
}

// cpuTime is what a process's threads have used, by the scheduler's exact account.
func cpuTime(pid int) (sum time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range threads {
		var used time.Duration
		text, _ := os.ReadFile(path)
		_, _ = fmt.Sscan(string(text), &used)
		sum += used
	}
	return sum
}

// BenchmarkWaitingCommands measures what 200 commands cost together while they wait for one that holds the budget.
func BenchmarkWaitingCommands(b *testing.B) {
	buildPrograms(b)
	dir := b.TempDir()
	var runs []*exec.Cmd
	start := func(workingSet, program string) {
		cmd := exec.CommandContext(b.Context(), "headroom", "run", "--shared", dir, "--budget", "1GiB", "--working-set", workingSet, "--", program)
		if len(runs) == 0 {
			_, _ = cmd.StdinPipe() // cat holds the budget until it is killed
		}
		if err := cmd.Start(); err != nil {
			b.Fatal(err)
		}
		runs = append(runs, cmd)
		for v := new(share.View); len(v.Others) < len(runs); v, _ = share.Look(dir) {
			time.Sleep(5 * time.Millisecond)
		}
	}
	start("1GiB", "cat")
	for range 200 {
		start("100MiB", "true")
	}
	used := func() (sum time.Duration) {
		for _, r := range runs[1:] {
			sum += cpuTime(r.Process.Pid)
		}
		return sum
	}
	time.Sleep(time.Second)
	before, began := used(), time.Now()
	for b.Loop() {
		time.Sleep(10 * time.Second)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(used()-before).Seconds()/time.Since(began).Seconds(), "%-of-a-core")

	began = time.Now()
	_ = runs[0].Process.Kill()
	for i, r := range runs {
		if err := r.Wait(); err != nil && i > 0 {
			b.Error(err)
		}
	}
	b.ReportMetric(time.Since(began).Seconds(), "s-to-drain")
}
