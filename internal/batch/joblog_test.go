//go:build unix

package batch

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// list is the one that testdata/joblog-1.jsonl was made from.
const list = `echo one
echo two; exit ${STATUS:-3}
# a comment
{"argv":["echo","four"],"env":{"B":"2","A":"1"},"cwd":"/"}
`

// runLogged returns what the commands have printed.
func runLogged(t *testing.T, list, log string, resume bool) (string, error) {
	commands, _, err := workload.ReadCommands(strings.NewReader(list))
	lt.Is(t, err, nil)
	var out strings.Builder
	o := Options{Config: admit.EmptyConfig(), WorkingSet: size.MiB, Jobs: 1, JobLog: log, Resume: resume, Stdout: &out, Stderr: io.Discard}
	err = Run(t.Context(), commands, o)
	return out.String(), err
}

// storedLog returns a copy of the first version's log, less so many bytes at its end.
func storedLog(t *testing.T, cut int) (path string) {
	content, err := os.ReadFile("testdata/joblog-1.jsonl")
	lt.Is(t, err, nil)
	return logOf(t, string(content[:len(content)-cut]))
}

func logOf(t *testing.T, content string) (path string) {
	path = filepath.Join(t.TempDir(), "log")
	lt.Is(t, os.WriteFile(path, []byte(content), 0o600), nil)
	return path
}

func TestTheJobLogHasALineForEachCommand(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	_, err := runLogged(t, "dd if=/dev/zero of=/dev/null bs=16M count=200\nexit 3\nkill -9 $$\n"+`{"argv":["absent"]}`+"\n"+`{"argv":["/dev/null"]}`, log, false)
	lt.Mentions(t, err, "4 of 5 commands failed")
	content, err := os.ReadFile(log)
	lt.Is(t, err, nil)
	records := map[int]record{}
	for line := range strings.Lines(string(content)) {
		var r record
		lt.Is(t, json.Unmarshal([]byte(line), &r), nil)
		lt.Equal(t, "attempts", r.Attempts, 1)
		records[r.Line] = r
	}
	lt.Equal(t, "statuses", [...]int{records[1].Status, records[2].Status, records[3].Status, records[4].Status, records[5].Status},
		[...]int{0, 3, 137, 127, 126})
	lt.Equal(t, "the peak in MiB", records[1].PeakBytes/size.MiB, 16)
	lt.Equal(t, "it took time", records[1].Seconds > 0, true)
}

func TestResumeRunsWhatHasNotEndedWell(t *testing.T) {
	t.Setenv("STATUS", "0")
	for cut, want := range map[int]string{0: "two\n", 1: "two\n", 20: "two\nfour\n"} {
		log := storedLog(t, cut)
		for _, want := range []string{want, ""} {
			out, err := runLogged(t, list, log, true)
			lt.Is(t, err, nil)
			lt.Equal(t, "output", out, want)
		}
	}
}

func TestResumeWarnsOfARecordThatItCannotRead(t *testing.T) {
	commands, _, err := workload.ReadCommands(strings.NewReader("true"))
	lt.Is(t, err, nil)
	var notes strings.Builder
	log := logOf(t, " \n"+`{"line":1,"status":"0"}`+"\n"+`{"li`)
	o := Options{Config: admit.EmptyConfig(), WorkingSet: size.MiB, Jobs: 1, JobLog: log, Resume: true, Stdout: io.Discard, Stderr: &notes}
	lt.Is(t, Run(t.Context(), commands, o), nil)
	const warning = "the job log's own line 2-3, which is damaged or cut short, so a command may run again\n"
	lt.Equal(t, "warned, in: "+notes.String(), strings.Contains(notes.String(), warning), true)
}

func TestALinesLastRecordCounts(t *testing.T) {
	log := storedLog(t, 0)
	for _, status := range []string{"0", "3"} {
		t.Setenv("STATUS", status)
		out, _ := runLogged(t, list, log, false)
		lt.Equal(t, "output without resume", out, "one\ntwo\nfour\n")
	}
	out, _ := runLogged(t, list, log, true)
	lt.Equal(t, "output", out, "two\n")
}

func TestALogThatIsNotThisListsIsRefusedAndKept(t *testing.T) {
	locked := storedLog(t, 0)
	holder, err := os.Open(locked)
	lt.Is(t, err, nil)
	defer holder.Close()
	lt.Equal(t, "locked", tryLock(holder), true)

	for _, c := range []struct{ list, log, want string }{
		{strings.Replace(list, "one", "1", 1), storedLog(t, 0), "another list"},
		{strings.Replace(list, `"2"`, `"3"`, 1), storedLog(t, 0), "another list"},
		{"\n" + list, storedLog(t, 0), "another list"},
		{list, logOf(t, "Seq\tHost\tStarttime\n"), "not a job log"},
		{list, logOf(t, `{"line":1,"list":"a","version":2}`), "version 2"},
		{list, locked, "another headroom run"},
	} {
		before, _ := os.ReadFile(c.log)
		out, err := runLogged(t, c.list, c.log, true)
		lt.Mentions(t, err, c.want)
		lt.Equal(t, "output", out, "")
		after, _ := os.ReadFile(c.log)
		lt.Equal(t, "the log", string(after), string(before))
	}
}

func TestCommandsGoOnWhenTheLogCannotBeWritten(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip(err)
	}
	out, err := runLogged(t, "echo one\necho two", "/dev/full", false)
	lt.Mentions(t, err, "--joblog", "no space")
	lt.Equal(t, "output", out, "one\ntwo\n")
}
