// Package highwater reads the most that the process has had resident. Linux keeps
// that itself, so it includes peaks that are too brief for any sample.
package highwater

import (
	"fmt"
	"os"
	"strings"

	"github.com/headroom-go/headroom/internal/size"
)

// A Mark is the peak and the present resident size, mapped files included.
type Mark struct{ Peak, Now int64 }

// Read returns the mark, which is zero where the system does not say.
func Read() Mark {
	status, _ := os.ReadFile("/proc/self/status")
	return parse(string(status))
}

func parse(status string) Mark {
	_, lines, _ := strings.Cut(status, "\nVmHWM:")
	var peak, now int64
	if _, err := fmt.Sscanf(lines, "%d kB\nVmRSS: %d kB", &peak, &now); err != nil {
		return Mark{}
	}
	return Mark{Peak: peak * size.KiB, Now: now * size.KiB}
}
