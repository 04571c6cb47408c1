package srs

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/sys/offheap"
	"github.com/headroom-go/headroom/internal/testkit/fixture"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

// A smallFile is a parameter file in which every point is different.
type smallFile struct {
	data   []byte
	owner  []string // the section of each byte
	counts []int    // the offset of each count
	points [BG2 + 1][][]byte
	keyEnd int
	body   int
}

func newSmallFile() *smallFile {
	f := new(smallFile)
	put := func(section string, b []byte) {
		f.data = append(f.data, b...)
		for range b {
			f.owner = append(f.owner, section)
		}
	}
	count := func(section string, n int) {
		f.counts = append(f.counts, len(f.data))
		put(section, binary.BigEndian.AppendUint32(nil, uint32(n)))
	}
	for s, part := range []struct {
		name     string
		n, width int
	}{
		{"alpha_g1", 1, 96}, {"beta_g1", 1, 96}, {"beta_g2", 1, 192}, {"gamma_g2", 1, 192}, {"delta_g1", 1, 96}, {"delta_g2", 1, 192},
		{"ic", 2, 96}, {"h", 3, 96}, {"l", 5, 96}, {"a", 4, 96}, {"b_g1", 1, 96}, {"b_g2", 1, 192},
	} {
		if Section(s) >= IC {
			count(part.name, part.n)
		}
		for i := range part.n {
			point := bytes.Repeat([]byte{byte(s + 1), byte(0xf0 + i)}, part.width/2)
			f.points[s] = append(f.points[s], point)
			put(part.name, point)
		}
		if Section(s) == IC {
			f.keyEnd = len(f.data)
		}
	}
	f.body = len(f.data)
	put("trailer", bytes.Repeat([]byte{0xee}, 64))
	count("trailer", 1)
	put("trailer", bytes.Repeat([]byte{0xdd}, 544))
	return f
}

func writeTemp(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// noLeaks fails the test if it leaves memory mapped or a goroutine running.
func noLeaks(t *testing.T) {
	t.Helper()
	before, running := offheap.Mapped(), goleak.IgnoreCurrent()
	t.Cleanup(func() {
		if n := offheap.Mapped() - before; n != 0 {
			t.Errorf("%d bytes are still mapped", n)
		}
		goleak.VerifyNone(t, running)
	})
}

func mustLoad(t *testing.T, path string, opts ...Option) *SRS {
	t.Helper()
	s, err := Load(t.Context(), path, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func wantCorrupt(t *testing.T, err error, parts ...string) {
	t.Helper()
	if !errors.Is(err, ErrCorrupt) {
		t.Fatalf("got %v, want ErrCorrupt with %q", err, parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Fatalf("%q lacks %q", err, part)
		}
	}
}

func TestLoadGivesEveryPointOfEverySection(t *testing.T) {
	noLeaks(t)
	f := newSmallFile()
	s := mustLoad(t, writeTemp(t, "x.params", f.data))
	want := Info{Size: int64(len(f.data)), IC: 2, H: 3, L: 5, A: 4, BG1: 1, BG2: 1, Contributions: 1}
	if s.Info() != want || s.Size() != want.Size || !bytes.Equal(s.Bytes(), f.data) {
		t.Errorf("got %+v, want %+v and the file's bytes", s.Info(), want)
	}
	for section := AlphaG1; section <= BG2; section++ {
		got, want := s.Points(section), f.points[section]
		if got.Len() != len(want) || !bytes.Equal(got.Bytes(), bytes.Join(want, nil)) {
			t.Fatalf("%v: wrong points", section)
		}
		for i := range want {
			if !bytes.Equal(got.At(i), want[i]) {
				t.Errorf("%v: wrong point %d", section, i)
			}
		}
	}
	if n := testing.AllocsPerRun(10, func() { s.Points(H).At(1) }); n != 0 {
		t.Errorf("reading a point allocates %v times", n)
	}
}

func TestACutAtAnyOffsetNamesTheFileAndSection(t *testing.T) {
	noLeaks(t)
	f := newSmallFile()
	path := writeTemp(t, "cut.params", f.data)
	for n := len(f.data) - 1; n >= 0; n-- {
		if err := os.Truncate(path, int64(n)); err != nil {
			t.Fatal(err)
		}
		if n == f.body {
			if s := mustLoad(t, path); s.Info().Contributions != 0 {
				t.Errorf("a file without a trailer has %d contributions", s.Info().Contributions)
			}
			continue
		}
		_, err := Load(t.Context(), path)
		wantCorrupt(t, err, path, "section "+f.owner[n]+":")
		_, err = Inspect(path)
		wantCorrupt(t, err, path, "section "+f.owner[n]+":")
	}
}

func TestAVerifyingKeyCanBeInspectedButNotLoaded(t *testing.T) {
	f := newSmallFile()
	for _, name := range []string{"key.vk", "key"} {
		path := writeTemp(t, name, f.data[:f.keyEnd])
		if got, err := Inspect(path); err != nil || got != (Info{Size: int64(f.keyEnd), VerifyingKey: true, IC: 2}) {
			t.Errorf("Inspect: %+v, %v", got, err)
		}
		if got, err := Verify(t.Context(), path); err != nil || !got.VerifyingKey {
			t.Errorf("Verify: %+v, %v", got, err)
		}
		_, err := Load(t.Context(), path)
		wantCorrupt(t, err, "verifying key")
	}
}

// mappedWatcher records the most memory mapped at any read.
type mappedWatcher struct {
	*bytes.Reader
	most int64
}

func (w *mappedWatcher) ReadAt(b []byte, offset int64) (int, error) {
	w.most = max(w.most, offheap.Mapped())
	return w.Reader.ReadAt(b, offset)
}

func TestACountLargerThanTheFileIsRefusedBeforeAllocating(t *testing.T) {
	f := newSmallFile()
	for _, offset := range f.counts {
		// 1<<27 points are a multiple of 2^32 bytes, so 32-bit arithmetic would see none.
		for _, count := range []uint32{1000, 1 << 27, math.MaxUint32} {
			data := bytes.Clone(f.data)
			binary.BigEndian.PutUint32(data[offset:], count)
			r := &mappedWatcher{Reader: bytes.NewReader(data)}
			wantCorrupt(t, new(SRS).read(t.Context(), r, r.Size(), options{}), "section "+f.owner[offset]+":", fmt.Sprint(count))
			if r.most != offheap.Mapped() {
				t.Fatalf("%d bytes were mapped for a bad count in %s", r.most, f.owner[offset])
			}
		}
	}
}

func TestBytesAfterTheTrailerAreAnError(t *testing.T) {
	_, err := Load(t.Context(), writeTemp(t, "x.params", append(newSmallFile().data, '\n')))
	wantCorrupt(t, err, "trailer", "1 stray")
}

func TestAFlagBitInAnySectionIsAnError(t *testing.T) {
	noLeaks(t)
	f := newSmallFile()
	for section, points := range f.points {
		for _, flag := range []byte{0x80, 0x40, 0x20} {
			data := bytes.Clone(f.data)
			data[bytes.Index(data, points[len(points)-1])] |= flag
			path := writeTemp(t, "x.params", data)
			_, err := Load(t.Context(), path)
			wantCorrupt(t, err, fmt.Sprintf("section %v:", Section(section)), fmt.Sprintf("%#x", flag))
			_, err = Verify(t.Context(), path)
			wantCorrupt(t, err, fmt.Sprintf("section %v:", Section(section)))
		}
	}
}

func TestWithDigestCatchesWhatTheLayoutCannot(t *testing.T) {
	noLeaks(t)
	f := newSmallFile()
	digest, err := Digest(t.Context(), bytes.NewReader(f.data))
	if err != nil {
		t.Fatal(err)
	}
	good := writeTemp(t, "x.params", f.data)
	mustLoad(t, good, WithDigest(" "+strings.ToUpper(digest)+"\r\n"))

	flipped := bytes.Clone(f.data)
	flipped[f.body-1] ^= 1
	for _, data := range [][]byte{flipped, f.data[:f.body]} {
		_, err := Load(t.Context(), writeTemp(t, "x.params", data), WithDigest(digest))
		wantCorrupt(t, err, digest)
	}
	for _, bad := range []string{"", "xyz", digest[2:], digest + "00"} {
		if _, err := Load(t.Context(), good, WithDigest(bad)); err == nil || errors.Is(err, ErrCorrupt) {
			t.Errorf("digest %q: got %v, want an error that does not blame the file", bad, err)
		}
	}
}

func TestDigestIsAPrefixOfBLAKE2b512(t *testing.T) {
	// The test vector in RFC 7693, appendix A.
	if got, err := Digest(t.Context(), strings.NewReader("abc")); err != nil || got != "ba80a53f981c4d0d6a2797b69f12f6e9" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestACancelledLoadLeavesNothing(t *testing.T) {
	noLeaks(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Load(ctx, writeTemp(t, "x.params", newSmallFile().data)); !errors.Is(err, context.Canceled) {
		t.Errorf("Load: %v", err)
	}
	if _, err := Digest(ctx, strings.NewReader("abc")); !errors.Is(err, context.Canceled) {
		t.Errorf("Digest: %v", err)
	}
}

func TestAMissingFileIsNotCorrupt(t *testing.T) {
	if _, err := Load(t.Context(), filepath.Join(t.TempDir(), "none")); !errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) {
		t.Error(err)
	}
}

func TestChangingTheFileDoesNotTouchALoadedSRS(t *testing.T) {
	path := filepath.Join(t.TempDir(), "x.params")
	if err := synth.WriteSRS(path, 3<<20); err != nil {
		t.Fatal(err)
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	s := mustLoad(t, path)
	for i, change := range []func() error{
		func() error { return os.WriteFile(path, make([]byte, len(want)), 0o600) },
		func() error { return os.Truncate(path, 100) },
		func() error { return os.Rename(writeTemp(t, "other", []byte("other")), path) },
		func() error { return os.Remove(path) },
	} {
		if err := change(); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(s.Bytes(), want) {
			t.Fatalf("change %d reached the loaded copy", i)
		}
	}
}

func TestALoadedSRSIsReadOnly(t *testing.T) {
	s := mustLoad(t, writeTemp(t, "x.params", newSmallFile().data))
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() == nil {
			t.Error("the write did not fault")
		}
	}()
	s.Points(H).At(0)[0] = 1
}

func TestAClosedSRSIsEmpty(t *testing.T) {
	noLeaks(t)
	s := mustLoad(t, writeTemp(t, "x.params", newSmallFile().data))
	if err := errors.Join(s.Close(), s.Close()); err != nil {
		t.Fatal(err)
	}
	if s.Bytes() != nil || s.Points(H).Len() != 0 {
		t.Error("freed memory is still reachable")
	}
}

func TestZerosAtTheEndOfADownloadAreFoundByInspectAndNameTheirSection(t *testing.T) {
	noLeaks(t)
	f := newSmallFile()
	for section, points := range f.points {
		data := bytes.Clone(f.data[:f.body])
		from := bytes.Index(data, points[len(points)-1])
		clear(data[from:])
		path, want := writeTemp(t, "x.params", data), fmt.Sprintf("section %v:", Section(section))
		if Section(section) == AlphaG1 {
			want = "seems to be zeros"
		}
		_, err := Inspect(path)
		wantCorrupt(t, err, want, "zeros", "download")
		_, err = Load(t.Context(), path)
		wantCorrupt(t, err, want)
	}
}

func TestAZeroPointWithinAnArrayIsAnErrorButZerosWithinAPointAreNot(t *testing.T) {
	noLeaks(t)
	f := newSmallFile()
	at := bytes.Index(f.data, f.points[L][2])
	point := f.data[at : at+g1Bytes]
	clear(point[:g1Bytes-1])
	mustLoad(t, writeTemp(t, "x.params", f.data))
	clear(point)
	path := writeTemp(t, "x.params", f.data)
	_, err := Load(t.Context(), path)
	wantCorrupt(t, err, "section l: point 2 is all zeros")
	_, err = Verify(t.Context(), path)
	wantCorrupt(t, err, "section l: point 2 is all zeros")
}

// readCounter counts the bytes read.
type readCounter struct {
	io.ReaderAt
	bytes int
}

func (r *readCounter) ReadAt(b []byte, offset int64) (int, error) {
	r.bytes += len(b)
	return r.ReaderAt.ReadAt(b, offset)
}

func TestFindingTheLayoutReadsUnder2KiB(t *testing.T) {
	f := newSmallFile()
	r := &readCounter{ReaderAt: bytes.NewReader(f.data)}
	if _, err := readLayout(binfile.NewCursor(r, int64(len(f.data)), ErrCorrupt), true); err != nil || r.bytes >= 2048 {
		t.Errorf("%d of %d bytes were read: %v", r.bytes, len(f.data), err)
	}
}

func TestAnErrorSaysWhatTheFileSeemsToBeAndWhatToDo(t *testing.T) {
	f := newSmallFile()
	for content, want := range map[string][]string{
		string(f.data[:2000]):  {"cut short", "incomplete or damaged", "download it again"},
		"zkey\x01\x00\x00\x00": {"not Groth16 parameters", "snarkjs proving key", "loader of its own"},
		"PCE\x02\x02\x00":      {"seems to be a PCE", "pce_file"},
	} {
		path := writeTemp(t, "x.params", []byte(content))
		_, err := Inspect(path)
		wantCorrupt(t, err, want...)
		_, err = Load(t.Context(), path)
		wantCorrupt(t, err, want...)
	}
}

func TestZcashParametersLoad(t *testing.T) {
	s := mustLoad(t, fixture.Sample(t, "sapling-output.params"), WithDigest("657e3d38dbb5cb5e7dd2970e8b03d69b"))
	if want := (Info{Size: 3592860, IC: 6, H: 8191, L: 7821, A: 6298, BG1: 4850, BG2: 4850, Contributions: 97}); s.Info() != want {
		t.Errorf("got %+v, want %+v", s.Info(), want)
	}
	if last := s.Bytes()[s.Size()-contributionBytes:]; !bytes.HasPrefix(last, s.Points(DeltaG1).At(0)) {
		t.Error("the last contribution does not start with delta_g1")
	}
}

func FuzzParams(f *testing.F) {
	fix := newSmallFile()
	for _, data := range [][]byte{fix.data, fix.data[:fix.body], fix.data[:fix.keyEnd], make([]byte, 888), make([]byte, 956)} {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		before := offheap.Mapped()
		var s SRS
		if err := s.read(t.Context(), bytes.NewReader(data), int64(len(data)), options{}); err != nil {
			wantCorrupt(t, err, "section ")
		} else {
			i := s.Info()
			body := 888 + 96*(i.IC+i.H+i.L+i.A+i.BG1) + 192*i.BG2
			if len(data) != body && len(data) != body+68+544*i.Contributions || !bytes.Equal(s.Bytes(), data) {
				t.Errorf("%d bytes were read as %+v", len(data), i)
			}
			for section := AlphaG1; section <= BG2; section++ {
				for p, n := s.Points(section), 0; n < p.Len(); n++ {
					if p.At(n)[0] >= 0x20 {
						t.Errorf("%v: point %d has a flag", section, n)
					}
				}
			}
			s.Close()
		}
		if offheap.Mapped() != before {
			t.Error("memory is still mapped")
		}
	})
}
