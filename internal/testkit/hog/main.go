//go:build unix

// Hog stands in for a prover in tests. "hog MIB GROW HOLD [WORD]" grows to MIB MiB over the duration GROW,
// keeps that for HOLD, and prints WORD. If HOG_LOG names a file, it adds a line to it for every tenth of
// its life, so that the work of a run that was killed can be counted. If HOG_UNTIL names a file,
// it keeps its memory until that exists. If HOG_DEAF is set, it ignores SIGTERM.
package main

import (
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: hog MIB GROW HOLD [WORD]")
	}
	if os.Getenv("HOG_DEAF") != "" {
		signal.Ignore(syscall.SIGTERM)
	}
	mib, grow, hold := must(strconv.Atoi(os.Args[1])), must(time.ParseDuration(os.Args[2])), must(time.ParseDuration(os.Args[3]))
	memory := must(syscall.Mmap(-1, 0, mib<<20, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON))
	began, logged := time.Now(), 0
	reach := func(at time.Duration) {
		time.Sleep(at - time.Since(began))
		for path := os.Getenv("HOG_LOG"); path != "" && logged < int(10*at/max(grow+hold, 1)); logged++ {
			f := must(os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
			must(fmt.Fprintln(f))
			f.Close()
		}
	}
	for i := range mib {
		for page := i << 20; page < (i+1)<<20; page += 4096 {
			memory[page] = 1
		}
		reach(grow * time.Duration(i+1) / time.Duration(mib))
	}
	began = time.Now().Add(-grow) // slow growth does not shorten the hold
	for i := range time.Duration(10) {
		reach(grow + hold*(i+1)/10)
	}
	for path := os.Getenv("HOG_UNTIL"); path != ""; time.Sleep(100 * time.Millisecond) {
		if _, err := os.Stat(path); err == nil {
			break
		}
	}
	if len(os.Args) > 4 {
		fmt.Println(os.Args[4])
	}
}
