package trace_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/trace"
)

const ms = time.Millisecond

var errFull = errors.New("no space left")

// A disk takes room bytes more, and hangs while stuck is open.
type disk struct {
	mu    sync.Mutex
	data  bytes.Buffer
	room  int
	stuck chan struct{}
}

const plenty = 1 << 30

func (d *disk) Write(p []byte) (int, error) {
	if d.stuck != nil {
		<-d.stuck
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	n := min(len(p), d.room)
	d.room -= n
	d.data.Write(p[:n])
	if n < len(p) {
		return n, errFull
	}
	return n, nil
}

func (d *disk) makeRoom() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.room = plenty
}

func (d *disk) String() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.data.String()
}

var small = trace.Circuit{
	ID: "small", SRSBytes: 400, PCEBytes: 200, WorkingSet: 100, EarlyRelease: 90, ExtractionSet: 110,
	Partitions: 2, Priority: budget.High, Extractor: true,
}

var v1Header = trace.Header{
	Origin: trace.Synthetic, Note: "every record of version 1", Budget: 1000, Reserve: 50, Slots: 4,
	ConcurrentLoads: 2, PCEMode: "auto", MinIdle: 5 * time.Minute, MaxBypass: 10 * time.Minute,
}

func v1File(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func mustRead(t *testing.T, s string) *workload.Trace {
	t.Helper()
	tr, err := workload.Read(strings.NewReader(s), "t")
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func TestWriterWritesVersion1WithoutWaitingForClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{room: plenty}
		w := trace.NewWriter(d, v1Header)
		defer w.Close(context.Background())
		w.Circuit(small)
		w.Job(trace.Job{Seq: 1, ID: "a", Circuit: "small", At: 1500 * time.Microsecond, Partitions: 2, Priority: budget.High})
		w.Load(trace.Load{Circuit: "small", Kind: trace.SRS, Bytes: 400, Start: 2 * ms, Duration: 8 * ms})
		w.Load(trace.Load{Circuit: "small", Kind: trace.PCE, Extraction: true, Bytes: 200, Start: 10 * ms, Duration: 20 * ms, Err: "disk full"})
		w.Partition(trace.Partition{Seq: 1, Index: 1, Admitted: 2 * ms, Started: 10 * ms, Synthesized: 40250 * time.Microsecond, ProveStarted: 41 * ms, Ended: 50 * ms, WithPCE: true})
		w.Partition(trace.Partition{Seq: 1, Admitted: 2 * ms, Started: 10 * ms, Ended: 60 * ms, Err: "no GPU"})
		w.JobEnd(trace.JobEnd{Seq: 1, At: 60 * ms, Outcome: trace.Failed, Err: "no GPU"})
		w.Resize(trace.Resize{Budget: 500, At: 70 * ms})
		w.Eviction(trace.Eviction{Circuit: "small", Kind: trace.SRS, Bytes: 400, At: 71 * ms})
		synctest.Wait()
		if got, want := d.String()+`{"type":"dropped","count":3}`+"\n", v1File(t); got != want {
			t.Errorf("wrote\n%swant\n%s", got, want)
		}
	})
}

func TestStuckDiskDropsRecordsAndTheTraceSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{room: plenty, stuck: make(chan struct{})}
		w := trace.NewWriter(d, trace.Header{})
		synctest.Wait()
		for i := range trace.MaxQueued + 7 {
			w.Job(trace.Job{Seq: int64(i), Circuit: "small"})
			changed := small
			changed.SRSBytes, changed.PCEFile = int64(i), i > 0
			w.Circuit(changed)
		}
		close(d.stuck)
		if err := w.Close(context.Background()); err != nil {
			t.Fatal(err)
		}
		tr := mustRead(t, d.String())
		if w.Dropped() != 7 || tr.Dropped != 7 || len(tr.Jobs) != trace.MaxQueued {
			t.Errorf("%d dropped; the trace has %d dropped and %d jobs", w.Dropped(), tr.Dropped, len(tr.Jobs))
		}
		if c := tr.Circuits[0]; c.SRSBytes != trace.MaxQueued+6 || c.PCEFile || strings.Count(d.String(), `"srs_bytes"`) != 2 {
			t.Errorf("want the first and the last circuit record, got %+v", c)
		}
	})
}

func TestCloseGivesUpOnAStuckDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{stuck: make(chan struct{})}
		defer close(d.stuck)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := trace.NewWriter(d, trace.Header{}).Close(ctx); err == nil || !strings.Contains(err.Error(), "gave up") {
			t.Errorf("got %v", err)
		}
	})
}

func TestTraceIsWholeWhereverTheDiskFilled(t *testing.T) {
	for room := 0; room < 700; room += 3 {
		synctest.Test(t, func(t *testing.T) {
			d := &disk{room: room}
			w := trace.NewWriter(d, trace.Header{Budget: 9})
			w.Circuit(small)
			for i := range int64(12) {
				if i == 10 {
					d.makeRoom()
				}
				w.Job(trace.Job{Seq: i, Circuit: "small"})
				if i%3 == 0 {
					synctest.Wait()
				}
			}
			if err := w.Close(context.Background()); !errors.Is(err, errFull) {
				t.Errorf("room %d: Close returned %v", room, err)
			}
			tr := mustRead(t, d.String())
			if tr.Dropped != w.Dropped() || len(tr.Jobs)+int(tr.Dropped) != 12 || len(tr.Circuits) != 1 || tr.Settings.Budget != 9 {
				t.Fatalf("room %d, %d dropped:\n%s", room, w.Dropped(), d)
			}
		})
	}
}

type panicking struct{}

func (panicking) Write([]byte) (int, error) { panic("boom") }

func TestPanicInTheUsersWriterIsAnError(t *testing.T) {
	if err := trace.NewWriter(panicking{}, trace.Header{}).Close(context.Background()); err == nil || !strings.Contains(err.Error(), "boom") {
		t.Errorf("got %v", err)
	}
}

func TestAnyTextIsReadBack(t *testing.T) {
	var out bytes.Buffer
	w := trace.NewWriter(&out, trace.Header{})
	id := "\"\n\\<b>\x00é" + `{"type":"header",`
	w.Job(trace.Job{ID: id, Circuit: "small"})
	w.Job(trace.Job{Seq: 1, ID: strings.Repeat("\x01", 2*workload.MaxLineBytes), Circuit: "small"})
	if err := errors.Join(w.Close(context.Background()), w.Close(context.Background())); err != nil {
		t.Fatal(err)
	}
	if jobs := mustRead(t, out.String()).Jobs; jobs[0].ID != id || len(jobs[1].ID) != trace.MaxText {
		t.Errorf("IDs are %q and %d bytes", jobs[0].ID, len(jobs[1].ID))
	}
}

func TestNilWriterCostsNothing(t *testing.T) {
	var w *trace.Writer
	allocs := testing.AllocsPerRun(10, func() {
		w.Circuit(small)
		w.Job(trace.Job{})
		w.Partition(trace.Partition{})
	})
	if allocs != 0 || w.Dropped() != 0 || w.Close(context.Background()) != nil {
		t.Errorf("%v allocations", allocs)
	}
}

func BenchmarkWritePartition(b *testing.B) {
	w := trace.NewWriter(io.Discard, trace.Header{})
	defer w.Close(context.Background())
	for b.Loop() {
		w.Partition(trace.Partition{Seq: 1, Admitted: ms, Started: 2 * ms, Ended: time.Hour})
	}
}
