package host

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/headroom-go/headroom/internal/size"
)

func systemMemory() (Memory, error) { return askGopsutil(context.Background()) }

// readFile appends a file to buf. It goes round package os, which would register
// each of these files with the poller and so double the system calls.
func readFile(path string, buf []byte) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for len(buf) <= maxFileBytes {
		if len(buf) == cap(buf) {
			buf = slices.Grow(buf, 4*size.KiB)
		}
		n, err := unix.Read(fd, buf[len(buf):cap(buf)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, err
		case n == 0:
			return buf, nil
		default:
			buf = buf[:len(buf)+n]
		}
	}
	return nil, errFileTooLarge
}
