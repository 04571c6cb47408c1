package host

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// maxFileBytes is far above the mountinfo of a busy container host, the largest file read.
const maxFileBytes = 64 * size.MiB

var (
	errFileTooLarge = errors.New("larger than the limit of 64 MiB")
	errNoField      = errors.New("no such line")
)

// fileError names the file. Whoever creates a cgroup chooses its name, so it is shown as text.
func fileError(path string, err error) error { return fmt.Errorf("%s: %w", text.Show(path), err) }

// after returns the rest of the line that begins with the word or words key.
func after(data []byte, key string) ([]byte, error) {
	for line := range bytes.Lines(data) {
		rest, ok := bytes.CutPrefix(line, []byte(key))
		if ok && len(rest) > 0 && (rest[0] == ' ' || rest[0] == '\t') {
			return bytes.TrimSpace(rest), nil
		}
	}
	return nil, fmt.Errorf("%s %w", key, errNoField)
}

// field returns the number after key in a file of lines such as "anon 4096" or
// "MemTotal:  16 kB", in bytes.
func field(data []byte, key string) (int64, error) {
	value, err := after(data, key)
	if err != nil {
		return 0, err
	}
	value, kibibytes := bytes.CutSuffix(value, []byte(" kB"))
	n, err := parseBytes(value)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s %w", key, err)
	case !kibibytes:
		return n, nil
	case n > math.MaxInt64/size.KiB:
		return 0, fmt.Errorf("%s %d kB is too large", key, n)
	}
	return n * size.KiB, nil
}

// parseBytes reads a whole number, stopping at the largest int64: old kernels
// write the largest uint64 for "no limit".
func parseBytes(data []byte) (int64, error) {
	data = bytes.TrimSpace(data)
	n, err := strconv.ParseUint(string(data), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a number of bytes", string(data))
	}
	return int64(min(n, math.MaxInt64)), nil
}
