//go:build !linux

package host

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v3/process"
)

var systemMemory = paced(func() (Memory, error) { return askGopsutil(context.Background()) })

var resident = paced(func() (int64, error) {
	self := process.Process{Pid: int32(os.Getpid())}
	info, err := self.MemoryInfo()
	if err != nil {
		return 0, err
	}
	return int64(info.RSS), nil
})

// paced holds ask to a five-hundredth of a core by reusing its answers. On macOS
// without cgo each one starts ps or vm_stat; a system call is hardly held back.
func paced[T any](ask func() (T, error)) func() (T, error) {
	var (
		mu     sync.Mutex
		answer T
		err    error
		stale  time.Time
	)
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		if start := time.Now(); !start.Before(stale) {
			answer, err = ask()
			stale = start.Add(min(500*time.Since(start), 5*time.Second))
		}
		return answer, err
	}
}

// readFile appends a file to buf.
func readFile(path string, buf []byte) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the file
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, errFileTooLarge
	}
	return append(buf, data...), err
}
