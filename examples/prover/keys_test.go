package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/headroom-go/headroom/admit"
)

// tinyKey returns a key file that suits any circuit of one link.
func tinyKey(t *testing.T) []byte {
	t.Helper()
	key, err := os.ReadFile(filepath.Join(keyDir, "split-1.key"))
	must(t, err)
	return key
}

const chainJob = `{"circuit":"chain-1","secret":"s"}`

// keyFormats returns a key of a circuit with no links in each format.
func keyFormats(t *testing.T) map[string][]byte {
	t.Helper()
	summed, err := os.ReadFile("testdata/summed-format-0.key")
	must(t, err)
	k, err := keysFrom(summed)
	must(t, err)
	var raw bytes.Buffer
	_, err = k.verifying.WriteRawTo(&raw)
	must(t, err)
	_, err = k.proving.WriteRawTo(&raw)
	must(t, err)
	return map[string][]byte{"summed": summed, "dump": summed[:bytes.LastIndex(summed, []byte(checksumMark))], "raw": raw.Bytes()}
}

func keysFrom(file []byte) (keys, error) {
	return readKeys(io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))), circuit{})
}

// The files are the first release's urgent-3.key, and the second's chain-1-1.key.
func TestKeysOfEarlierReleasesStillOpen(t *testing.T) {
	d := startDaemon(t, testSettings(t, 64*mib))
	for links, name := range map[int]string{3: "raw-format-3.key", 1: "dump-format-1.key"} {
		key, err := os.ReadFile(filepath.Join("testdata", name))
		must(t, err)
		c := chainOf(links)
		must(t, os.WriteFile(filepath.Join(d.dir, c.keyFile()), key, 0o600))
		d.verify(c.id, d.expect("POST /prove", fmt.Sprintf(`{"circuit":%q,"secret":"s"}`, c.id), http.StatusOK, ""))
	}
}

// The high bytes of every length are zeros. Had gnark believed one of them, this process would have died.
func TestAFlippedBitInALengthFailsOnlyItsKey(t *testing.T) {
	for format, file := range keyFormats(t) {
		k, err := keysFrom(file)
		must(t, err)
		_, err = k.prove(circuit{}.assign("s", 0))
		must(t, err)

		refused := 0
		for i := range file {
			if file[i] != 0 && format != "summed" {
				continue
			}
			file[i] ^= 0x40
			_, err := keysFrom(file)
			file[i] ^= 0x40
			if err != nil {
				refused++
			} else if format == "summed" {
				t.Errorf("a flip in byte %d went unnoticed", i)
			}
		}
		if refused < 50 {
			t.Errorf("%s: only %d flips were refused", format, refused)
		}
	}
}

func TestADamagedKeyFailsItsCircuitAndNoOther(t *testing.T) {
	d, key := startDaemon(t, testSettings(t, 64*mib)), tinyKey(t)
	key[3*g1+3*g2] ^= 0x40 // in the verifying key's first length
	must(t, os.WriteFile(filepath.Join(d.dir, "chain-1-1.key"), key, 0o600))
	d.expect("POST /prove", chainJob, http.StatusInternalServerError, "checksum")
	d.verify("split", d.expect("POST /prove", splitJob, http.StatusOK, ""))
	if _, err := readVerifyingKey(d.dir, chainOf(1)); err == nil {
		t.Error("a client read its verifying key")
	}
}

func TestAMissingOrCutKeyFailsItsJobsUntilItIsPutRight(t *testing.T) {
	d, key := startDaemon(t, testSettings(t, 64*mib)), tinyKey(t)
	d.expect("POST /prove", chainJob, http.StatusNotFound, "prover setup")
	for _, size := range []int{0, len(key) / 2, len(key) - 1} {
		must(t, os.WriteFile(filepath.Join(d.dir, "chain-1-1.key"), key[:size], 0o600))
		d.expect("POST /prove", chainJob, http.StatusInternalServerError, "damaged")
	}
	must(t, os.WriteFile(filepath.Join(d.dir, "chain-1-1.key"), key, 0o600))
	d.verify("chain-1", d.expect("POST /prove", chainJob, http.StatusOK, ""))
}

// keyServer has s download its keys from a server that gives each request the next of answers.
func keyServer(t *testing.T, s *settings, answers ...http.HandlerFunc) (asked *atomic.Int64) {
	asked = new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := int(asked.Add(1)); n > len(answers) || r.URL.Path != "/keys/chain-1-1.key" {
			t.Errorf("request %d, for %s", n, r.URL)
		} else {
			answers[n-1](w, r)
		}
	}))
	t.Cleanup(server.Close)
	must(t, s.setKeyURL(server.URL+"/keys"))
	return asked
}

func TestAKeyIsDownloadedOnceForAllWhoWaitAndBlocksNoOtherCircuit(t *testing.T) {
	s, key, answer := testSettings(t, 64*mib), tinyKey(t), make(chan struct{})
	s.MaxQueuedJobs = 8
	keyServer(t, &s, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-answer:
			_, _ = w.Write(key)
		case <-r.Context().Done():
		}
	})
	d, done := startDaemon(t, s), make(chan func(), 3)
	for range cap(done) {
		go func() {
			a := d.send(t.Context(), "POST /prove", chainJob)
			done <- func() { d.verify("chain-1", a) }
		}()
	}
	d.await(func(s admit.Status) bool { return s.Queue.Jobs == cap(done) })
	d.verify("split", d.expect("POST /prove", splitJob, http.StatusOK, ""))
	close(answer)
	for range cap(done) {
		(<-done)()
	}
}

func TestAFailedDownloadLeavesNothingAndIsTriedAgain(t *testing.T) {
	s, key := testSettings(t, 64*mib), tinyKey(t)
	keyServer(t, &s, http.NotFound,
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
		func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(bytes.Repeat([]byte("<p>Sign in"), 100)) },
		func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(key)))
			_, _ = w.Write(key[:len(key)/2])
		},
		func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(key) })
	d := startDaemon(t, s)
	d.expect("POST /prove", chainJob, http.StatusNotFound, "on the key server")
	for _, reason := range []string{"403 Forbidden", "not a key", "unexpected EOF"} {
		d.expect("POST /prove", chainJob, http.StatusInternalServerError, reason)
	}
	if left, _ := filepath.Glob(filepath.Join(d.dir, "chain-*")); len(left) > 0 {
		t.Errorf("left %q", left)
	}
	d.verify("chain-1", d.expect("POST /prove", chainJob, http.StatusOK, ""))
}

func TestABadNameIsNeitherRegisteredNorDownloaded(t *testing.T) {
	s := testSettings(t, 64*mib)
	asked := keyServer(t, &s)
	d := startDaemon(t, s)
	for _, name := range []string{"../split", "chain-1/..", "chain-0", "chain--1", "chain-01", "chain-+1", "chain-1001", "chain-1?x", "1", "chain-99999999999999999999"} {
		body, _ := json.Marshal(request{Circuit: name, Secret: "s"})
		d.expect("POST /prove", string(body), http.StatusBadRequest, "unknown circuit")
	}
	if known := d.Status().Circuits; len(known) != 1 || asked.Load() != 0 {
		t.Errorf("%d downloads, and circuits %+v", asked.Load(), known)
	}
}
