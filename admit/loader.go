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
	Size    int64
}

// A Loader turns an SRS or PCE file into a value of any type, such as a parsed proving key.
// Pass it to [WithSRSLoader] or [WithPCELoader], and get the value back with [Loader.From].
type Loader[T any] struct {
	// Size is the bytes to charge for the value. If it is nil, that is the file's size.
	Size func(f File) int64
	// Load is required. It serves every job, so its context ends only when the controller is closed.
	// A PCE whose error wraps [pce.ErrCorrupt] is not tried again until its file changes.
	Load func(ctx context.Context, f File) (T, error)
	// Close, if set, frees a value once no grant uses it.
	Close func(value T)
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
		size(File) int64
		load(context.Context, File) (closer, error)
	}
	closer interface{ close() }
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

func (l *Loader[T]) size(f File) int64 {
	if l.Size == nil {
		return f.Size
	}
	return l.Size(f)
}

func (l *Loader[T]) load(ctx context.Context, f File) (closer, error) {
	value, err := l.Load(ctx, f)
	if err != nil {
		return nil, err
	}
	return &loaded[T]{l, value}, nil
}

func (v *loaded[T]) close() {
	if v.by.Close != nil {
		v.by.Close(v.value)
	}
}

// valueOf returns held if some loader of type T made it.
func valueOf[T any](held closer) (value T) {
	if v, ok := held.(*loaded[T]); ok {
		return v.value
	}
	return value
}

// Unmapping fails only for an address that was never mapped, so the built-in loaders drop that error.

var pceLoader = &Loader[*pce.PCE]{
	Load:  func(ctx context.Context, f File) (*pce.PCE, error) { return pce.Load(ctx, f.Path) },
	Close: func(p *pce.PCE) { _ = p.Close() },
}

// srsLoader returns the built-in SRS loader, which checks digests if there is a manifest.
func srsLoader(manifestPath string) (*Loader[*srs.SRS], error) {
	var manifest srs.Manifest
	if manifestPath != "" {
		var err error
		if manifest, err = srs.ReadManifest(manifestPath); err != nil {
			return nil, fmt.Errorf("srs.manifest: %w", err)
		}
	}
	return &Loader[*srs.SRS]{
		Load: func(ctx context.Context, f File) (*srs.SRS, error) {
			if manifestPath == "" {
				return srs.Load(ctx, f.Path)
			}
			digest, ok := manifest.Digest(f.Path)
			if !ok {
				return nil, fmt.Errorf("%q is not listed in %q", f.Path, manifestPath)
			}
			return srs.Load(ctx, f.Path, srs.WithDigest(digest))
		},
		Close: func(s *srs.SRS) { _ = s.Close() },
	}, nil
}
