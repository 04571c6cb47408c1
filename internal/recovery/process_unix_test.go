//go:build unix

package recovery

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/sys/atomicfile"
)

const childVariable = "HEADROOM_TEST_STATE_FILE"

func TestMain(m *testing.M) {
	if path := os.Getenv(childVariable); path != "" {
		obey(path)
		return
	}
	m.Run()
}

// obey is a child process. It carries out a command for each line of its input, and answers with the time that it took.
func obey(path string) {
	var k *Keeper
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		start := time.Now()
		for command := range strings.FieldsSeq(in.Text()) {
			switch verb, id, _ := strings.Cut(command, "="); verb {
			case "open":
				var err error
				if k, err = Open(path, quiet); err != nil {
					panic(err)
				}
			case "begin":
				k.Begin(true)
			case "learn":
				k.RememberUse(id, use(7))
			case "end":
				k.Healthy()
				k.End()
			case "close":
				k.Close()
			case "hang": // in the middle of an update that would empty the file
				_ = atomicfile.Update(path, func() ([]byte, error) {
					fmt.Println(0)
					_, _ = io.Copy(io.Discard, os.Stdin)
					return emptyState().encode()
				})
			}
		}
		fmt.Println(int64(time.Since(start)))
	}
}

type child struct {
	t   testing.TB
	cmd *exec.Cmd
	in  io.Writer
	out *bufio.Scanner
}

func startChild(t testing.TB, path string) *child {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), childVariable+"="+path)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	c := &child{t: t, cmd: cmd, in: in, out: bufio.NewScanner(out)}
	t.Cleanup(c.kill)
	return c
}

func (c *child) send(commands string) {
	_, err := fmt.Fprintln(c.in, commands)
	check(c.t, err)
}

func (c *child) await() time.Duration {
	c.t.Helper()
	if !c.out.Scan() {
		c.t.Fatal("the child has ended")
	}
	took, err := strconv.ParseInt(c.out.Text(), 10, 64)
	check(c.t, err)
	return time.Duration(took)
}

func (c *child) do(commands string) *child {
	c.send(commands)
	c.await()
	return c
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}

func TestOnlyAProcessThatIsKilledAtWorkIsADeathAndOnlyOnce(t *testing.T) {
	path := newPath(t)
	working := startChild(t, path).do("open learn=a begin")
	stopped := startChild(t, path).do("open learn=b begin")
	idle := startChild(t, path).do("open")
	check(t, stopped.cmd.Process.Signal(syscall.SIGSTOP))
	idle.kill()
	wantDeaths(t, path, 0)

	working.kill()
	wantDeaths(t, path, 1)
	wantDeaths(t, path, 1)

	check(t, stopped.cmd.Process.Signal(syscall.SIGCONT))
	stopped.do("end close").kill()
	wantDeaths(t, path, 1)
	wantCircuits(t, path, map[string]Circuit{"a": {Memory: use(7)}, "b": {Memory: use(7)}})
	wantOnlyTheFile(t, path)
}

func TestAProcessThatIsStoppedOrKilledInMidUpdateBlocksNoOther(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		path := newPath(t)
		check(t, startChild(t, path).do("hang").cmd.Process.Signal(signal))
		k := open(t, path)
		k.RememberUse("a", use(7))
		closeFully(k)
		wantCircuits(t, path, map[string]Circuit{"a": {Memory: use(7)}})
		wantOnlyTheFile(t, path)
	}
}

func TestProcessesThatStartTogetherLoseNothingAndCountADeathOnce(t *testing.T) {
	path := newPath(t)
	startChild(t, path).do("open begin").kill()
	var children []*child
	want := map[string]Circuit{}
	for range 12 {
		children = append(children, startChild(t, path))
	}
	for i, c := range children {
		id := strconv.Itoa(i)
		want[id] = Circuit{Memory: use(7)}
		c.send("open begin learn=" + id + " end close")
	}
	for _, c := range children {
		c.await()
	}
	wantDeaths(t, path, 1)
	wantCircuits(t, path, want)
}

// BenchmarkShortLivedProcesses reports what the file adds to a process that runs one job and learns from it.
// Either others that have jobs only share the file, or they all start at the same moment.
func BenchmarkShortLivedProcesses(b *testing.B) {
	const life = "open begin learn=c%d end close"
	for _, shape := range []struct{ beside, atOnce int }{{0, 1}, {199, 1}, {0, 8}, {0, 200}} {
		b.Run(fmt.Sprintf("beside=%d/at_once=%d", shape.beside, shape.atOnce), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "state.json")
			for range shape.beside {
				startChild(b, path).do("open begin")
			}
			var children []*child
			for range shape.atOnce {
				children = append(children, startChild(b, path).do(""))
			}
			var took []time.Duration
			for b.Loop() {
				for i, c := range children {
					c.send(fmt.Sprintf(life, i%10))
				}
				for _, c := range children {
					took = append(took, c.await())
				}
			}
			slices.Sort(took)
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
