package recovery

import (
	"github.com/headroom-go/headroom/internal/sys/atomicfile"
	"github.com/headroom-go/headroom/internal/sys/timeout"
)

// Peek returns what a daemon's file remembers of its circuits, and changes nothing.
func Peek(path string) (map[string]Circuit, error) {
	return timeout.File(path, patience, func() (map[string]Circuit, error) {
		path, err := atomicfile.Target(path)
		if err != nil {
			return nil, err
		}
		s, err := read(path)
		return s.Circuits, err
	})
}
