package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/testkit/synth"
)

// inspectFiles writes one file of each kind, under names that give no hint.
func inspectFiles(t *testing.T) (params, key, matrices string) {
	t.Helper()
	dir := t.TempDir()
	params, key, matrices = filepath.Join(dir, "one"), filepath.Join(dir, "two"), filepath.Join(dir, "three")
	// A .params with no points in its arrays is all zeros, so its digest is easy to check elsewhere.
	err := errors.Join(os.WriteFile(params, make([]byte, 888), 0o600),
		os.WriteFile(key, make([]byte, 868), 0o600), synth.WritePCEFile(matrices, 2140))
	if err != nil {
		t.Fatal(err)
	}
	return params, key, matrices
}

// From: head -c 888 /dev/zero | b2sum
const (
	zeroParamsDigest = "2945ff9a3e1ae170e0829f5908e54f68"
	zeroKeyDigest    = "31b618e2529943a0c17fc0b44271bdba"
)

func wantInspection(t *testing.T, path, want string) {
	t.Helper()
	out := invoke("inspect", path, "--json")
	var got, wanted map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal([]byte(out.stdout), &got), json.Unmarshal([]byte(want), &wanted)); err != nil {
		t.Fatalf("%v: %+v", err, out)
	}
	if out.status != 0 || out.stderr != "" || !reflect.DeepEqual(got, wanted) {
		t.Errorf("got %+v, want %s", out, want)
	}
	plain := strings.Join(strings.Fields(invoke("inspect", path).stdout), " ")
	for key, value := range wanted {
		if pair := key + " " + strings.Trim(string(value), `"`); !strings.Contains(plain, " "+pair) {
			t.Errorf("%q lacks %q", plain, pair)
		}
	}
}

func TestInspectRecognisesEachKindByContent(t *testing.T) {
	params, key, matrices := inspectFiles(t)
	wantInspection(t, params, `{"kind":"params","bytes":888,"digest":"`+zeroParamsDigest+`","ic":0,"h":0,"l":0,"a":0,"b_g1":0,"b_g2":0,"contributions":0}`)
	wantInspection(t, key, `{"kind":"vk","bytes":868,"digest":"`+zeroKeyDigest+`","ic":0}`)
	wantInspection(t, matrices, `{"kind":"pce","bytes":2132,"num_inputs":2,"num_aux":10,"num_constraints":10,"total_nnz":50}`)
}

func TestInspectGivesTheKnownValuesOfRealFiles(t *testing.T) {
	for pattern, want := range map[string]string{
		"sapling-output.params": `{"kind":"params","bytes":3592860,"digest":"657e3d38dbb5cb5e7dd2970e8b03d69b",
			"ic":6,"h":8191,"l":7821,"a":6298,"b_g1":4850,"b_g2":4850,"contributions":97}`,
		"*.vk":            `{"kind":"vk","bytes":13636,"digest":"ffd79788d614d27919ae5bd2d94eacb6","ic":133}`,
		"pce-cubic.bin":   `{"kind":"pce","bytes":740,"num_inputs":2,"num_aux":3,"num_constraints":5,"total_nnz":13}`,
		"pce-odd.bin":     `{"kind":"pce","bytes":1668,"num_inputs":3,"num_aux":67,"num_constraints":9,"total_nnz":37}`,
		"pce-empty-c.bin": `{"kind":"pce","bytes":620,"num_inputs":1,"num_aux":3,"num_constraints":4,"total_nnz":10}`,
	} {
		paths, _ := filepath.Glob(filepath.Join("..", "..", "..", "shared", "samples", pattern))
		if len(paths) != 1 {
			t.Skip("the samples are not beside the repository")
		}
		wantInspection(t, paths[0], want)
	}
}

func TestInspectChecksTheDigestAgainstAManifest(t *testing.T) {
	params, key, matrices := inspectFiles(t)
	manifest := filepath.Join(t.TempDir(), "parameters.json")
	listing := fmt.Appendf(nil, `{"one": {"digest": %q}, "two": {"digest": %[1]q}}`, zeroParamsDigest)
	if err := os.WriteFile(manifest, listing, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := invoke("inspect", params, "--manifest", manifest); got.status != 0 || !strings.Contains(got.stdout, "matches the manifest") {
		t.Errorf("%+v", got)
	}
	invoke("inspect", key, "--manifest", manifest, "--json").wantFailure(t, 1, "digest mismatch", zeroKeyDigest, zeroParamsDigest)
	invoke("inspect", matrices, "--manifest", manifest).wantFailure(t, 1, "three is not listed")
	invoke("inspect", params, "--manifest", matrices).wantFailure(t, 1, matrices, "not JSON")
}

func TestInspectRefusesDamagedAndForeignFiles(t *testing.T) {
	_, _, matrices := inspectFiles(t)
	good, err := os.ReadFile(matrices)
	if err != nil {
		t.Fatal(err)
	}
	badColumn := append([]byte{}, good...)
	badColumn[32+8+11*4+8+3] = 0xff
	for _, c := range []struct {
		name string
		data []byte
		want string
	}{
		{"empty", nil, "cut short"},
		{"cut.bin", good[:2], "section header"},
		{"cut.bin", good[:500], "section A.vals"},
		{"column.bin", badColumn, "section A.cols"},
		{"old.bin", append([]byte("PCE\x01"), good[4:]...), "another version"},
		{"cut.params", make([]byte, 868), "only a verifying key"},
		{"page.params", []byte(strings.Repeat("<html>", 500)), "another kind of file"},
	} {
		path := filepath.Join(t.TempDir(), c.name)
		if err := os.WriteFile(path, c.data, 0o600); err != nil {
			t.Fatal(err)
		}
		got := invoke("inspect", path, "--json")
		got.wantFailure(t, 1, path, c.want)
		if got.stdout != "" {
			t.Errorf("%s printed %q", c.name, got.stdout)
		}
	}
	invoke("inspect", t.TempDir()).wantFailure(t, 1, "not a regular file")
	invoke("inspect", matrices+".none").wantFailure(t, 1, matrices+".none")
}

func TestHashProgressRedrawsOnlyOnAChangeAndErasesItself(t *testing.T) {
	var out strings.Builder
	p := &hashProgress{w: &out, total: 1000}
	for _, n := range []int{500, 1, 499} {
		_, _ = p.Write(make([]byte, n))
	}
	p.erase()
	if want := "\rhashing  50%\rhashing 100%\r            \r"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
