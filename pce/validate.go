package pce

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"github.com/headroom-go/headroom/internal/sys/binfile"
)

// Verify validates a file exactly as [Load] does, without keeping it. It needs
// two bits of memory for each variable and a few small buffers.
func Verify(ctx context.Context, path string) (Info, error) {
	return withLayout(path, func(f binfile.File, l *layout) error {
		seen, region, err := newDensity(l.NumInputs, l.NumAux)
		if err != nil {
			return err
		}
		return errors.Join(l.validate(ctx, f, nil, seen), region.Free())
	})
}

// validate reads every array and checks it while it is in the processor's cache.
// The matrices are kept in image unless that is nil. seen starts empty and ends
// equal to the file's bitmaps.
func (l *layout) validate(ctx context.Context, r io.ReaderAt, image []byte, seen Density) error {
	// One worker reads all of a matrix's columns, so the bitmaps need no locks. Those
	// long tasks start first, and the values, most of the file, even out the load.
	var tasks []binfile.Task
	var checkers [3]matrixChecker
	for i, t := range seen.trackers(l.NumInputs) {
		checkers[i] = matrixChecker{matrixLayout: l.matrices[i], variables: uint64(l.NumInputs) + uint64(l.NumAux), seen: t}
		tasks = append(tasks, checkers[i].cols.InOrder(checkers[i].checkCols))
	}
	for i := range checkers {
		m := &checkers[i]
		tasks = append(tasks, m.rowPtrs.InOrder(m.checkRowPtrs))
		tasks = append(tasks, m.vals.InParts(m.checkVals)...)
	}
	if err := binfile.Scan(ctx, r, image, tasks...); err != nil {
		return err
	}

	for i, want := range seen.inFileOrder() {
		b := l.bitmaps[i]
		if err := binfile.Scan(ctx, r, nil, b.words.InOrder(checkBitmap(b, want))); err != nil {
			return err
		}
		if n := want.Count(); uint64(n) != b.popcount {
			return corruptf(b.words, "popcount is %d, but %d bits are set", b.popcount, n)
		}
	}
	return nil
}

func corruptf(a binfile.Array, format string, args ...any) error {
	return binfile.Corruptf(ErrCorrupt, a.Name, format, args...)
}

// A matrixChecker's checks are methods because the compiler does not inline the
// calls within a closure whose maker was inlined, and these loops are the hot ones.
type matrixChecker struct {
	matrixLayout
	variables uint64
	seen      tracker
	lastPtr   uint32 // where the previous piece of rowPtrs ended
}

func (m *matrixChecker) checkRowPtrs(i int64, b []byte) error {
	if start := binary.LittleEndian.Uint32(b); i == 0 && start != 0 {
		return corruptf(m.rowPtrs, "starts at %d, not 0", start)
	}
	prev := m.lastPtr
	for ; len(b) >= indexBytes; i, b = i+1, b[indexBytes:] {
		ptr := binary.LittleEndian.Uint32(b)
		if ptr < prev {
			return corruptf(m.rowPtrs, "entry %d falls from %d to %d", i, prev, ptr)
		}
		prev = ptr
	}
	if i == m.rowPtrs.Len && int64(prev) != m.cols.Len {
		return corruptf(m.rowPtrs, "ends at %d, but the matrix has %d nonzeros", prev, m.cols.Len)
	}
	m.lastPtr = prev
	return nil
}

func (m *matrixChecker) checkCols(i int64, b []byte) error {
	for ; len(b) >= indexBytes; i, b = i+1, b[indexBytes:] {
		col := binary.LittleEndian.Uint32(b)
		if uint64(col) >= m.variables {
			return corruptf(m.cols, "entry %d is column %d, but there are %d variables", i, col, m.variables)
		}
		m.seen.mark(col)
	}
	return nil
}

func (m *matrixChecker) checkVals(i int64, b []byte) error {
	for ; len(b) >= scalarBytes; i, b = i+1, b[scalarBytes:] {
		// The top limb decides for all but one value in 2⁶³.
		if binary.LittleEndian.Uint64(b[scalarBytes-8:]) >= r3 && !(*Scalar)(b).reduced() {
			return corruptf(m.vals, "value %d is not below the order of the field", i)
		}
	}
	return nil
}

func checkBitmap(l bitmapLayout, want Bitmap) binfile.Check {
	return func(i int64, b []byte) error {
		for ; len(b) >= wordBytes; i, b = i+1, b[wordBytes:] {
			diff := binary.LittleEndian.Uint64(b) ^ binary.LittleEndian.Uint64(want[i*wordBytes:])
			if diff == 0 {
				continue
			}
			bit := 64*int(i) + bits.TrailingZeros64(diff)
			switch {
			case bit >= l.bitLen:
				return corruptf(l.words, "spare bit %d is set", bit)
			case want.Has(bit):
				return corruptf(l.words, "bit %d is clear, but the variable occurs in the matrix", bit)
			}
			return corruptf(l.words, "bit %d is set, but the variable does not occur in the matrix", bit)
		}
		return nil
	}
}
