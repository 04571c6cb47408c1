// Package srs reads Groth16 parameters for BLS12-381: the .params and .vk files
// of bellman, Filecoin and Zcash.
//
// A .params file is a verifying key, five counted arrays of curve points and,
// often, a record of the ceremony that made it. [Inspect] finds the arrays by
// seeking. [Load] copies the file into read-only memory outside the Go heap, so
// the copy costs the collector nothing, is unaffected by what later happens to
// the file, and goes back to the kernel on [SRS.Close].
//
// Loading checks the layout, and that no point has a flag bit or is all zeros, but
// does no curve arithmetic. Only a digest shows that the points are the published
// ones: see [ReadManifest] and [WithDigest].
package srs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/sys/offheap"
)

// ErrCorrupt is wrapped by every error about a file's content, as opposed to a
// failure to read it. Such an error says what the file seems to be, and what to do.
var ErrCorrupt = errors.New("corrupt Groth16 parameters")

var format = binfile.Format{Kind: binfile.Groth16, Corrupt: ErrCorrupt, Remedy: "download it again"}

// An SRS is a .params file in memory. It is safe for concurrent use. The slices
// that it returns are views: writing to one, or using one after Close, crashes
// the process.
type SRS struct {
	layout layout
	region *offheap.Region
}

// An Option changes what Load does.
type Option func(*options)

type options struct {
	digest *string
}

// WithDigest makes Load fail unless the loaded bytes have this [Digest]. Hashing
// takes several times as long as loading.
func WithDigest(hex string) Option {
	return func(o *options) { o.digest = &hex }
}

// Load reads and validates a .params file. It allocates the file's size, and only
// once every count is known to fit the file. It stops early if ctx ends.
func Load(ctx context.Context, path string, opts ...Option) (*SRS, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	s := &SRS{region: new(offheap.Region)}
	if err := format.Use(path, func(f binfile.File) error { return s.read(ctx, f, f.Size, o) }); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *SRS) read(ctx context.Context, r io.ReaderAt, size int64, o options) (err error) {
	var want string
	if o.digest != nil {
		if want, err = parseDigest(*o.digest); err != nil {
			return err
		}
	}
	c := binfile.NewCursor(r, size, ErrCorrupt)
	if s.layout, err = readLayout(c, true); err != nil {
		return err
	}
	region, err := offheap.Filled(size, func(image []byte) error {
		c.CopyFields(image)
		if err := binfile.Scan(ctx, r, image, s.layout.tasks()...); err != nil || want == "" {
			return err
		}
		got, err := Digest(ctx, bytes.NewReader(image))
		if err == nil && got != want {
			err = fmt.Errorf("%w: the digest is %s, not %s", ErrCorrupt, got, want)
		}
		return err
	})
	if err == nil {
		s.region = region
	}
	return err
}

// Close frees the memory. Calling it again is harmless.
func (s *SRS) Close() error { return s.region.Free() }

// Size returns the size of the file, which is also the memory held.
func (s *SRS) Size() int64 { return s.layout.size }

// Info returns the counts of the sections.
func (s *SRS) Info() Info { return s.layout.info() }

// Bytes returns the whole file, for a prover that parses it itself. It is nil after Close.
func (s *SRS) Bytes() []byte { return s.region.Bytes() }

// Points returns the points of a section. There are none after Close.
func (s *SRS) Points(section Section) Points {
	a := s.layout.sections[section]
	return Points{a.In(s.Bytes()), int(a.Width)}
}

// Points is a view of uncompressed points, with 48-byte big-endian coordinates.
// A G1 point is x, y (96 bytes); a G2 point is x.c1, x.c0, y.c1, y.c0 (192 bytes).
type Points struct {
	data  []byte
	width int
}

// Len returns the number of points.
func (p Points) Len() int {
	if p.width == 0 {
		return 0
	}
	return len(p.data) / p.width
}

// At returns point i. It panics if i is out of range.
func (p Points) At(i int) []byte { return p.data[i*p.width : (i+1)*p.width : (i+1)*p.width] }

// Bytes returns all the points, end to end.
func (p Points) Bytes() []byte { return p.data }
