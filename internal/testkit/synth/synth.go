// Package synth writes SRS and PCE files of any size that pass validation, for
// tests, benchmarks and demonstrations. Nothing can be proved with them.
//
// It shares no code with the readers, so each is a check on the other.
package synth

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"math/rand/v2"
	"os"
)

const bufferBytes = 256 << 10

// A stream leaves errors to Flush: a bufio.Writer keeps its first.
type stream struct {
	*bufio.Writer
}

func newStream(w io.Writer) stream { return stream{bufio.NewWriterSize(w, bufferBytes)} }

func (s stream) put(b []byte) bool {
	_, err := s.Write(b)
	return err == nil
}

// repeat writes n bytes of the pattern, over and over.
func (s stream) repeat(pattern []byte, n int64) {
	for n > 0 && s.put(pattern[:min(n, int64(len(pattern)))]) {
		n -= int64(len(pattern))
	}
}

func (s stream) u32(v int64) { s.put(binary.LittleEndian.AppendUint32(s.AvailableBuffer(), uint32(v))) }

func (s stream) u64(v int64) { s.put(binary.LittleEndian.AppendUint64(s.AvailableBuffer(), uint64(v))) }

// indexes writes a PCE vector of n 32-bit elements.
func (s stream) indexes(n int64, element func(i int64) int64) {
	s.u64(n)
	b := make([]byte, 0, 4096)
	for i := int64(0); i < n; {
		for b = b[:0]; i < n && len(b) < cap(b); i++ {
			b = binary.LittleEndian.AppendUint32(b, uint32(element(i)))
		}
		if !s.put(b) {
			return
		}
	}
}

// noise returns seeded random numbers of the given width, with the byte at top
// masked so that each is within its field.
func noise(width, top int) []byte {
	b := make([]byte, 256*width)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	for i := top; i < len(b); i += width {
		b[i] &= 0x0f
	}
	return b
}

func writeFile(path string, write func(io.Writer) error) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// WriteSRS writes a .params file of at most the given size, and within 96 bytes
// of it. The points are well formed but not on the curve.
func WriteSRS(path string, bytes int64) error {
	const (
		g1, key, counts = 96, 864, 6 * 4
		ic              = 2
		least           = key + counts + ic*g1
	)
	if bytes < least || bytes > math.MaxUint32*g1 {
		return fmt.Errorf("no synthetic SRS has %d bytes: the range is %d to %d", bytes, least, int64(math.MaxUint32*g1))
	}
	// Roughly a real key's proportions, in units of one G1 point.
	units := (bytes - least) / g1
	h := int64(1)<<(bits.Len64(uint64(units/3+1))-1) - 1
	l, b := (units-h)/3, (units-h)/9
	a := units - h - l - 3*b

	return writeFile(path, func(w io.Writer) error {
		s, coordinates := newStream(w), noise(48, 0)
		s.repeat(coordinates, key)
		for _, section := range []struct{ n, width int64 }{{ic, g1}, {h, g1}, {l, g1}, {a, g1}, {b, g1}, {b, 2 * g1}} {
			s.put(binary.BigEndian.AppendUint32(nil, uint32(section.n)))
			s.repeat(coordinates, section.n*section.width)
		}
		return s.Flush()
	})
}

// WritePCEFile is WritePCE to a file.
func WritePCEFile(path string, bytes int64) error {
	return writeFile(path, func(w io.Writer) error { return WritePCE(w, bytes) })
}

const (
	pceInputs = 2
	termBytes = 4 + 32
)

// termsPerRow, for A, B and C, is close to PoRep's 5.5 in all.
var termsPerRow = [3]int64{3, 1, 1}

// pceBytes is the size of a file with as many auxiliary variables as rows.
func pceBytes(rows int64) int64 {
	terms := rows * (termsPerRow[0] + termsPerRow[1] + termsPerRow[2])
	return 176 + 12*(rows+1) + termBytes*terms + 8*(1+2*((rows+63)/64))
}

// WritePCE writes a PCE of at most the given size, and within 36 bytes of it.
func WritePCE(w io.Writer, bytes int64) error {
	least, most := pceBytes(1), pceBytes(1<<30)
	if bytes < least || bytes > most {
		return fmt.Errorf("no synthetic PCE has %d bytes: the range is %d to %d", bytes, least, most)
	}
	rows := (bytes/(pceBytes(64)-pceBytes(0)) + 1) * 64
	for pceBytes(rows) > bytes {
		rows--
	}
	// What is left over lengthens the last row of C.
	nonzeros := [3]int64{rows * termsPerRow[0], rows * termsPerRow[1], rows*termsPerRow[2] + (bytes-pceBytes(rows))/termBytes}

	s, values := newStream(w), noise(32, 31)
	s.put([]byte("PCE\x02"))
	for _, v := range []int64{2, pceInputs, rows, rows} {
		s.u32(v)
	}
	s.u64(nonzeros[0] + nonzeros[1] + nonzeros[2])
	s.u32(0)
	for m, n := range nonzeros {
		width := termsPerRow[m]
		s.indexes(rows+1, func(row int64) int64 {
			if row == rows {
				return n
			}
			return row * width
		})
		s.indexes(n, func(k int64) int64 { return column(k, width, rows) })
		s.u64(n)
		s.repeat(values, 32*n)
	}
	s.bitmap(rows, true)
	s.bitmap(pceInputs, false)
	s.bitmap(rows, true)
	return s.Flush()
}

// column gives each row its own auxiliary variable first, so that all of them
// occur, and then scattered ones, so that validation meets cache misses.
func column(k, width, rows int64) int64 {
	row := uint32(k) / uint32(width)
	if int64(row)*width == k && int64(row) < rows {
		return pceInputs + int64(row)
	}
	return pceInputs + int64(uint32(k)*2654435761)*rows>>32
}

// bitmap writes n bits, all set or all clear.
func (s stream) bitmap(n int64, set bool) {
	words, popcount := (n+63)/64, int64(0)
	if set {
		popcount = n
	}
	s.u64(words)
	for i := range words {
		s.u64(1<<min(max(popcount-64*i, 0), 64) - 1)
	}
	s.u64(n)
	s.u64(popcount)
}
