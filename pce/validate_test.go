package pce

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"testing"

	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/sys/offheap"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

// cubicSections says where each section of the cubic circuit's file starts. All
// but the header start with a count.
var cubicSections = []struct {
	offset int
	name   string
}{
	{0, "header"},
	{32, "A.row_ptrs"}, {64, "A.cols"}, {100, "A.vals"},
	{332, "B.row_ptrs"}, {364, "B.cols"}, {384, "B.vals"},
	{488, "C.row_ptrs"}, {520, "C.cols"}, {540, "C.vals"},
	{644, "a_aux"}, {676, "b_input"}, {708, "b_aux"},
}

func TestACutAtAnyOffsetNamesTheFileAndSection(t *testing.T) {
	noLeaks(t)
	data := cubic().bytes()
	path := writeTemp(t, data)
	section := len(cubicSections) - 1
	for n := len(data) - 1; n >= 0; n-- {
		if n < cubicSections[section].offset {
			section--
		}
		if err := os.Truncate(path, int64(n)); err != nil {
			t.Fatal(err)
		}
		_, err := Load(t.Context(), path)
		wantCorrupt(t, err, path, "section "+cubicSections[section].name+": cut short")
		_, err = Inspect(path)
		wantCorrupt(t, err, path, "section "+cubicSections[section].name+": cut short")
	}
}

// mappedWatcher records the memory mapped at the last read.
type mappedWatcher struct {
	*bytes.Reader
	mapped atomic.Int64
}

func (w *mappedWatcher) ReadAt(b []byte, offset int64) (int, error) {
	w.mapped.Store(offheap.Mapped())
	return w.Reader.ReadAt(b, offset)
}

func TestACountLargerThanTheFileIsRefusedBeforeAllocating(t *testing.T) {
	for _, section := range cubicSections[1:] {
		// Times an element's size, the middle two wrap around to 0.
		for _, count := range []uint64{1000, 1 << 62, 1 << 63, math.MaxUint64} {
			data := cubic().bytes()
			binary.LittleEndian.PutUint64(data[section.offset:], count)
			r := &mappedWatcher{Reader: bytes.NewReader(data)}
			wantCorrupt(t, new(PCE).read(t.Context(), r, r.Size()), "section "+section.name+":", fmt.Sprint(count))
			if r.mapped.Load() != offheap.Mapped() {
				t.Fatalf("memory was mapped for a bad count in %s", section.name)
			}
		}
	}
}

func TestLoadingMapsNothingButTheCopy(t *testing.T) {
	before := offheap.Mapped()
	r := &mappedWatcher{Reader: bytes.NewReader(cubic().bytes())}
	var p PCE
	if err := p.read(t.Context(), r, r.Size()); err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	if got := r.mapped.Load() - before; got != r.Size() {
		t.Errorf("%d bytes were mapped for a file of %d", got, r.Size())
	}
}

func rawScalar(limbs ...uint64) (b []byte) {
	for _, limb := range limbs {
		b = binary.LittleEndian.AppendUint64(b, limb)
	}
	return b
}

func TestEveryRuleOfTheFormatIsChecked(t *testing.T) {
	noLeaks(t)
	for _, c := range []struct {
		offset int
		put    []byte
		want   string
	}{
		{0, []byte("GIF8"), "header: starts with"},
		{3, []byte{1}, "another version"},
		{4, []byte{3}, "header: version 3"},
		{8, []byte{3}, "b_input: bit_len is 2, but there are 3"},
		{12, []byte{65}, "a_aux: 1 words, but 65 variables need 2"},
		{16, []byte{4}, "A.row_ptrs: 6 entries, but 4 constraints need 5"},
		{20, []byte{14}, "header: total_nnz is 14, but the matrices hold 13"},
		{40, []byte{1}, "A.row_ptrs: starts at 1"},
		{48, []byte{6}, "A.row_ptrs: entry 3 falls from 6 to 5"},
		{60, []byte{6}, "A.row_ptrs: ends at 6, but the matrix has 7"},
		{516, []byte{4}, "C.row_ptrs: ends at 4"},
		{76, []byte{5}, "A.cols: entry 1 is column 5, but there are 5"},
		{536, []byte{255, 255, 255, 255}, "C.cols: entry 2"},
		{100, []byte{6}, "A.vals: 6 values for 7 columns"},
		{140, rawScalar(r0, r1, r2, r3), "A.vals: value 1 is not below"},
		{392, rawScalar(0, r1+1, r2, r3), "B.vals: value 0"},
		{612, rawScalar(0, 0, 0, r3+1), "C.vals: value 2"},
		{652, []byte{0b1111}, "a_aux: spare bit 3"},
		{652, []byte{0b101}, "a_aux: bit 1 is clear"},
		{684, []byte{0b11}, "b_input: bit 1 is set"},
		{716, []byte{0b10}, "b_aux: bit 0 is clear"}, // the popcount still agrees
		{380, []byte{1}, "b_input: bit 0 is set"},    // the matrix changes, not the bitmap
		{724, []byte{4}, "b_aux: bit_len is 4"},
		{700, []byte{2}, "b_input: popcount is 2, but 1"},
		{740, []byte{0}, "b_aux: followed by 1 stray"},
	} {
		data := cubic().bytes()
		data = append(data[:c.offset], append(c.put, data[min(c.offset+len(c.put), len(data)):]...)...)
		path := writeTemp(t, data)
		_, err := Load(t.Context(), path)
		wantCorrupt(t, err, path, c.want)
		_, err = Verify(t.Context(), path)
		wantCorrupt(t, err, path, c.want)
	}
}

func TestTheLargestValuesAndAnyReservedFieldAreAccepted(t *testing.T) {
	data := cubic().bytes()
	copy(data[28:], "resv")
	copy(data[108:], rawScalar(r0-1, r1, r2, r3))
	copy(data[140:], rawScalar(math.MaxUint64, math.MaxUint64, r2-1, r3))
	var back bytes.Buffer
	if _, err := mustLoad(t, writeTemp(t, data)).WriteTo(&back); err != nil || !bytes.Equal(back.Bytes(), data) {
		t.Errorf("written back differently: %v", err)
	}
}

func TestChecksCarryOnFromOneReadToTheNext(t *testing.T) {
	var buf bytes.Buffer
	if err := synth.WritePCE(&buf, 13<<20); err != nil {
		t.Fatal(err)
	}
	data := buf.Bytes()
	l, err := readLayout(binfile.NewCursor(bytes.NewReader(data), int64(len(data)), ErrCorrupt))
	if err != nil {
		t.Fatal(err)
	}
	const entry = 1 << 16 // the first of the second read
	binary.LittleEndian.PutUint32(l.matrices[1].rowPtrs.In(data)[entry*indexBytes:], entry-2)
	_, err = loadBytes(data)
	wantCorrupt(t, err, "B.row_ptrs: entry 65536 falls from 65535 to 65534")
}

// Build makes only valid files, and a valid file is fixed by its rows. So a file
// that loads but is not what Build makes of its rows has slipped past a check.
func FuzzPCE(f *testing.F) {
	f.Add(cubic().bytes())
	f.Add(circuit{1, 0, nil}.bytes())
	f.Add(circuit{3, 67, [][3][]Term{{{term(69, -1), term(3, 2)}, {term(67, 0), term(2, 1)}}, {}}}.bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		before := offheap.Mapped()
		if p, err := loadBytes(data); err != nil {
			wantCorrupt(t, err, "section ")
		} else {
			if !bytes.Equal(p.region.Bytes(), data) {
				t.Error("the copy differs from the file")
			}
			if c := circuitOf(p); c.inputs > 0 {
				rebuilt := c.bytes()
				copy(rebuilt[28:32], data[28:]) // reserved
				if !bytes.Equal(rebuilt, data) {
					t.Error("an invalid file was accepted")
				}
			}
			p.Close()
		}
		if offheap.Mapped() != before {
			t.Error("memory is still mapped")
		}
	})
}
