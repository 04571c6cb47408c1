package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/consensys/gnark/backend/groth16"
	"github.com/consensys/gnark/constraint"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/pce"
)

// keys is a circuit's SRS. Its file holds the verifying key, then the proving key.
type keys struct {
	verifying groth16.VerifyingKey
	proving   groth16.ProvingKey
}

var keyLoader = &admit.Loader[keys]{
	Size: func(f admit.File) int64 { return f.Size * 13 / 10 }, // with its FFT tables
	Load: func(_ context.Context, f admit.File) (keys, error) {
		k := keys{groth16.NewVerifyingKey(curve), groth16.NewProvingKey(curve)}
		return k, read(f.Path, k.verifying.ReadFrom, k.proving.UnsafeReadFrom)
	},
}

// systemLoader loads a circuit's PCE: its compiled constraint system.
var systemLoader = &admit.Loader[constraint.ConstraintSystem]{
	Size: func(f admit.File) int64 { return f.Size * 4 }, // 2.5 times once loaded, but more on the way
	Load: func(_ context.Context, f admit.File) (constraint.ConstraintSystem, error) {
		system := groth16.NewCS(curve)
		if err := read(f.Path, system.ReadFrom); err != nil {
			return nil, fmt.Errorf("%w: %w", pce.ErrCorrupt, err)
		}
		return system, nil
	},
}

// extractSystem is the [admit.Extractor]: it makes the file that systemLoader reads.
func extractSystem(_ context.Context, id string, w io.Writer) error {
	system, err := circuits[id].compile()
	if err == nil {
		_, err = system.WriteTo(w)
	}
	return err
}

func read(path string, parts ...func(io.Reader) (int64, error)) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	r := bufio.NewReader(f)
	for _, part := range parts {
		if _, err := part(r); err != nil {
			return fmt.Errorf("reading %q: %w", path, err)
		}
	}
	return nil
}

// missingKeys lists the circuits that have no key file in dir.
func missingKeys(dir string) (ids []string) {
	for _, id := range circuitIDs() {
		if _, err := os.Stat(filepath.Join(dir, circuits[id].file(id, "key"))); errors.Is(err, fs.ErrNotExist) {
			ids = append(ids, id)
		}
	}
	return ids
}

// setUp makes the keys that dir lacks. Whoever runs it could forge proofs, so they are for trials only.
func setUp(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	ids := missingKeys(dir)
	for i, id := range ids {
		if err := ctx.Err(); err != nil {
			return err
		}
		start := time.Now()
		system, err := circuits[id].compile()
		if err != nil {
			return err
		}
		slog.Info(fmt.Sprintf("setting up keys, %d of %d", i+1, len(ids)), "circuit", id, "constraints", system.GetNbConstraints())
		proving, verifying, err := groth16.Setup(system)
		if err != nil {
			return err
		}
		path := filepath.Join(dir, circuits[id].file(id, "key"))
		if err := pce.WriteFile(path, func(w io.Writer) error {
			if _, err := verifying.WriteRawTo(w); err != nil {
				return err
			}
			_, err := proving.WriteRawTo(w)
			return err
		}); err != nil {
			return err
		}
		slog.Info("keys written", "path", path, "took", time.Since(start).Round(time.Millisecond))
	}
	return nil
}
