package host

import "fmt"

// Resident returns the bytes of this process that the kernel cannot reclaim.
//
// On Linux that is its anonymous and its shared memory, each page once. Pages
// pinned for a GPU are among the shared ones; pages of mapped files, such as the
// program's code, are left out. Elsewhere, and on kernels that do not tell these
// apart (before Linux 4.5), it is the whole resident set.
func Resident() (int64, error) {
	n, err := resident()
	if err != nil {
		return 0, fmt.Errorf("resident memory: %w", err)
	}
	return n, nil
}
