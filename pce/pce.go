// Package pce reads and writes PCE files: the three sparse matrices A, B and C of
// a circuit's constraint system over the BLS12-381 scalar field, in version 2 of
// cuzk's format.
//
// Each constraint is one row of all three. With the witness w (the inputs, of
// which the first is 1, then the auxiliary values), a row holds when
// (A·w)(B·w) = C·w. A prover that has the matrices computes those products
// directly instead of running the circuit again.
//
// [Load] copies a file into read-only memory outside the Go heap and validates
// all of it, so a loaded [PCE] can be indexed without further checks. [Verify]
// validates without keeping the copy, and [Inspect] reads only the counts.
// [Build] makes a file from a circuit's rows.
package pce

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"unsafe"

	"github.com/headroom-go/headroom/internal/sys/atomicfile"
	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/sys/offheap"
)

// ErrCorrupt is wrapped by every error about a file's content, as opposed to a
// failure to read it. Such an error says what the file seems to be, and what to do.
var ErrCorrupt = errors.New("corrupt PCE")

var format = binfile.Format{Kind: binfile.PCE, Corrupt: ErrCorrupt, Remedy: "delete it, and extract or copy it again"}

// A PCE is a validated file in memory. It is safe for concurrent use. Its
// matrices and bitmaps are views: writing to one, or using one after Close,
// crashes the process.
type PCE struct {
	layout layout
	region *offheap.Region
}

// Load reads and validates a PCE file. It allocates the file's size, and only once
// every count is known to fit the file. It stops early if ctx ends.
func Load(ctx context.Context, path string) (*PCE, error) {
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 {
		return nil, errors.New("a PCE can be loaded only on a little-endian machine")
	}
	p := &PCE{region: new(offheap.Region)}
	if err := format.Use(path, func(f binfile.File) error { return p.read(ctx, f, f.Size) }); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *PCE) read(ctx context.Context, r io.ReaderAt, size int64) (err error) {
	c := binfile.NewCursor(r, size, ErrCorrupt)
	if p.layout, err = readLayout(c); err != nil {
		return err
	}
	region, err := offheap.Filled(size, func(image []byte) error {
		c.CopyFields(image)
		// The bitmaps are computed in their place in the copy and then compared with
		// the file's, so validating needs no memory beyond the copy.
		return p.layout.validate(ctx, r, image, p.layout.density(image))
	})
	if err == nil {
		p.region = region
	}
	return err
}

// Close frees the memory. Calling it again is harmless.
func (p *PCE) Close() error { return p.region.Free() }

// Size returns the size of the file, which is also the memory held.
func (p *PCE) Size() int64 { return p.layout.Size }

// Info returns the dimensions.
func (p *PCE) Info() Info { return p.layout.Info }

// Matrices returns A, B and C. They have no rows after Close.
func (p *PCE) Matrices() (a, b, c Matrix) {
	image := p.region.Bytes()
	matrix := func(m matrixLayout) Matrix {
		return Matrix{view[uint32](m.rowPtrs, image), view[uint32](m.cols, image), view[Scalar](m.vals, image)}
	}
	return matrix(p.layout.matrices[0]), matrix(p.layout.matrices[1]), matrix(p.layout.matrices[2])
}

// view relies on the format's 4-byte alignment; a Scalar is bytes and needs none.
func view[T uint32 | Scalar](a binfile.Array, image []byte) []T {
	b := a.In(image)
	if len(b) == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&b[0])), a.Len)
}

// Density returns which variables occur in A and B. The bitmaps are empty after Close.
func (p *PCE) Density() Density { return p.layout.density(p.region.Bytes()) }

// WriteTo writes the bytes of the file that p was loaded from.
func (p *PCE) WriteTo(w io.Writer) (int64, error) {
	image := p.region.Bytes()
	if image == nil {
		return 0, fs.ErrClosed
	}
	n, err := w.Write(image)
	return int64(n), err
}

// WriteFile replaces path with what write writes, atomically and durably: a
// failure, a panic or a crash leaves the old file, never part of the new one.
// Several processes may write the same path at once. The temporary files of
// writers that died are removed. A symbolic link is written through, and kept.
// Usually write calls [Build] or [PCE.WriteTo].
func WriteFile(path string, write func(io.Writer) error) error {
	return atomicfile.Write(path, write)
}

// A Matrix is a view of a sparse matrix in compressed-row form. Row i is the
// elements of Cols and Vals from RowPtrs[i] up to RowPtrs[i+1].
type Matrix struct {
	RowPtrs []uint32
	Cols    []uint32 // indexes into the witness, in no particular order within a row
	Vals    []Scalar
}

// Rows returns the number of rows.
func (m Matrix) Rows() int { return max(len(m.RowPtrs)-1, 0) }

// Row returns the columns and values of row i. It panics if i is out of range.
func (m Matrix) Row(i int) (cols []uint32, vals []Scalar) {
	from, to := m.RowPtrs[i], m.RowPtrs[i+1]
	return m.Cols[from:to:to], m.Vals[from:to:to]
}
