package admit

import (
	"context"
	"errors"
	"fmt"

	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

// A File is a circuit's SRS or PCE on disk.
type File struct {
	Circuit string
	Path    string
	Size    int64 // for a folder, that of all its files
}

// A Loader turns an SRS or PCE file into a value of any type, such as a parsed proving key.
// Pass it to [WithSRSLoader] or [WithPCELoader], and get the value back with [Loader.From].
type Loader[T any] struct {
	// Fetch, if set, makes a file that is missing, once for all the jobs that wait for it. They hold nothing meanwhile.
	// The file's folder has been made. If it fails, so do they, and a later job tries again. Its context ends when
	// the circuit is removed or the controller closed, and has the same values as Load's.
	Fetch func(ctx context.Context, f File) error
	// CanFetch, if set, says whether Fetch could make a file. A job whose SRS is missing and could not be made is refused at once.
	CanFetch func(f File) bool
	// Size is the bytes to charge while the value loads, and afterwards unless there is a Measure. If it is nil, that is the
	// circuit's SRSMemory or PCEMemory; or else what an [Auto] circuit's load was measured at; or else the file's size.
	Size func(f File) int64
	// Measure, if set, is the bytes to charge for a loaded value. If that is more than Size and the
	// difference is not free, the value is closed, and loaded again once there is room.
	Measure func(value T) int64
	// Load is required. It serves every job, so no job's context ends it. Its own ends when the controller
	// is closed, or when its memory is needed and only less urgent jobs, or none, wait for it.
	// It has the values of the context that the first waiting job gave Run or Preload, such as a trace's span.
	// A file whose error wraps [srs.ErrCorrupt] or [pce.ErrCorrupt] is not tried again until it changes.
	// If there is a Fetch, that is first called once to replace it.
	Load func(ctx context.Context, f File) (T, error)
	// Close, if set, frees a value once no grant uses it.
	Close func(value T)
	// TryClose, if set, is called in place of Close, for a value that the daemon guards with a lock of
	// its own. It should try that lock, and return false if it is taken. The value then stays usable
	// and charged, the miss is counted, and TryClose is called again a little later.
	TryClose func(value T) bool
}

// From returns the value that l loaded for g, which is valid until g is released. It returns
// false if g runs without a PCE that l would load, or if l is not a loader of g's circuit.
func (l *Loader[T]) From(g *Grant) (value T, ok bool) {
	for _, held := range g.values() {
		if v, ok := held.(*loaded[T]); ok && v.by == l {
			return v.value, true
		}
	}
	return value, false
}

// loader is a Loader of any type, and closer its value.
type (
	loader interface {
		check() error
		inspect(path string, folder bool) error
		size(File) (n int64, given bool)
		measures() bool
		fetches(File) bool
		fetch(context.Context, File) error
		load(context.Context, File) (closer, error)
	}
	closer interface {
		measure() int64
		tryClose() bool
	}
)

type loaded[T any] struct {
	by    *Loader[T]
	value T
}

func (l *Loader[T]) check() error {
	if l == nil || l.Load == nil {
		return errors.New("a Loader needs a Load function")
	}
	return nil
}

// A daemon's own format is known only to its Load.
func (*Loader[T]) inspect(string, bool) error { return nil }

func (l *Loader[T]) size(f File) (int64, bool) {
	if l.Size == nil {
		return f.Size, false
	}
	return l.Size(f), true
}

func (l *Loader[T]) measures() bool                          { return l.Measure != nil }
func (l *Loader[T]) fetch(ctx context.Context, f File) error { return l.Fetch(ctx, f) }
func (v *loaded[T]) measure() int64                          { return v.by.Measure(v.value) }

func (l *Loader[T]) fetches(f File) bool {
	return l.Fetch != nil && (l.CanFetch == nil || l.CanFetch(f))
}

func (l *Loader[T]) load(ctx context.Context, f File) (closer, error) {
	value, err := l.Load(ctx, f)
	if err != nil {
		return nil, err
	}
	return &loaded[T]{l, value}, nil
}

func (v *loaded[T]) tryClose() bool {
	if v.by.TryClose != nil {
		return v.by.TryClose(v.value)
	}
	if v.by.Close != nil {
		v.by.Close(v.value)
	}
	return true
}

// valueOf returns held if some loader of type T made it.
func valueOf[T any](held closer) (value T) {
	if v, ok := held.(*loaded[T]); ok {
		return v.value
	}
	return value
}

// A builtin is a loader that can also check a file's structure, in a few seeks.
type builtin struct {
	loader
	structure func(path string) error
}

func (b builtin) inspect(path string, folder bool) error {
	if folder {
		return fmt.Errorf("%q is a folder, not a regular file", path)
	}
	return b.structure(path)
}

func (builtin) size(f File) (int64, bool) { return f.Size, true }

// Unmapping fails only for an address that was never mapped, so the built-in loaders drop that error.

var pceLoader = builtin{
	&Loader[*pce.PCE]{
		Load:  func(ctx context.Context, f File) (*pce.PCE, error) { return pce.Load(ctx, f.Path) },
		Close: func(p *pce.PCE) { _ = p.Close() },
	},
	func(path string) error {
		_, err := pce.Inspect(path)
		return err
	},
}

// srsLoader returns the built-in SRS loader, which checks digests if there is a manifest.
func srsLoader(manifestPath string) (loader, error) {
	var manifest srs.Manifest
	if manifestPath != "" {
		var err error
		manifest, err = srs.ReadManifest(manifestPath)
		if err != nil {
			return nil, fmt.Errorf("srs.manifest: %w", err)
		}
	}
	return builtin{
		&Loader[*srs.SRS]{
			Load: func(ctx context.Context, f File) (*srs.SRS, error) {
				if digest, listed := manifest.Digest(f.Path); listed {
					return srs.Load(ctx, f.Path, srs.WithDigest(digest))
				}
				return srs.Load(ctx, f.Path)
			},
			Close: func(s *srs.SRS) { _ = s.Close() },
		},
		func(path string) error {
			if _, listed := manifest.Digest(path); manifestPath != "" && !listed {
				return fmt.Errorf("%q is not listed in %q", path, manifestPath)
			}
			info, err := srs.Inspect(path)
			if err == nil && info.VerifyingKey {
				return fmt.Errorf("%w: %q is a verifying key; give the .params file", srs.ErrCorrupt, path)
			}
			return err
		},
	}, nil
}
