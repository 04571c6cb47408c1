package srs_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/headroom-go/headroom/internal/testkit/synth"
	"github.com/headroom-go/headroom/srs"
)

func Example() {
	dir, err := os.MkdirTemp("", "srs")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "circuit.params")
	check(synth.WriteSRS(path, 1<<20)) // stands in for a downloaded file

	params, err := srs.Load(context.Background(), path)
	check(err)
	defer params.Close()

	h := params.Points(srs.H)
	fmt.Println(h.Len(), "points of", len(h.At(0)), "bytes in h")
	// Output: 2047 points of 96 bytes in h
}

func ExampleWithDigest() {
	const path = "/data/zk/params/v28-circuit.params"
	manifest, err := srs.ReadManifest("parameters.json")
	check(err)
	digest, ok := manifest.Digest(path)
	if !ok {
		log.Fatal("not a published file")
	}
	params, err := srs.Load(context.Background(), path, srs.WithDigest(digest))
	check(err)
	defer params.Close()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
