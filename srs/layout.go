package srs

import (
	"context"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/headroom-go/headroom/internal/sys/binfile"
)

// A Section is a named point, or array of points, of a parameter file.
type Section int

// The sections, in file order. The first six hold one point each, and with IC
// make up the verifying key.
const (
	AlphaG1 Section = iota
	BetaG1
	BetaG2
	GammaG2
	DeltaG1
	DeltaG2
	IC
	H
	L
	A
	BG1
	BG2
)

const (
	g1Bytes           = 96
	g2Bytes           = 192
	hashBytes         = 64
	contributionBytes = 3*g1Bytes + g2Bytes + hashBytes

	// flagBits, in a point's first byte, are: compressed, at infinity, sign.
	flagBits = 0xe0
)

var sections = [...]struct {
	name  string
	width int64
}{
	AlphaG1: {"alpha_g1", g1Bytes},
	BetaG1:  {"beta_g1", g1Bytes},
	BetaG2:  {"beta_g2", g2Bytes},
	GammaG2: {"gamma_g2", g2Bytes},
	DeltaG1: {"delta_g1", g1Bytes},
	DeltaG2: {"delta_g2", g2Bytes},
	IC:      {"ic", g1Bytes},
	H:       {"h", g1Bytes},
	L:       {"l", g1Bytes},
	A:       {"a", g1Bytes},
	BG1:     {"b_g1", g1Bytes},
	BG2:     {"b_g2", g2Bytes},
}

// String returns the name that errors use, such as "b_g1".
func (s Section) String() string {
	if s < AlphaG1 || s > BG2 {
		return fmt.Sprintf("Section(%d)", int(s))
	}
	return sections[s].name
}

// Info describes a .params or .vk file.
type Info struct {
	// Size is the file's size in bytes.
	Size int64
	// VerifyingKey is set for a .vk file, which ends after IC.
	VerifyingKey bool
	// The number of points in each array.
	IC, H, L, A, BG1, BG2 int
	// Contributions counts the ceremony's participants; it is 0 without a trailer.
	Contributions int
}

// Inspect checks the layout of a .params or .vk file and the last point of each array,
// reading under 2 KiB. That finds a download that was cut short or left ending in zeros.
// Content decides which of the two it is, except that a verifying key under a
// name ending in ".params" is taken for a file that was cut, and is an error.
func Inspect(path string) (Info, error) {
	return withLayout(path, func(binfile.File, *layout) error { return nil })
}

// Verify is [Inspect], and also checks every point as [Load] does. It reads the
// whole file through a few small buffers.
func Verify(ctx context.Context, path string) (Info, error) {
	return withLayout(path, func(f binfile.File, l *layout) error { return binfile.Scan(ctx, f, nil, l.tasks()...) })
}

func withLayout(path string, use func(binfile.File, *layout) error) (Info, error) {
	var l layout
	needBody := strings.EqualFold(filepath.Ext(path), ".params")
	err := format.Use(path, func(f binfile.File) (err error) {
		if l, err = readLayout(binfile.NewCursor(f, f.Size, ErrCorrupt), needBody); err != nil {
			return err
		}
		return use(f, &l)
	})
	if err != nil {
		return Info{}, err
	}
	return l.info(), nil
}

// A layout is where each part of a file lies.
type layout struct {
	size          int64
	keyOnly       bool
	sections      [len(sections)]binfile.Array
	contributions binfile.Array
}

func readLayout(c *binfile.Cursor, needBody bool) (layout, error) {
	l := layout{size: c.Left()}
	counted := func(name string, width int64) binfile.Array {
		return c.Array(name, uint64(binary.BigEndian.Uint32(c.Field(name, 4))), width)
	}
	points := func(s Section) {
		l.sections[s] = counted(sections[s].name, sections[s].width)
		// Checked before the next count is read: zeros there would pass for an empty array.
		c.CheckLast(l.sections[s], checkPoints(l.sections[s]))
	}
	for s := AlphaG1; s < IC; s++ {
		name, width := sections[s].name, sections[s].width
		l.sections[s] = binfile.Array{Name: name, Offset: l.size - c.Left(), Len: 1, Width: width}
		point := c.Field(name, int(width))
		c.Require(point[0]&flagBits == 0, name, "not an uncompressed point (flag bits %#x)", point[0]&flagBits)
		c.Require(!binfile.AllZero(point), name, "all zeros, which is no point")
	}
	points(IC)
	if l.keyOnly = c.Left() == 0; l.keyOnly {
		c.Require(!needBody, H.String(), "missing: the file was cut short, or is only a verifying key")
		return l, c.Err()
	}
	for s := H; s <= BG2; s++ {
		points(s)
	}
	// The trailer is optional, so only a digest can reveal a cut exactly here.
	if c.Left() > 0 {
		c.Field("trailer", hashBytes)
		l.contributions = counted("trailer", contributionBytes)
		c.End("trailer")
	}
	return l, c.Err()
}

func (l *layout) info() Info {
	n := func(s Section) int { return int(l.sections[s].Len) }
	return Info{
		Size: l.size, VerifyingKey: l.keyOnly,
		IC: n(IC), H: n(H), L: n(L), A: n(A), BG1: n(BG1), BG2: n(BG2),
		Contributions: int(l.contributions.Len),
	}
}

// tasks covers every byte that readLayout stepped over.
func (l *layout) tasks() []binfile.Task {
	var tasks []binfile.Task
	for _, a := range l.sections[IC:] {
		tasks = append(tasks, a.InParts(checkPoints(a))...)
	}
	// No prover reads the trailer; it is kept for the digest.
	return append(tasks, l.contributions.InParts(func(int64, []byte) error { return nil })...)
}

func checkPoints(a binfile.Array) binfile.Check {
	width := int(a.Width)
	return func(first int64, points []byte) error {
		for i := 0; i < len(points); i += width {
			if flags := points[i] & flagBits; flags != 0 {
				return binfile.Corruptf(ErrCorrupt, a.Name,
					"point %d is compressed, at infinity or damaged (flag bits %#x)", first+int64(i/width), flags)
			}
			// (0, 0) is not on the curve. The first word almost always decides.
			if binary.BigEndian.Uint64(points[i:]) == 0 && binfile.AllZero(points[i:i+width]) {
				return binfile.Corruptf(ErrCorrupt, a.Name, "point %d is all zeros, as a stopped download leaves it", first+int64(i/width))
			}
		}
		return nil
	}
}
