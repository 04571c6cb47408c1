package srs

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/crypto/blake2b"
)

const digestBytes = 16

// Digest returns the digest of r as parameters.json records it: the first 16
// bytes of its BLAKE2b-512 hash, in lower-case hex. It stops early if ctx ends.
func Digest(ctx context.Context, r io.Reader) (string, error) {
	h, err := blake2b.New512(nil)
	if err != nil {
		return "", err
	}
	buf := make([]byte, 128<<10)
	for ctx.Err() == nil {
		n, err := r.Read(buf)
		h.Write(buf[:n])
		if errors.Is(err, io.EOF) {
			return hex.EncodeToString(h.Sum(nil)[:digestBytes]), nil
		}
		if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}

// parseDigest returns s as Digest would spell it.
func parseDigest(s string) (string, error) {
	b, err := hex.DecodeString(strings.TrimSpace(s))
	if err != nil || len(b) != digestBytes {
		return "", fmt.Errorf("digest %.130q is not %d hexadecimal digits", s, 2*digestBytes)
	}
	return hex.EncodeToString(b), nil
}
