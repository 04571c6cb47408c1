package srs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/text"
)

// maxManifestBytes is over 300 times the size of Filecoin's.
const maxManifestBytes = 4 << 20

// A Manifest is a parameters.json: the digests of the published files. The zero
// value lists nothing.
type Manifest struct {
	digests map[string]string // by folded name
}

// ReadManifest reads a parameters.json of up to 4 MiB, in UTF-8 or, with a
// byte-order mark, UTF-16. Letter case and spaces around names and digests do
// not matter. An entry without exactly one valid digest is an error.
func ReadManifest(path string) (Manifest, error) {
	// Without O_NONBLOCK, opening a named pipe waits for ever for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return Manifest{}, binfile.Named(path, err)
	}
	defer f.Close()
	m, err := parseManifest(f)
	if err != nil {
		return Manifest{}, binfile.Named(path, err)
	}
	return m, nil
}

// Digest returns the digest listed for a file. Any folder in fileName is ignored.
func (m Manifest) Digest(fileName string) (string, bool) {
	d, ok := m.digests[fold(filepath.Base(fileName))]
	return d, ok
}

func fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func parseManifest(r io.Reader) (Manifest, error) {
	data, err := io.ReadAll(io.LimitReader(text.Decode(r), maxManifestBytes+1))
	if err != nil {
		return Manifest{}, err
	}
	if len(data) > maxManifestBytes {
		return Manifest{}, fmt.Errorf("larger than %d MiB, the limit for a parameters.json", maxManifestBytes>>20)
	}
	var whole json.RawMessage
	var syntax *json.SyntaxError
	if err := json.Unmarshal(data, &whole); errors.As(err, &syntax) {
		return Manifest{}, fmt.Errorf("line %d: not JSON: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), syntax)
	}
	m := Manifest{digests: map[string]string{}}
	return m, eachMember(whole, func(name string, entry json.RawMessage) error {
		if err := m.add(fold(name), entry); err != nil {
			return fmt.Errorf("entry %.300q: %w", name, err)
		}
		return nil
	})
}

func (m Manifest) add(name string, entry json.RawMessage) error {
	found := false
	err := eachMember(entry, func(key string, value json.RawMessage) error {
		if fold(key) != "digest" {
			return nil
		}
		var s string
		if json.Unmarshal(value, &s) != nil {
			return errors.New("the digest is not a string")
		}
		digest, err := parseDigest(s)
		if err != nil {
			return err
		}
		if other, ok := m.digests[name]; ok && other != digest {
			return fmt.Errorf("listed with two digests, %s and %s", other, digest)
		}
		m.digests[name], found = digest, true
		return nil
	})
	if err == nil && !found {
		return errors.New("no digest")
	}
	return err
}

// eachMember visits the members of a JSON object. Decoding into a map would
// silently keep the last of two with one name.
func eachMember(object json.RawMessage, visit func(name string, value json.RawMessage) error) error {
	d := json.NewDecoder(bytes.NewReader(object))
	if open, err := d.Token(); err != nil || open != json.Delim('{') {
		return errors.New("not a JSON object")
	}
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return err
		}
		var value json.RawMessage
		if err := d.Decode(&value); err != nil {
			return err
		}
		name, _ := key.(string) // the decoder allows no other kind of key
		if err := visit(name, value); err != nil {
			return err
		}
	}
	return nil
}
