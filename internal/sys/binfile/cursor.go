package binfile

import (
	"fmt"
	"io"
)

// A Cursor walks a file from count to count, reading only the small fields
// between the arrays. After the first failure its methods return zeros, so a
// parser checks Err once, at the end.
type Cursor struct {
	r       io.ReaderAt
	size    int64
	corrupt error // the format's own ErrCorrupt
	offset  int64
	fields  []field
	err     error
}

type field struct {
	offset int64
	data   []byte
}

// NewCursor starts at the beginning of r. Errors about content wrap corrupt.
func NewCursor(r io.ReaderAt, size int64, corrupt error) *Cursor {
	return &Cursor{r: r, size: size, corrupt: corrupt}
}

// Corruptf returns an error that wraps corrupt and names the section at fault.
func Corruptf(corrupt error, section, format string, args ...any) error {
	return fmt.Errorf("%w: section %s: %s", corrupt, section, fmt.Sprintf(format, args...))
}

// Err returns the first failure.
func (c *Cursor) Err() error { return c.err }

// Left returns how many bytes follow the cursor.
func (c *Cursor) Left() int64 { return c.size - c.offset }

// Require fails the cursor with the message unless ok.
func (c *Cursor) Require(ok bool, section, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = Corruptf(c.corrupt, section, format, args...)
	}
}

// Field reads the next n bytes.
func (c *Cursor) Field(section string, n int) []byte {
	c.Require(int64(n) <= c.Left(), section, "cut short: %d bytes needed at offset %d, %d left", n, c.offset, c.Left())
	if c.err == nil {
		b := make([]byte, n)
		if c.err = readFull(c.r, b, c.offset); c.err == nil {
			c.fields = append(c.fields, field{c.offset, b})
			c.offset += int64(n)
			return b
		}
	}
	return make([]byte, n)
}

// Array steps over n elements, which must all be within the file.
func (c *Cursor) Array(section string, n uint64, width int64) Array {
	// Dividing cannot overflow, whatever the count.
	c.Require(n <= uint64(c.Left()/width), section,
		"cut short, or the count is wrong: %d elements of %d bytes at offset %d, but %d bytes left", n, width, c.offset, c.Left())
	if c.err != nil {
		n = 0
	}
	a := Array{section, c.offset, int64(n), width}
	c.offset = a.End()
	return a
}

// CheckLast reads and checks only the last element of a.
func (c *Cursor) CheckLast(a Array, check Check) {
	if c.err != nil || a.Len == 0 {
		return
	}
	last := make([]byte, a.Width)
	if c.err = readFull(c.r, last, a.End()-a.Width); c.err == nil {
		c.err = check(a.Len-1, last)
	}
}

// End requires that nothing follows the section.
func (c *Cursor) End(section string) {
	c.Require(c.Left() == 0, section, "followed by %d stray bytes at offset %d", c.Left(), c.offset)
}

// CopyFields puts every field read so far at its offset in image. Reading them
// from the file again could give other values than those that were checked.
func (c *Cursor) CopyFields(image []byte) {
	for _, f := range c.fields {
		copy(image[f.offset:], f.data)
	}
}
