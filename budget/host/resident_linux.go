package host

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

var resident = (&residentMeter{statm: "/proc/self/statm", status: "/proc/self/status"}).read

// residentMeter reads statm, which is cheap but lumps shared memory with mapped
// files, and turns to status to tell them apart only when their sum has moved.
type residentMeter struct {
	statm, status string

	mu      sync.Mutex
	buf     [4 * size.KiB]byte
	lumped  int64     // statm's sum when status was last read
	shared  int64     // the shared memory in it
	checked time.Time // when that was
}

func (r *residentMeter) read() (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	total, lumped, err := r.readStatm()
	if err != nil {
		return 0, fileError(r.statm, err)
	}
	// Look each second regardless: one part may have grown by just what the other lost.
	if now := time.Now(); lumped != r.lumped || now.Sub(r.checked).Abs() >= time.Second {
		shared, err := r.readShared(lumped)
		if err != nil {
			return 0, fileError(r.status, err)
		}
		r.lumped, r.shared, r.checked = lumped, shared, now
	}
	return total - lumped + r.shared, nil
}

// readStatm reads a line of page counts that begins "size resident shared".
func (r *residentMeter) readStatm() (total, lumped int64, err error) {
	data, err := readFile(r.statm, r.buf[:0])
	if err != nil {
		return 0, 0, err
	}
	counts := bytes.Fields(data)
	if len(counts) < 3 {
		return 0, 0, fmt.Errorf("%.80q has fewer than three counts", data)
	}
	total, totalErr := parseBytes(counts[1])
	lumped, err = parseBytes(counts[2])
	page := int64(os.Getpagesize())
	return total * page, lumped * page, cmp.Or(totalErr, err)
}

func (r *residentMeter) readShared(lumped int64) (int64, error) {
	data, err := readFile(r.status, r.buf[:0])
	if err != nil {
		return 0, err
	}
	shared, err := field(data, "RssShmem:")
	if errors.Is(err, errNoField) {
		return lumped, nil // before Linux 4.5: any of it may be shared memory
	}
	return shared, err
}
