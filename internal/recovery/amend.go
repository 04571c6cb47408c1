package recovery

import (
	"log/slog"
	"os"
	"path/filepath"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/sys/atomicfile"
	"github.com/headroom-go/headroom/internal/sys/timeout"
)

// amendPatience is long, because a few hundred commands that end together write in turn.
const amendPatience = 10 * patience

// Amend changes what the file remembers of one circuit's partitions, in one step, so that processes which each
// add one reading lose none. The caller is no owner: it is never counted as a death, and counts none.
func Amend(path, id string, log *slog.Logger, change func(adapt.Memory) adapt.Memory) error {
	_, err := timeout.File(path, amendPatience, func() (struct{}, error) { return struct{}{}, amend(path, id, log, change) })
	return err
}

func amend(path, id string, log *slog.Logger, change func(adapt.Memory) adapt.Memory) error {
	target, err := atomicfile.Target(path)
	if err != nil {
		return err
	}
	// This may be a shared budget's folder that was deleted meanwhile, which is refused unless it is private.
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	w := &writer{path: target, log: log}
	return atomicfile.Update(target, func() ([]byte, error) {
		s, err := w.readAndSetDamageAside()
		if err != nil {
			return nil, err
		}
		e := s.Circuits[id]
		e.Memory = change(e.Memory)
		e.UseLearnt = timeAfter(e.UseLearnt)
		s.Circuits[id] = e
		return s.encode()
	})
}
