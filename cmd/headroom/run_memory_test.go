//go:build linux && !race

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v3/process"

	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

const (
	hogBudget = 400 // MiB
	hogJobs   = 16
)

// A hogList is commands that grow to their sizes over half a second, and keep them for as long again.
type hogList struct {
	name     string
	estimate string
	sizes    []int // in MiB
}

var hogLists = []hogList{
	{"eightfold", "15MiB", slices.Repeat([]int{120}, 12)},
	{"tenfold", "auto", slices.Repeat([]int{18, 180, 18, 90, 180, 36}, 3)},
	{"steady", "auto", slices.Repeat([]int{90}, 12)},
}

// buildPrograms builds headroom and hog, and puts their folder first in PATH.
func buildPrograms(t testing.TB) (dir string) {
	dir = t.TempDir()
	if out, err := exec.Command("go", "build", "-o", dir, ".", "../../internal/testkit/hog").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return dir
}

// treeRSS is the whole resident size of a process and its descendants. It shares no code with what it checks.
func treeRSS(pid string) (sum int64) {
	statm, _ := os.ReadFile("/proc/" + pid + "/statm")
	if counts := strings.Fields(string(statm)); len(counts) > 1 {
		pages, _ := strconv.ParseInt(counts[1], 10, 64)
		sum = pages * int64(os.Getpagesize())
	}
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			sum += treeRSS(child)
		}
	}
	return sum
}

type hogResult struct {
	peak, lost float64 // over the budget; in whole commands
	took       time.Duration
}

// run gives the list to a program, and requires that every command finishes once.
// Meanwhile it keeps in dir/free the KiB that a machine of the budget's size would have left.
func (l hogList) run(t testing.TB, dir string, argv ...string) hogResult {
	var input, stdout, stderr bytes.Buffer
	var want []string
	for i, mib := range l.sizes {
		want = append(want, fmt.Sprintf("%02d", i))
		fmt.Fprintf(&input, "exec hog %d 500ms 500ms %s\n", mib, want[i])
	}
	work := filepath.Join(t.TempDir(), "work")
	free, err := os.Create(filepath.Join(dir, "free"))
	lt.Is(t, err, nil)
	defer free.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = &input, &stdout, &stderr, append(os.Environ(), "HOG_LOG="+work)
	began := time.Now()
	lt.Is(t, cmd.Start(), nil)
	var ended atomic.Bool
	go func() {
		err = cmd.Wait()
		ended.Store(true)
	}()
	var peak int64
	for ; !ended.Load(); time.Sleep(3 * time.Millisecond) {
		rss := treeRSS(strconv.Itoa(cmd.Process.Pid))
		peak = max(peak, rss)
		_, _ = free.WriteAt(fmt.Appendf(nil, "%12d\n", max(hogBudget<<10-rss>>10, 1)), 0)
	}
	took := time.Since(began)
	if got := slices.Sorted(strings.FieldsSeq(stdout.String())); err != nil || !slices.Equal(got, want) {
		t.Fatalf("%v printed %v and ended with %v: %s", argv, got, err, &stderr)
	}
	tenths, _ := os.ReadFile(work)
	return hogResult{float64(peak) / (hogBudget << 20), float64(len(tenths))/10 - float64(len(l.sizes)), took}
}

func (l hogList) headroom() []string {
	return strings.Fields(fmt.Sprintf("headroom run --budget %dMiB --jobs %d --working-set %s", hogBudget, hogJobs, l.estimate))
}

func xargs(workers int) []string {
	return []string{"xargs", "-d", "\n", "-n", "1", "-P", strconv.Itoa(workers), "sh", "-c"}
}

func TestRunWithRealProcesses(t *testing.T) {
	dir := buildPrograms(t)
	for _, l := range hogLists[:2] {
		t.Run(l.name, func(t *testing.T) {
			if r := l.run(t, dir, l.headroom()...); r.peak > 1.10 {
				t.Errorf("peak RSS is %.2f times the budget", r.peak)
			}
		})
	}
	// SIGKILL leaves only the kernel's promise, which is for the direct child.
	for signal, line := range map[syscall.Signal]string{
		syscall.SIGINT:  "sleep 600 & echo $! >&3; wait",
		syscall.SIGKILL: "echo $$ >&3; exec sleep 600",
	} {
		t.Run(signal.String()+" leaves no child", func(t *testing.T) {
			fifo := filepath.Join(t.TempDir(), "fifo")
			lt.Is(t, syscall.Mkfifo(fifo, 0o600), nil)
			cmd := exec.Command("headroom", "run", "--budget", "64MiB")
			cmd.Stdin = strings.NewReader("exec 3>" + fifo + "; " + line)
			lt.Is(t, cmd.Start(), nil)
			f, err := os.Open(fifo)
			lt.Is(t, err, nil)
			defer f.Close()
			r := bufio.NewReader(f)
			pid, _ := r.ReadString('\n')
			lt.Is(t, cmd.Process.Signal(signal), nil)
			lt.Equal(t, "succeeded", cmd.Wait() == nil, false)
			lt.Is(t, f.SetReadDeadline(time.Now().Add(time.Minute)), nil)
			if _, err := r.ReadByte(); os.IsTimeout(err) {
				t.Errorf("process %s still has the pipe open", pid)
			}
		})
	}
}

// BenchmarkRunBesidePeers gives the same commands to headroom run, GNU parallel and xargs.
//
// Parallel knows only the machine's free memory, which it reads with awk. So it is given an awk that
// reports what is left of the budget, and --memfree is the largest command's size, which headroom is not told.
func BenchmarkRunBesidePeers(b *testing.B) {
	dir := buildPrograms(b)
	lt.Is(b, os.WriteFile(filepath.Join(dir, "awk"), []byte("#!/bin/sh\nexec cat "+dir+"/free\n"), 0o700), nil)
	for _, l := range hogLists {
		largest := slices.Max(l.sizes)
		parallel := fmt.Sprintf("parallel --will-cite --retries 100 --jobs %d --memfree %dM", hogJobs, largest)
		for _, peer := range []struct {
			name string
			argv []string
		}{
			{"headroom", l.headroom()},
			{"parallel", strings.Fields(parallel)},
			{"parallel-delay", strings.Fields(parallel + " --delay 0.5")},
			{"xargs-all", xargs(hogJobs)},
			{"xargs-safe", xargs(hogBudget / largest)},
		} {
			b.Run(l.name+"/"+peer.name, func(b *testing.B) {
				if _, err := exec.LookPath(peer.argv[0]); err != nil {
					b.Skip(err)
				}
				var sum hogResult
				for b.Loop() {
					r := l.run(b, dir, peer.argv...)
					sum = hogResult{max(sum.peak, r.peak), sum.lost + r.lost, sum.took + r.took}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(sum.peak, "rss/budget")
				b.ReportMetric(sum.took.Seconds()/float64(b.N), "s")
				b.ReportMetric(sum.lost/float64(b.N), "commands-lost")
			})
		}
	}
}

// BenchmarkRunWatching reports the CPU time of headroom itself, while 20 commands keep their size.
func BenchmarkRunWatching(b *testing.B) {
	buildPrograms(b)
	const settle, watch = 3 * time.Second, 10 * time.Second
	var busy float64
	for b.Loop() {
		cmd := exec.Command("headroom", "run", "--budget", "400MiB", "--jobs", "20")
		cmd.Stdin = strings.NewReader(strings.Repeat("exec hog 16 100ms 14s\n", 20))
		lt.Is(b, cmd.Start(), nil)
		used := func(after time.Duration) float64 {
			time.Sleep(after)
			times, err := (&process.Process{Pid: int32(cmd.Process.Pid)}).Times()
			lt.Is(b, err, nil)
			return times.User + times.System
		}
		before := used(settle)
		busy += used(watch) - before
		lt.Is(b, cmd.Wait(), nil)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*busy/watch.Seconds()/float64(b.N), "%core")
}
