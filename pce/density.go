package pce

import (
	"encoding/binary"
	"math/bits"

	"github.com/headroom-go/headroom/internal/sys/offheap"
)

// Density says which variables occur in A and B, and so which points of the
// parameters a prover needs.
type Density struct {
	AAux   Bitmap // auxiliary variables in A
	BInput Bitmap // inputs in B
	BAux   Bitmap // auxiliary variables in B
}

// A Bitmap holds bit i in byte i/8, lowest bit first, padded with zeros to a
// multiple of 8 bytes.
type Bitmap []byte

// Has reports whether bit i is set. It panics if i is out of range.
func (b Bitmap) Has(i int) bool { return b[i>>3]&(1<<(i&7)) != 0 }

// Count returns the number of bits set.
func (b Bitmap) Count() int {
	n := 0
	for ; len(b) >= wordBytes; b = b[wordBytes:] {
		n += bits.OnesCount64(binary.LittleEndian.Uint64(b))
	}
	return n
}

func (b Bitmap) set(i uint32) { b[i>>3] |= 1 << (i & 7) }

func bitmapWords(bitLen int) int64 { return (int64(bitLen) + 63) / 64 }

// newDensity returns empty bitmaps, and the region to free when done with them.
func newDensity(numInputs, numAux int) (Density, *offheap.Region, error) {
	inputs, aux := wordBytes*bitmapWords(numInputs), wordBytes*bitmapWords(numAux)
	region, err := offheap.Alloc(inputs + 2*aux)
	if err != nil {
		return Density{}, nil, err
	}
	b := region.Bytes()
	return Density{AAux: b[:aux], BInput: b[aux : aux+inputs], BAux: b[aux+inputs:]}, region, nil
}

func (d Density) inFileOrder() [3]Bitmap { return [3]Bitmap{d.AAux, d.BInput, d.BAux} }

// A tracker records the columns of one matrix. A nil bitmap is one that the
// format does not keep.
type tracker struct {
	numInputs   uint32
	inputs, aux Bitmap
}

// trackers returns those of A, B and C, which share no memory.
func (d Density) trackers(numInputs int) [3]tracker {
	n := uint32(numInputs)
	return [3]tracker{{n, nil, d.AAux}, {n, d.BInput, d.BAux}, {n, nil, nil}}
}

func (t *tracker) mark(col uint32) {
	if col >= t.numInputs {
		if t.aux != nil {
			t.aux.set(col - t.numInputs)
		}
	} else if t.inputs != nil {
		t.inputs.set(col)
	}
}
