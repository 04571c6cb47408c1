package proctree

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// A session is a command under Run, whose input and output the test holds.
type session struct {
	*Tree
	in    io.WriteCloser
	out   *bufio.Reader
	ended chan error
}

func startSession(t *testing.T, argv ...string) session {
	if _, err := exec.LookPath(argv[0]); err != nil {
		t.Skip(err)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	in, err := cmd.StdinPipe()
	lt.Is(t, err, nil)
	out, err := cmd.StdoutPipe()
	lt.Is(t, err, nil)
	tree := make(chan *Tree)
	ended := make(chan error, 1)
	go func() {
		defer close(ended)
		_, err := Run(t.Context(), cmd, func(t *Tree) { tree <- t })
		ended <- err
	}()
	t.Cleanup(func() { <-ended })
	return session{<-tree, in, bufio.NewReader(out), ended}
}

// awaitSize reads the tree until the command has printed a line and the size has reached least.
func (s session) awaitSize(t *testing.T, least, most int64) {
	t.Helper()
	printed := make(chan error, 1)
	go func() {
		_, err := s.out.ReadString('\n')
		printed <- err
	}()
	// A few more readings follow, since an exact one takes a moment.
	readings := 0
	var mib int64
	reached := await(t.Context(), time.Minute, func() bool {
		mib = s.Resident() / size.MiB
		if mib > most {
			t.Fatalf("the tree is taken to use %d MiB, and uses under %d", mib, most)
		}
		if len(printed) > 0 && mib >= least {
			readings++
		}
		return readings == 10
	})
	if !reached {
		t.Fatalf("the tree is taken to use %d MiB, and uses over %d", mib, least)
	}
}

// workers has a process set up some memory and fork four workers. They do
// each further step once the test has closed a line, and it then prints one.
const workers = `
import mmap, multiprocessing, os, sys
MiB = 1 << 20
memory = %s
barrier = multiprocessing.Barrier(5)
for _ in range(4):
    if os.fork() == 0:
        barrier.wait()
        barrier.wait()
        for i in range(0, %d * MiB, 4096):
            memory[i] = 1
        barrier.wait()
        barrier.wait()
        os._exit(0)
for _ in range(2):
    barrier.wait()
    print(flush=True)
    sys.stdin.readline()
    barrier.wait()
for _ in range(4):
    os.wait()
`

func TestAPageThatProcessesShareCountsOnce(t *testing.T) {
	const python = 35 // the most that five interpreters take, in MiB
	for name, c := range map[string]struct {
		memory                 string
		written, before, after int64
	}{
		"after a fork, until it is written": {"bytearray(b'x') * (64 * MiB)", 16, 64, 64 + 4*16},
		"in shared memory":                  {"mmap.mmap(-1, 64 * MiB)", 64, 0, 64},
	} {
		t.Run(name, func(t *testing.T) {
			s := startSession(t, "python3", "-c", fmt.Sprintf(workers, c.memory, c.written))
			s.awaitSize(t, c.before, c.before+python)
			fmt.Fprintln(s.in)
			s.awaitSize(t, c.after, c.after+python)
			s.in.Close()
			await(t.Context(), time.Minute, func() bool { return s.Resident() == 0 && len(s.ended) > 0 })
			lt.Is(t, <-s.ended, nil)
			lt.Equal(t, "the workers' exit raised the peak", s.peak/size.MiB > c.after+python, false)
		})
	}
}

func TestSharedMemoryThatAWorkerMapsLaterIsNotCountedAgain(t *testing.T) {
	// At the exact reading, only the parent had mapped the segment.
	parent := &member{memory: memory{anonymous: 5, shared: 120, share: share{offset: 120, shared: 120}}}
	worker := &member{memory: memory{anonymous: 5, shared: 120}}
	lt.Equal(t, "the size", estimate([]*member{parent, worker}), 130)
	worker.shared = 150
	lt.Equal(t, "the size once it maps more than that", estimate([]*member{parent, worker}), 160)
}

func TestAForkThatRunsABriefProgramDoesNotKeepItsParentsSize(t *testing.T) {
	// It has called exec since the last reading, and is exiting, so it shows no memory.
	p := &member{statm: -1, stat: open("/proc/self/stat"), forked: true, memory: memory{anonymous: 120 * size.MiB}}
	defer os.NewFile(uintptr(p.stat), "stat").Close()
	lt.Equal(t, "it is still there", p.read(nil), true)
	lt.Equal(t, "its size", new(sharing).size([]*member{p}, nil), 0)
}

func TestDescendantsAreFoundWhereTheKernelListsNoChildren(t *testing.T) {
	defer func(name string) { childrenFile = name }(childrenFile)
	childrenFile = "absent"
	// The dd has left the group, and keeps its memory while its output is not read.
	s := startSession(t, "sh", "-c", "echo; setsid dd if=/dev/zero bs=32M count=1 2>/dev/null & read x; kill $!; wait")
	s.awaitSize(t, 32, 36)
	s.in.Close()
	lt.Is(t, <-s.ended, nil)
}

func TestAThreadThatIsListedAsAChildIsNoMember(t *testing.T) {
	m := members{known: map[int]bool{}}
	for _, thread := range numbered("/proc/self/task") {
		if thread != os.Getpid() {
			m.add(nil, thread)
			lt.Equal(t, "the size of a thread", descend(thread), 0)
		}
	}
	lt.Equal(t, "members", len(m.list), 0)
	lt.Equal(t, "the test itself is a process", isProcess(os.Getpid()), true)
}

// A lateWriter takes nothing until it is released.
type lateWriter struct {
	released chan struct{}
	text     strings.Builder
}

func (w *lateWriter) Write(p []byte) (int, error) {
	<-w.released
	return w.text.Write(p)
}

func TestAStrangerThatKeepsThePipeDelaysNothingAndNoOutputIsLost(t *testing.T) {
	out := &lateWriter{released: make(chan struct{})}
	cmd := exec.Command("sh", "-c", "read x; echo first; head -c 20000 /dev/zero; echo last >&2")
	cmd.Stdout = out
	cmd.Stderr = out
	in, err := cmd.StdinPipe()
	lt.Is(t, err, nil)
	_, err = Run(t.Context(), cmd, func(*Tree) {
		// The test plays a daemon that has left the tree unseen.
		pipe, err := os.OpenFile(path(cmd.Process.Pid, "fd/1"), os.O_WRONLY, 0)
		lt.Is(t, err, nil)
		t.Cleanup(func() { pipe.Close() })
		in.Close()
		go func() {
			await(t.Context(), time.Minute, func() bool { return !isRoot(cmd.Process.Pid) })
			close(out.released)
		}()
	})
	lt.Is(t, err, nil)
	lt.Equal(t, "the output is whole", out.text.String() == "first\n"+strings.Repeat("\x00", 20000)+"last\n", true)
}

func TestWhatOutlivesACommandIsNamedAndFailsItIfItWasItsWork(t *testing.T) {
	for script, want := range map[string]struct{ left, err string }{
		"sleep 600 & true":                {"sleep", ""},
		"sleep 0.1 &":                     {"", ""},
		"sleep 600 &":                     {"sleep", `remove the "&"`},
		"(sleep 600 &) # so":              {"sleep", `remove the "&"`},
		"sleep 600 &> /dev/null":          {"sleep", `"> FILE 2>&1"`},
		"trap '' TERM; sleep 600 & false": {"sleep", "exit status 1"},
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command("sh", "-c", script)
			cmd.WaitDelay = time.Millisecond
			report, err := Run(context.Background(), cmd, func(*Tree) {})
			lt.Equal(t, "left", strings.Join(report.Left, " "), want.left)
			if want.err == "" {
				lt.Is(t, err, nil)
			} else {
				lt.Mentions(t, err, want.err)
			}
		})
	}
}

func TestALeftoverIsTheCommandsWorkIfItComputes(t *testing.T) {
	before := map[int]leftover{7: {name: "prove", cpu: time.Second}}
	for cpu, isWork := range map[time.Duration]bool{time.Second: false, 1400 * time.Millisecond: true} {
		_, err := judgeLeftovers(before, map[int]leftover{7: {name: "prove", cpu: cpu}}, []string{"./prove.sh"})
		lt.Equal(t, "failed", err != nil, isWork)
	}
	daemon := map[int]leftover{7: {name: "agent", daemon: true}}
	_, err := judgeLeftovers(daemon, daemon, []string{"sh", "-c", "setsid agent &"})
	lt.Is(t, err, nil)
}
