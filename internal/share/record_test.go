package share

import (
	"bytes"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/ledger"
)

var sample = Record{
	Name: "cuzk", PID: 7, Resident: 500, Follows: true, Since: 3e18, Served: 2e18, Written: 4e18,
	Usage: Usage{
		Total: 900, Held: 600, Fixed: 50, Running: 400, Evictable: [kinds]int64{10, 20, 30}, Want: 70, Priority: ledger.High,
		Passable: 10, AtOnce: 2, Outgrown: 600,
	},
}

func TestAFileOfVersion1IsStillRead(t *testing.T) {
	file, err := os.ReadFile("testdata/version1.member")
	if err != nil {
		t.Fatal(err)
	}
	if r, err := decode(file); r != sample || err != nil {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestTheLargestRecordFitsItsFile(t *testing.T) {
	const n = math.MaxInt64
	want := Record{
		Name: strings.Repeat("\x01", maxName), PID: math.MaxInt, Resident: n, Since: -n, Served: -n, Written: -n,
		Usage: Usage{
			Total: n, Held: n, Fixed: n, Running: n, Evictable: [kinds]int64{n, n, n}, Want: n, Priority: ledger.Low,
			Passable: n, AtOnce: math.MaxInt, Outgrown: n,
		},
	}
	file := want.encode()
	if r, err := decode(file); r != want || err != nil || len(file) != fileSize {
		t.Errorf("got %+v, %v from %d bytes", r, err, len(file))
	}
}

func TestNoDamagedFileIsTakenForARecord(t *testing.T) {
	file := sample.encode()
	for i := range file {
		changed := bytes.Clone(file)
		changed[i] ^= 1
		for _, damaged := range [][]byte{changed, file[:i]} {
			if r, err := decode(damaged); err == nil {
				t.Fatalf("damage at byte %d gave %+v", i, r)
			}
		}
	}
	negative := Record{Usage: Usage{Held: -1}}
	if _, err := decode(negative.encode()); err == nil {
		t.Error("a negative share was accepted")
	}
}
