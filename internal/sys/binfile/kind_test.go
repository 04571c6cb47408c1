package binfile

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"errors"
	"strings"
	"testing"
)

func TestTheKindsMistakenForParametersAreRecognised(t *testing.T) {
	var gzipped, zipped, tarred strings.Builder
	z := zip.NewWriter(&zipped)
	_, err := z.Create("x.params")
	if err := errors.Join(err, z.Close(), gzip.NewWriter(&gzipped).Close(), tar.NewWriter(&tarred).WriteHeader(&tar.Header{Name: "x.params"})); err != nil {
		t.Fatal(err)
	}
	for head, want := range map[string]string{
		"zkey\x01\x00\x00\x00":                         ".zkey",
		"ptau\x01\x00\x00\x00":                         ".ptau",
		"r1cs\x01\x00\x00\x00":                         ".r1cs",
		"wtns\x02\x00\x00\x00":                         ".wtns",
		"\x00asm\x01\x00\x00\x00":                      "WebAssembly",
		"\x00\x00\x00\x00\x00\x01\x00\x00\x73":         "gnark",
		gzipped.String():                               "gzip",
		zipped.String():                                "a zip",
		tarred.String():                                "tar",
		"\x28\xb5\x2f\xfd\x04":                         "zstd",
		"\xfd7zXZ\x00\x00":                             "xz",
		"BZh91AY&SY":                                   "bzip2",
		"version https://git-lfs.github.com/spec/v1\n": "Git LFS",
		"\ufeff\r\n<!DOCTYPE html>":                    "HTML",
		` {"protocol": "groth16"}`:                     "JSON",
		"404: Not Found":                               "text",
		"no link named x":                              "text",
		strings.Repeat("\x00", headBytes):              "zeros",
		strings.Repeat("\x0a\xf0\x01", headBytes/3):    "Groth16",
		"PCE\x02":                                      "a PCE",
	} {
		if got := identify([]byte(head)); got == nil || !strings.Contains(got.Name, want) {
			t.Errorf("%.20q: got %+v, want %s", head, got, want)
		}
	}
	for _, head := range []string{"", "PC", "<\x00\x01\x02", strings.Repeat("\xa7\x01", headBytes/2)} {
		if got := identify([]byte(head)); got != nil {
			t.Errorf("%.20q is taken for %s", head, got.Name)
		}
	}
}
