package binfile

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"regexp"
	"unicode"
)

// A Kind is a kind of file that can be told by how it begins.
type Kind struct {
	Name   string // as it follows "seems to be"
	Advice string // for someone who wanted another kind
	// Junk is set for what a failed download leaves, which no loader could use.
	Junk  bool
	match func(head []byte) bool
}

// headBytes covers the six points that begin a Groth16 key.
const headBytes = 864

// The kinds that Headroom reads.
var (
	PCE = &Kind{Name: "a PCE", Advice: "give it as the circuit's pce_file", match: func(head []byte) bool {
		return len(head) > 3 && string(head[:3]) == "PCE" && head[3] < ' '
	}}
	Groth16 = &Kind{Name: "Groth16 parameters", Advice: "give it as the circuit's srs_file", match: func(head []byte) bool {
		// There is no magic number, but the first three bits of each point are clear.
		return len(head) == headBytes && head[0]|head[96]|head[192]|head[384]|head[576]|head[672] < 0x20
	}}
)

const (
	download  = "download the real file again, and check the address"
	unpack    = "unpack it first"
	ownLoader = "a prover that uses it needs a loader of its own"
	notAKey   = "it holds no proving key, so look for the circuit's"
)

// kinds is what people mistake for parameters. The first that matches is taken.
var kinds = []*Kind{
	{"a snarkjs proving key (.zkey)", ownLoader, false, magic(0, "zkey")},
	{"a snarkjs powers-of-tau file (.ptau)", notAKey, false, magic(0, "ptau")},
	{"a circom constraint system (.r1cs)", ownLoader, false, magic(0, "r1cs")},
	{"a circom witness (.wtns)", notAKey, false, magic(0, "wtns")},
	{"a WebAssembly program, such as circom's witness generator", notAKey, false, magic(0, "\x00asm")},
	{"a gnark proving key", ownLoader, false, isGnarkKey},
	{"a gzip file", unpack, false, magic(0, "\x1f\x8b\x08")},
	{"a zstd file", unpack, false, magic(0, "\x28\xb5\x2f\xfd")},
	{"an xz file", unpack, false, magic(0, "\xfd7zXZ\x00")},
	{"a bzip2 file", unpack, false, magic(0, "BZh")},
	{"a zip archive", unpack, false, magic(0, "PK\x03\x04")},
	{"a tar archive", unpack, false, magic(257, "ustar")},
	{"a Git LFS pointer", `fetch the real file with "git lfs pull"`, true, magic(0, "version https://git-lfs")},
	{"an HTML or XML page, such as a server's error", download, true, textLike(`<`)},
	{"JSON, such as a server's error or a snarkjs verification key", download, false, textLike(`[{\[]`)},
	{"text, such as a server's error", download, false, textLike(`\w`)},
	{"zeros, as a stopped download leaves", download, true, func(head []byte) bool { return len(head) == headBytes && AllZero(head) }},
	PCE,
	Groth16,
}

// identify returns the kind of the file that begins with head, or nil.
func identify(head []byte) *Kind {
	for _, k := range kinds {
		if k.match(head) {
			return k
		}
	}
	return nil
}

func magic(offset int, s string) func([]byte) bool {
	return func(head []byte) bool { return bytes.HasPrefix(head[min(offset, len(head)):], []byte(s)) }
}

// isGnarkKey looks for the size of the key's FFT domain, a power of two.
func isGnarkKey(head []byte) bool {
	return len(head) > 8 && AllZero(head[:4]) && bits.OnesCount32(binary.BigEndian.Uint32(head[4:])) == 1
}

// textLike matches text whose first word begins with the pattern.
func textLike(pattern string) func([]byte) bool {
	start := regexp.MustCompile(`^\x{feff}?\s*` + pattern)
	return func(head []byte) bool {
		return len(head) > len("PCE") && start.Match(head) && !bytes.ContainsFunc(head, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
	}
}

// AllZero reports whether b holds nothing but zeros.
func AllZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }
