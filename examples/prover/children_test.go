package main

import (
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func TestChildrenProveWithNoKeyInTheDaemon(t *testing.T) {
	t.Setenv(asProver, "1")
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	s := testSettings(t, 1024*mib)
	s.children = true
	d := startDaemon(t, s)
	c, err := findCircuit("split")
	must(t, err)

	// The digest shows that the secret and the partition's number reached the child.
	d.verify("split", d.expect("POST /prove", splitJob, http.StatusOK, c.assign("s", 1).Digest.(string)))
	if got := d.Status().Circuits[0]; got.Circuit != c.id || got.SRS.Loads.Count != 0 || runtime.GOOS == "linux" && got.WorkingSetBytes < mib {
		t.Errorf("want no load, and a child's size: %+v", got)
	}

	key := filepath.Join(d.dir, c.keyFile())
	must(t, os.Truncate(key, 10))
	d.expect("POST /prove", splitJob, http.StatusInternalServerError, c.keyFile())
	must(t, os.Remove(key))
	d.expect("POST /prove", splitJob, http.StatusNotFound, "no key")
}
