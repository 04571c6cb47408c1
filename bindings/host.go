//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"log"
	"os"
	"syscall"
)

// Package syscall has raised the limit on open files by now, so start.c may put it back.
func init() {
	if log.Writer() == os.Stderr {
		log.SetOutput(stderr{})
	}
	C.headroom_runtime_started()
}

// stderr replaces os.Stderr in the default log. A write to that kills the process if its reader has gone.
type stderr struct{}

func (stderr) Write(line []byte) (int, error) {
	n, err := syscall.Write(syscall.Stderr, line)
	return max(n, 0), err
}

// signals.c calls this to have Go set a thread up.
//
//export headroom_go_bind
func headroom_go_bind() {}
