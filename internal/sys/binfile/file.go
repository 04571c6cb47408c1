// Package binfile reads large binary files that are a series of counted arrays:
// a Cursor finds the arrays without reading them, and Scan then reads and
// checks them on several cores. A Format explains a file that is refused.
package binfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/headroom-go/headroom/internal/text"
)

const (
	// stepBytes is read at a time: little enough to be checked from the core's own cache.
	stepBytes = 256 << 10
	// partBytes goes to a worker at a time: enough that the kernel reads ahead, and
	// that two workers seldom fault in the same huge page.
	partBytes = 32 << 20
	// maxWorkers saturates a disk or a memory channel and leaves the other cores to proving.
	maxWorkers = 8
)

// errChanged means that the file was written to while it was being read.
var errChanged = errors.New("the file changed while it was being read")

// A File is an open regular file, with its size at the time of opening.
type File struct {
	*os.File
	Size int64
}

// Use opens path and calls read. Its error names the file. If the file was
// written to meanwhile the error is errChanged, whatever read made of the mixture.
func Use(path string, read func(File) error) error {
	if err := use(path, read); err != nil {
		return Named(path, err)
	}
	return nil
}

// Named puts the path in front of err, fit for a terminal.
func Named(path string, err error) error {
	var pe *fs.PathError
	if errors.As(err, &pe) && pe.Path == path {
		err = pe.Err // it would repeat the path, unescaped
	}
	return fmt.Errorf("%s: %w", text.Show(path), err)
}

func use(path string, read func(File) error) error {
	// Opening a named pipe would block for ever, so look first.
	if st, err := os.Stat(path); err != nil {
		return err
	} else if !st.Mode().IsRegular() {
		return errors.New("not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	before, err := f.Stat()
	if err != nil {
		return err
	}
	readErr := read(File{f, before.Size()})
	after, err := f.Stat()
	if err != nil {
		return err
	}
	if after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime()) {
		return errChanged
	}
	return readErr
}

// An Array is where a run of equal elements lies in a file.
type Array struct {
	Name   string
	Offset int64 // of the first element
	Len    int64 // in elements
	Width  int64 // bytes per element
}

// End returns the offset after the last element.
func (a Array) End() int64 { return a.Offset + a.Len*a.Width }

// In returns the array's bytes within a copy of the file, or nil if there is no copy.
func (a Array) In(image []byte) []byte {
	if image == nil {
		return nil
	}
	return image[a.Offset:a.End():a.End()]
}

func (a Array) slice(first, n int64) Array {
	return Array{a.Name, a.Offset + first*a.Width, n, a.Width}
}

// A Check is given whole elements of an array, the first of which has index first.
type Check func(first int64, elements []byte) error

// A Task is some elements of an array, for one worker to read and check in order.
type Task struct {
	array      Array
	first, end int64
	check      Check
}

// InOrder returns one task for the whole array, so check may keep state.
func (a Array) InOrder(check Check) Task { return Task{a, 0, a.Len, check} }

// InParts returns tasks that share the array, so check is called concurrently.
func (a Array) InParts(check Check) []Task {
	var tasks []Task
	for first := int64(0); first < a.Len; {
		end := min(first+partBytes/a.Width, a.Len)
		tasks, first = append(tasks, Task{a, first, end, check}), end
	}
	return tasks
}

// Scan runs the tasks, earliest first, until one fails or ctx ends. What they
// read is kept at its offset in image, unless image is nil. No worker outlives
// the call, so the caller may free image at once.
func Scan(ctx context.Context, r io.ReaderAt, image []byte, tasks ...Task) error {
	workers, groupCtx := errgroup.WithContext(ctx)
	workers.SetLimit(min(runtime.GOMAXPROCS(0), maxWorkers))
	for _, t := range tasks {
		if groupCtx.Err() != nil {
			break
		}
		workers.Go(func() error { return t.run(groupCtx, r, image) })
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

var scratchPool = sync.Pool{New: func() any { return new([stepBytes]byte) }}

func (t Task) run(ctx context.Context, r io.ReaderAt, image []byte) error {
	n := min(stepBytes/t.array.Width, t.end-t.first)
	var scratch *[stepBytes]byte
	if image == nil {
		scratch = scratchPool.Get().(*[stepBytes]byte)
		defer scratchPool.Put(scratch)
	}
	for first := t.first; first < t.end; first += n {
		if err := ctx.Err(); err != nil {
			return err
		}
		step := t.array.slice(first, min(n, t.end-first))
		b := step.In(image)
		if b == nil {
			b = scratch[:step.Len*step.Width]
		}
		if err := readFull(r, b, step.Offset); err != nil {
			return err
		}
		if err := t.check(first, b); err != nil {
			return err
		}
	}
	return nil
}

// readFull reads a range that was within the file when it was opened.
func readFull(r io.ReaderAt, b []byte, offset int64) error {
	n, err := r.ReadAt(b, offset)
	switch {
	case n == len(b):
		return nil
	case errors.Is(err, io.EOF):
		return errChanged
	}
	return err
}
