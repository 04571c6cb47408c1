package pce

import (
	"encoding/binary"

	"github.com/headroom-go/headroom/internal/sys/binfile"
)

const (
	magic   = "PCE\x02"
	version = 2

	indexBytes = 4
	wordBytes  = 8
)

var (
	matrixNames = [3]string{"A", "B", "C"}
	bitmapNames = [3]string{"a_aux", "b_input", "b_aux"}
)

// Info holds the dimensions of a PCE.
type Info struct {
	Size           int64 // of the file, in bytes
	NumInputs      int   // including the constant 1
	NumAux         int
	NumConstraints int
	Nonzeros       int64 // in A, B and C together
}

func (i Info) bitLens() [3]int { return [3]int{i.NumAux, i.NumInputs, i.NumAux} }

// Inspect returns a file's dimensions after checking that its counts agree with
// each other and with its size. It does not read the matrices; [Verify] does.
func Inspect(path string) (Info, error) {
	return withLayout(path, func(binfile.File, *layout) error { return nil })
}

func withLayout(path string, use func(binfile.File, *layout) error) (Info, error) {
	var l layout
	err := format.Use(path, func(f binfile.File) (err error) {
		if l, err = readLayout(binfile.NewCursor(f, f.Size, ErrCorrupt)); err != nil {
			return err
		}
		return use(f, &l)
	})
	if err != nil {
		return Info{}, err
	}
	return l.Info, nil
}

// A layout is where each part of a file lies.
type layout struct {
	Info
	matrices [3]matrixLayout
	bitmaps  [3]bitmapLayout
}

type matrixLayout struct {
	rowPtrs, cols, vals binfile.Array
}

type bitmapLayout struct {
	words    binfile.Array
	bitLen   int
	popcount uint64
}

func (l *layout) density(image []byte) Density {
	return Density{l.bitmaps[0].words.In(image), l.bitmaps[1].words.In(image), l.bitmaps[2].words.In(image)}
}

func readLayout(c *binfile.Cursor) (layout, error) {
	const header = "header"
	var l layout
	u32 := func() uint32 { return binary.LittleEndian.Uint32(c.Field(header, 4)) }
	u64 := func(section string) uint64 { return binary.LittleEndian.Uint64(c.Field(section, 8)) }
	vector := func(section string, width int64) binfile.Array { return c.Array(section, u64(section), width) }

	l.Size = c.Left()
	start := string(c.Field(header, len(magic)))
	c.Require(start[:3] == magic[:3], header, "starts with %q, not %q", start, magic)
	c.Require(start == magic, header, "starts with %q, not %q, so it is of another version", start, magic)
	v := u32()
	c.Require(v == version, header, "version %d, but only version %d can be read", v, version)
	l.NumInputs, l.NumAux, l.NumConstraints = int(u32()), int(u32()), int(u32())
	totalNonzeros := u64(header)
	u32() // reserved

	for i, name := range matrixNames {
		m := &l.matrices[i]
		m.rowPtrs = vector(name+".row_ptrs", indexBytes)
		c.Require(m.rowPtrs.Len == int64(l.NumConstraints)+1, m.rowPtrs.Name,
			"%d entries, but %d constraints need %d", m.rowPtrs.Len, l.NumConstraints, l.NumConstraints+1)
		m.cols = vector(name+".cols", indexBytes)
		m.vals = vector(name+".vals", scalarBytes)
		c.Require(m.vals.Len == m.cols.Len, m.vals.Name, "%d values for %d columns", m.vals.Len, m.cols.Len)
		l.Nonzeros += m.cols.Len
	}
	c.Require(totalNonzeros == uint64(l.Nonzeros), header, "total_nnz is %d, but the matrices hold %d", totalNonzeros, l.Nonzeros)

	for i, name := range bitmapNames {
		b := &l.bitmaps[i]
		b.bitLen = l.bitLens()[i]
		b.words = vector(name, wordBytes)
		c.Require(b.words.Len == bitmapWords(b.bitLen), name,
			"%d words, but %d variables need %d", b.words.Len, b.bitLen, bitmapWords(b.bitLen))
		bitLen := u64(name)
		c.Require(bitLen == uint64(b.bitLen), name, "bit_len is %d, but there are %d variables", bitLen, b.bitLen)
		b.popcount = u64(name)
	}
	c.End(bitmapNames[2])
	return l, c.Err()
}
