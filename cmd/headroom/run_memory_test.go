//go:build linux && !race

package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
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
	sizes    []int  // in MiB
	prefix   string // of each line
}

var hogLists = []hogList{
	{"eightfold", "15MiB", slices.Repeat([]int{120}, 12), ""},
	{"tenfold", "auto", slices.Repeat([]int{18, 180, 18, 90, 180, 36}, 3), ""},
	{"steady", "auto", slices.Repeat([]int{90}, 12), ""},
	{"deaf", "15MiB", slices.Repeat([]int{120}, 12), "HOG_DEAF=1 "},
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

func need(t testing.TB, program string) {
	if _, err := exec.LookPath(program); err != nil {
		t.Skip(err)
	}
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
		fmt.Fprintf(&input, "%sexec hog %d 500ms 500ms %s\n", l.prefix, mib, want[i])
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
	t.Run("signals", testSignals)
	t.Run("xz", testXZ)
	t.Run("a stopped command cleans up while another would fill the budget", func(t *testing.T) {
		r := newLiveRun(t, "--budget 128MiB --working-set 1MiB -j 2",
			"until [ -e up ]; do sleep 0.01; done; hog 100 1s 0s",
			"[ -e up ] && exit; trap 'sleep 0.3; echo yes >cleaned; kill -9 $!' TERM; HOG_DEAF=1 hog 60 0s 600s & touch up; wait")
		lt.Is(t, r.Run(), nil)
		lt.Equal(t, "cleaned", r.read("cleaned"), "yes\n")
	})
}

// testXZ has room for one xz, which refuses to overwrite what a killed one has left.
func testXZ(t *testing.T) {
	need(t, "xz")
	t.Chdir(t.TempDir())
	noise := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	lt.Is(t, os.WriteFile("a", noise, 0o600), nil)
	lt.Is(t, os.WriteFile("b", noise, 0o600), nil)
	cmd := exec.Command("headroom", "run", "--budget", "56MiB", "--working-set", "1MiB", "-j", "2")
	const together = "touch %s.up; until [ -e a.up ] && [ -e b.up ]; do sleep 0.01; done; xz -T1 %[1]s\n"
	cmd.Stdin = strings.NewReader(fmt.Sprintf(together, "a") + fmt.Sprintf(together, "b"))
	out, err := cmd.CombinedOutput()
	if err != nil || strings.Contains(string(out), "runs stopped: 0") {
		t.Fatalf("%v: %s", err, out)
	}
	lt.Is(t, exec.Command("xz", "--test", "a.xz", "b.xz").Run(), nil)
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
				need(b, peer.argv[0])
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

// BenchmarkRunWatching reports the CPU time of headroom itself, while 20 commands keep 2 GiB in all.
func BenchmarkRunWatching(b *testing.B) {
	buildPrograms(b)
	const settle, watch = 6 * time.Second, 10 * time.Second
	var busy float64
	for b.Loop() {
		cmd := exec.Command("headroom", "run", "--budget", "4GiB", "--jobs", "20")
		cmd.Stdin = strings.NewReader(strings.Repeat("hog 103 1s 17s\n", 20))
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

// BenchmarkRunTrivialLines gives 1,000 lines that do nothing to headroom run and to GNU parallel, with the same shell and two at once.
func BenchmarkRunTrivialLines(b *testing.B) {
	buildPrograms(b)
	b.Setenv("PARALLEL_SHELL", "/bin/sh")
	for _, argv := range [][]string{{"headroom", "run", "-j", "2"}, {"parallel", "--will-cite", "-j", "2"}} {
		b.Run(argv[0], func(b *testing.B) {
			need(b, argv[0])
			var cpu time.Duration
			for b.Loop() {
				cmd := exec.Command(argv[0], argv[1:]...)
				cmd.Stdin = strings.NewReader(strings.Repeat("true\n", 1000))
				lt.Is(b, cmd.Run(), nil)
				cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			}
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s")
		})
	}
}
