package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/consensys/gnark/backend/groth16"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

// fetchTimeout keeps a stalled download from holding its circuit's jobs for ever.
const fetchTimeout = 10 * time.Minute

func loadKeys(_ context.Context, f admit.File) (k keys, err error) {
	c, err := findCircuit(f.Circuit)
	if err != nil {
		return k, err
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return k, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return k, err
	}
	k, err = readKeys(io.NewSectionReader(file, 0, info.Size()), c)
	diskFault := errors.As(err, new(*fs.PathError))
	if err != nil && !diskFault {
		err = fmt.Errorf("%q: %w: %w", f.Path, srs.ErrCorrupt, err) // so that no good key is evicted for it again
	}
	return k, err
}

func readVerifyingKey(dir string, c circuit) (groth16.VerifyingKey, error) {
	file, err := os.Open(filepath.Join(dir, c.keyFile()))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readVerifying(file)
}

// fetchKeys downloads a key file. It appears whole or not at all.
func (s settings) fetchKeys(ctx context.Context, f admit.File) error {
	from := s.keyURL.JoinPath(filepath.Base(f.Path))
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, from.String(), nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Client{Timeout: fetchTimeout}).Do(req)
	if err != nil {
		return fmt.Errorf("the key server: %w", errors.Unwrap(err)) // without the URL, which may hold a token
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return fmt.Errorf("on the key server: %w", fs.ErrNotExist)
	} else if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the key server answered %q", resp.Status)
	}
	return pce.WriteFile(f.Path, func(w io.Writer) error {
		// A proxy's error page, once kept, would never be downloaded again.
		if _, err := readVerifying(io.TeeReader(resp.Body, w)); err != nil {
			return fmt.Errorf("the download is not a key: %w", err)
		}
		_, err := io.Copy(w, resp.Body)
		return err
	})
}

// missingKeys returns the circuits that have no key file in dir.
func missingKeys(dir string, wanted []circuit) (missing []circuit) {
	for _, c := range wanted {
		if _, err := os.Stat(filepath.Join(dir, c.keyFile())); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, c)
		}
	}
	return missing
}

// setUp makes the keys that dir lacks. Whoever runs it could forge proofs, so they are for trials only.
func setUp(ctx context.Context, dir string, wanted []circuit) (err error) {
	missing := missingKeys(dir, wanted)
	for i, c := range missing {
		if err := ctx.Err(); err != nil {
			return err
		}
		start := time.Now()
		var k keys
		if k.system, err = c.compile(); err != nil {
			return err
		}
		slog.Info(fmt.Sprintf("setting up keys, %d of %d", i+1, len(missing)), "circuit", c.id, "constraints", k.system.GetNbConstraints())
		if k.proving, k.verifying, err = groth16.Setup(k.system); err != nil {
			return err
		}
		path := filepath.Join(dir, c.keyFile())
		if err := pce.WriteFile(path, k.write); err != nil {
			return err
		}
		slog.Info("keys written", "path", path, "took", time.Since(start).Round(time.Millisecond))
	}
	return nil
}
