package admit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/admit"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
	"github.com/headroom-go/headroom/srs"
)

// This file has the random daemon's callbacks, and what goes wrong in them.

// A mishap is how one call of a callback goes wrong.
type mishap string

const (
	mishapFails   mishap = "fails"
	mishapPanics  mishap = "panics"
	mishapIsSlow  mishap = "takes three minutes, whatever its context says"
	mishapCorrupt mishap = "says that the file is damaged"
)

var errMishap = errors.New("a planned mishap")

func (d *randomDaemon) planMishap(t *rapid.T) {
	callback := pick(t, "callback", "Load", "TryClose", "Measure", "Fetch", "extractor")
	what := pick(t, "mishap", mishapFails, mishapIsSlow, mishapPanics, mishapCorrupt)
	times := pick(t, "times", 1, 2, 12)
	d.locked(func() {
		for range times {
			d.mishaps[callback] = append(d.mishaps[callback], what)
		}
	})
}

// nextMishap returns how this call of a callback goes wrong, or "".
func (d *randomDaemon) nextMishap(callback string) mishap {
	d.mu.Lock()
	defer d.mu.Unlock()
	planned := d.mishaps[callback]
	if len(planned) == 0 {
		return ""
	}
	d.mishaps[callback] = planned[1:]
	return planned[0]
}

// readFile takes the time of a load, a fetch or an extraction, and returns its error.
func (d *randomDaemon) readFile(ctx context.Context, callback string) error {
	switch d.nextMishap(callback) {
	case mishapFails:
		return errors.Join(sleep(ctx, d.loadTime), errMishap)
	case mishapPanics:
		panic(errMishap)
	case mishapIsSlow:
		time.Sleep(3 * time.Minute)
		return nil
	case mishapCorrupt:
		return fmt.Errorf("%w: %w", errMishap, srs.ErrCorrupt)
	}
	return sleep(ctx, d.loadTime)
}

// A loadedFile is an SRS or a PCE in memory. The daemon's lock guards it.
type loadedFile struct {
	circuit       string
	bytes, stated int64
	users         int
}

// drawLoaders makes the files that there are at the start, and returns the options that load them.
func (d *randomDaemon) drawLoaders(t *rapid.T) []admit.Option {
	d.srs = d.drawLoader(t, func(c admit.Circuit) int64 { return c.SRSSize })
	d.pce = d.drawLoader(t, func(c admit.Circuit) int64 { return c.PCESize })
	for _, id := range randomCircuitIDs {
		c := d.specs[id]
		if c.SRSFile != "" && (d.srs.Fetch == nil || rapid.Bool().Draw(t, "its key is there")) {
			lt.Is(t, resizeFile(filepath.Join(d.cfg.ParamCache, c.SRSFile), c.SRSSize), nil)
		}
		if c.PCEFile != "" && rapid.Bool().Draw(t, "its PCE is there") {
			lt.Is(t, resizeFile(filepath.Join(d.cfg.ParamCache, c.PCEFile), c.PCESize), nil)
		}
	}
	options := []admit.Option{admit.WithSRSLoader(d.srs), admit.WithPCELoader(d.pce)}
	if rapid.Bool().Draw(t, "it extracts") {
		// What the extractor writes is only a token of the PCE.
		d.pce.Size = func(f admit.File) int64 { return d.specs[f.Circuit].PCESize }
		options = append(options, admit.WithExtractor(d.extract))
	}
	return options
}

func resizeFile(path string, n int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(f.Truncate(n), f.Close())
}

// partOfADownload is the size of a file that is being fetched.
const partOfADownload = 3

func (d *randomDaemon) drawLoader(t *rapid.T, size func(admit.Circuit) int64) *admit.Loader[*loadedFile] {
	l := &admit.Loader[*loadedFile]{TryClose: d.tryClose}
	l.Load = func(ctx context.Context, f admit.File) (*loadedFile, error) {
		return d.load(ctx, f, size(d.specs[f.Circuit]))
	}
	if rapid.Bool().Draw(t, "it has Fetch") {
		l.Fetch = func(ctx context.Context, f admit.File) error {
			if err := resizeFile(f.Path, partOfADownload); err != nil {
				return err
			}
			if err := d.readFile(ctx, "Fetch"); err != nil {
				return err
			}
			return resizeFile(f.Path, size(d.specs[f.Circuit]))
		}
	}
	if rapid.Bool().Draw(t, "it has Measure") {
		l.Measure = func(v *loadedFile) int64 {
			if d.nextMishap("Measure") != "" {
				return 2 * v.bytes
			}
			return v.bytes
		}
	}
	return l
}

func (d *randomDaemon) load(ctx context.Context, f admit.File, bytes int64) (*loadedFile, error) {
	d.locked(func() { d.require(f.Size != partOfADownload, "half a download of %s is loaded", filepath.Base(f.Path)) })
	v := &loadedFile{circuit: f.Circuit, bytes: bytes, stated: bytes}
	if d.specs[f.Circuit].WorkingSet == admit.Auto {
		v.stated = 0 // Its charge is a measurement, which may be low.
	}
	d.use(v.bytes, v.stated)
	loaded := false
	defer func() {
		if !loaded {
			d.use(-v.bytes, -v.stated)
		}
	}()
	if err := d.readFile(ctx, "Load"); err != nil {
		return nil, err
	}
	loaded = true
	d.locked(func() { d.open[v] = true })
	return v, nil
}

func (d *randomDaemon) tryClose(v *loadedFile) bool {
	switch d.nextMishap("TryClose") {
	case "":
	case mishapIsSlow:
		time.Sleep(3 * time.Minute)
	default:
		return false
	}
	d.locked(func() {
		d.require(d.open[v], "a value of %s is closed twice", v.circuit)
		d.require(v.users == 0, "a value of %s is closed while %d partitions use it", v.circuit, v.users)
		delete(d.open, v)
	})
	d.use(-v.bytes, -v.stated)
	return true
}

func (d *randomDaemon) extract(ctx context.Context, _ string, w io.Writer) error {
	if err := d.readFile(ctx, "extractor"); err != nil {
		return err
	}
	_, err := io.WriteString(w, "matrices")
	return err
}

func (d *randomDaemon) deleteFile(t *rapid.T) {
	c := d.specs[drawCircuitID(t)]
	if name := pick(t, "file", c.SRSFile, c.PCEFile); name != "" {
		_ = os.Remove(filepath.Join(d.cfg.ParamCache, name)) // It may have gone already.
	}
}

// countBuffer notes an allocation, and returns the function that frees it.
func (d *randomDaemon) countBuffer() (free func()) {
	d.locked(func() { d.buffers++ })
	freed := false
	return func() {
		d.locked(func() {
			d.require(!freed, "a buffer is freed twice")
			freed = true
			d.buffers--
		})
	}
}

func (d *randomDaemon) allocate(n int64) ([]byte, func(), error) {
	return make([]byte, n), d.countBuffer(), nil
}
