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

	"github.com/headroom-go/headroom/internal/testkit/fixture"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

// inspectFiles writes one file of each kind, under names that give no hint.
func inspectFiles(t *testing.T) (params, key, matrices string) {
	t.Helper()
	dir := t.TempDir()
	params, key, matrices = filepath.Join(dir, "one"), filepath.Join(dir, "two"), filepath.Join(dir, "three")
	// Every byte of every point is 1, so the digests are easy to check elsewhere.
	ones := func(n int) string { return strings.Repeat("\x01", n) }
	verifying := ones(864) + "\x00\x00\x00\x02" + ones(2*96)
	proving := verifying + strings.Repeat("\x00\x00\x00\x01"+ones(96), 4) + "\x00\x00\x00\x01" + ones(192)
	err := errors.Join(os.WriteFile(params, []byte(proving), 0o600), os.WriteFile(key, []byte(verifying), 0o600), synth.WritePCEFile(matrices, 2140))
	if err != nil {
		t.Fatal(err)
	}
	return params, key, matrices
}

// From Python's hashlib.blake2b.
const (
	paramsDigest = "f2deea46bec5ea3d972f9dc6c202a940"
	keyDigest    = "0d0c03063348dce9f32ec93162334cef"
)

func mustRead(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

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
	wantInspection(t, params, `{"kind":"params","bytes":1656,"digest":"`+paramsDigest+`","ic":2,"h":1,"l":1,"a":1,"b_g1":1,"b_g2":1,"contributions":0}`)
	wantInspection(t, key, `{"kind":"vk","bytes":1060,"digest":"`+keyDigest+`","ic":2}`)
	wantInspection(t, matrices, `{"kind":"pce","bytes":2132,"num_inputs":2,"num_aux":10,"num_constraints":10,"total_nnz":50}`)
}

func TestInspectGivesTheKnownValuesOfRealFiles(t *testing.T) {
	for name, want := range map[string]string{
		"sapling-output.params": `{"kind":"params","bytes":3592860,"digest":"657e3d38dbb5cb5e7dd2970e8b03d69b",
			"ic":6,"h":8191,"l":7821,"a":6298,"b_g1":4850,"b_g2":4850,"contributions":97}`,
		fixture.VerifyingKey: `{"kind":"vk","bytes":13636,"digest":"ffd79788d614d27919ae5bd2d94eacb6","ic":133}`,
		"pce-cubic.bin":      `{"kind":"pce","bytes":740,"num_inputs":2,"num_aux":3,"num_constraints":5,"total_nnz":13}`,
		"pce-odd.bin":        `{"kind":"pce","bytes":1668,"num_inputs":3,"num_aux":67,"num_constraints":9,"total_nnz":37}`,
		"pce-empty-c.bin":    `{"kind":"pce","bytes":620,"num_inputs":1,"num_aux":3,"num_constraints":4,"total_nnz":10}`,
	} {
		wantInspection(t, fixture.Sample(t, name), want)
	}
}

func TestInspectChecksTheDigestAgainstAManifest(t *testing.T) {
	params, key, matrices := inspectFiles(t)
	manifest := filepath.Join(t.TempDir(), "parameters.json")
	listing := fmt.Appendf(nil, `{"one": {"digest": %q}, "two": {"digest": %[1]q}}`, paramsDigest)
	if err := os.WriteFile(manifest, listing, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := invoke("inspect", params, "--manifest", manifest); got.status != 0 || !strings.Contains(got.stdout, "matches the manifest") {
		t.Errorf("%+v", got)
	}
	invoke("inspect", key, "--manifest", manifest, "--json").wantFailure(t, 1, "digest mismatch", keyDigest, paramsDigest)
	invoke("inspect", matrices, "--manifest", manifest).wantFailure(t, 1, "three is not listed")
	invoke("inspect", params, "--manifest", matrices).wantFailure(t, 1, matrices, "not JSON")
}

func TestInspectRefusesDamagedAndForeignFiles(t *testing.T) {
	_, key, matrices := inspectFiles(t)
	good := mustRead(t, matrices)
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
		{"cut.params", mustRead(t, key), "only a verifying key"},
		{"page.params", []byte(strings.Repeat("<html>", 500)), "another kind of file"},
		{"circuit.zkey", []byte("zkey\x01\x00\x00\x00\x0a\x00\x00\x00"), "seems to be a snarkjs proving key"},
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
