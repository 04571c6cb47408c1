//go:build linux && !race

package main

import (
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// A liveRun is the built program, running lines in a folder of its own.
type liveRun struct {
	*exec.Cmd
	t      *testing.T
	stderr strings.Builder
}

func newLiveRun(t *testing.T, flags string, lines ...string) *liveRun {
	r := &liveRun{Cmd: exec.CommandContext(t.Context(), "headroom", strings.Fields("run --budget 256MiB "+flags)...), t: t}
	r.Dir = t.TempDir()
	r.Stdin = strings.NewReader(strings.Join(lines, "\n"))
	r.Stderr = &r.stderr
	return r
}

// sleeper is a grandchild that writes its ID to the file "pid".
const sleeper = `sh -c 'echo $$ >pid; exec sleep 600'; true`

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain until", what)
		}
	}
}

func (r *liveRun) read(name string) string {
	content, _ := os.ReadFile(r.Dir + "/" + name)
	return string(content)
}

// start returns the ID of the sleeper, once that runs and is watched.
func (r *liveRun) start() string {
	lt.Is(r.t, r.Start(), nil)
	eventually(r.t, "the command runs", func() bool { return r.read("pid") != "" })
	pid := strings.TrimSpace(r.read("pid"))
	// On a busy machine a command can fork before its process group has been tied to the run.
	eventually(r.t, "it is watched", func() bool {
		score, _ := os.ReadFile("/proc/" + pid + "/oom_score_adj")
		return string(score) == "1000\n"
	})
	return pid
}

func (r *liveRun) endWith(s syscall.Signal) {
	lt.Is(r.t, r.Process.Signal(s), nil)
	lt.Mentions(r.t, r.Wait(), "signal: "+s.String())
}

// state is the letter that ps shows, with Z also for a process that has gone.
func state(pid string) string {
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	if _, rest, ok := strings.Cut(string(stat), ") "); ok {
		return rest[:1]
	}
	return "Z"
}

func testSignals(t *testing.T) {
	// A test that is run in the background ignores these, and would pass that on.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGINT, syscall.SIGHUP)
	defer signal.Stop(caught)

	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run("it lets commands clean up, names the unfinished, and dies of "+s.String(), func(t *testing.T) {
			r := newLiveRun(t, "-j 1 --joblog log", "true", "trap 'echo yes >cleaned' TERM; "+sleeper, "true", "", "true")
			pid := r.start()
			r.endWith(s)
			lt.Equal(t, "the sleeper's state", state(pid), "Z")
			lt.Equal(t, "cleaned", r.read("cleaned"), "yes\n")
			invocation{stderr: r.stderr.String()}.wantFailure(t, 0, "3 commands are unfinished: lines 2-3, 5")
			lt.Equal(t, "the cause is in "+r.read("log"), strings.Contains(r.read("log"), `"error":"stopped by a signal`), true)
		})
	}

	t.Run("SIGKILL ends grandchildren too, and the job log survives", func(t *testing.T) {
		lines := []string{"echo ran >>first", "[ -e pid ] || " + sleeper}
		r := newLiveRun(t, "-j 1 --joblog log --resume", lines...)
		pid := r.start()
		eventually(t, "the first line is logged", func() bool { return r.read("log") != "" })
		r.endWith(syscall.SIGKILL)
		eventually(t, "the sleeper has gone", func() bool { return state(pid) == "Z" })

		again := newLiveRun(t, "-j 1 --joblog log --resume", lines...)
		again.Dir = r.Dir
		lt.Is(t, again.Run(), nil)
		lt.Equal(t, "the first line's runs", r.read("first"), "ran\n")
		lt.Equal(t, "records", strings.Count(r.read("log"), "\n"), 2)
	})

	t.Run("commands stop and continue with it", func(t *testing.T) {
		r := newLiveRun(t, "", "timeout 600 "+sleeper) // timeout has a process group of its own
		pid := r.start()
		lt.Is(t, r.Process.Signal(syscall.SIGTSTP), nil)
		eventually(t, "both have stopped", func() bool { return state(pid) == "T" && state(strconv.Itoa(r.Process.Pid)) == "T" })
		lt.Is(t, r.Process.Signal(syscall.SIGCONT), nil)
		eventually(t, "the sleeper goes on", func() bool { return state(pid) == "S" })
		r.endWith(syscall.SIGKILL)
		eventually(t, "the sleeper has gone", func() bool { return state(pid) == "Z" })
	})

	t.Run("a command that prompts on the terminal fails", func(t *testing.T) {
		r := newLiveRun(t, "-j 2", "read x </dev/tty", "timeout 600 head -1 /dev/tty; true")
		r.ExtraFiles = []*os.File{openTerminal(t)}
		r.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: 3}
		lt.Mentions(t, r.Run(), "exit status 1")
		invocation{stderr: r.stderr.String()}.wantFailure(t, 0, "line 1 failed: it waits for the terminal", "line 2 failed: it waits for the terminal")
	})

	t.Run("as process 1 it leaves no zombie", func(t *testing.T) {
		unshare := strings.Fields("unshare --map-root-user --pid --fork --mount-proc --kill-child")
		if err := exec.Command(unshare[0], append(unshare[1:], "true")...).Run(); err != nil {
			t.Skip("cannot make a namespace: ", err)
		}
		r := newLiveRun(t, "-j 1 --timeout 1s", "sleep 600 | sleep 600 | sleep 600", "(setsid true &); true",
			`while grep -qs '^State:.Z' /proc/[0-9]*/status; do sleep 0.01; done`)
		r.Path, _ = exec.LookPath(unshare[0])
		r.Args = append(unshare, r.Args...)
		lt.Mentions(t, r.Run(), "exit status 1")
		invocation{stderr: r.stderr.String()}.wantFailure(t, 0, "line 1 failed: timed out", "2 of 3 done")
	})
}

func openTerminal(t *testing.T) *os.File {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { master.Close() })
	lt.Is(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0), nil)
	n, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	lt.Is(t, err, nil)
	terminal, err := os.OpenFile("/dev/pts/"+strconv.Itoa(int(n)), os.O_RDWR|unix.O_NOCTTY, 0)
	lt.Is(t, err, nil)
	t.Cleanup(func() { terminal.Close() })
	return terminal
}
