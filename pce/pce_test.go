package pce

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/headroom-go/headroom/internal/sys/offheap"
	"github.com/headroom-go/headroom/internal/testkit/fixture"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

// A circuit is a constraint system as a user's extractor would hold it.
type circuit struct {
	inputs, aux int
	rows        [][3][]Term
}

func (c circuit) write(w io.Writer) error {
	return Build(w, c.inputs, c.aux, func(b *Builder) error {
		for _, row := range c.rows {
			if err := b.Add(row[0], row[1], row[2]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c circuit) bytes() []byte {
	var buf bytes.Buffer
	if err := c.write(&buf); err != nil {
		panic(err)
	}
	return buf.Bytes()
}

func circuitOf(p *PCE) circuit {
	out := circuit{p.Info().NumInputs, p.Info().NumAux, make([][3][]Term, p.Info().NumConstraints)}
	for i, m := range matricesOf(p) {
		for row := range m.Rows() {
			cols, vals := m.Row(row)
			for k, col := range cols {
				out.rows[row][i] = append(out.rows[row][i], Term{col, vals[k]})
			}
		}
	}
	return out
}

func matricesOf(p *PCE) [3]Matrix {
	a, b, c := p.Matrices()
	return [3]Matrix{a, b, c}
}

func term(col uint32, v int64) Term { return Term{col, NewScalar(big.NewInt(v))} }

// cubic is x³ + x + 5 = y over the witness 1, y, x, x², x³.
func cubic() circuit {
	return circuit{2, 3, [][3][]Term{
		{{term(2, 1)}, {term(2, 1)}, {term(3, 1)}},
		{{term(3, 1)}, {term(2, 1)}, {term(4, 1)}},
		{{term(0, 5), term(2, 1), term(4, 1)}, {term(0, 1)}, {term(1, 1)}},
		{{term(0, 1)}},
		{{term(1, 1)}},
	}}
}

// times returns m·w in decimal.
func times(m Matrix, w []*big.Int) []string {
	var out []string
	for row := range m.Rows() {
		sum := new(big.Int)
		cols, vals := m.Row(row)
		for k, col := range cols {
			sum.Add(sum, new(big.Int).Mul(vals[k].BigInt(), w[col]))
		}
		out = append(out, sum.Mod(sum, order).String())
	}
	return out
}

func writeTemp(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pce.bin")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func loadBytes(data []byte) (*PCE, error) {
	p := new(PCE)
	return p, p.read(context.Background(), bytes.NewReader(data), int64(len(data)))
}

func mustLoad(t *testing.T, path string) *PCE {
	t.Helper()
	p, err := Load(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Close() })
	return p
}

// noLeaks fails the test if it leaves memory mapped or a goroutine running.
func noLeaks(t *testing.T) {
	t.Helper()
	before, running := offheap.Mapped(), goleak.IgnoreCurrent()
	t.Cleanup(func() {
		if n := offheap.Mapped() - before; n != 0 {
			t.Errorf("%d bytes are still mapped", n)
		}
		goleak.VerifyNone(t, running)
	})
}

func wantCorrupt(t *testing.T, err error, parts ...string) {
	t.Helper()
	if !errors.Is(err, ErrCorrupt) {
		t.Fatalf("got %v, want ErrCorrupt with %q", err, parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Fatalf("%q lacks %q", err, part)
		}
	}
}

func checkProducts(t *testing.T, p *PCE, witness []string, want [3][]string) {
	t.Helper()
	w := make([]*big.Int, len(witness))
	for i, s := range witness {
		w[i], _ = new(big.Int).SetString(s, 10)
	}
	for i, m := range matricesOf(p) {
		if got := times(m, w); !slices.Equal(got, want[i]) {
			t.Errorf("%s·w = %v, want %v", matrixNames[i], got, want[i])
		}
	}
}

func TestTheCubicCircuitEvaluates(t *testing.T) {
	noLeaks(t)
	p := mustLoad(t, writeTemp(t, cubic().bytes()))
	if want := (Info{Size: 740, NumInputs: 2, NumAux: 3, NumConstraints: 5, Nonzeros: 13}); p.Info() != want || p.Size() != 740 {
		t.Errorf("got %+v, want %+v", p.Info(), want)
	}
	checkProducts(t, p, strings.Fields("1 35 3 9 27"),
		[3][]string{strings.Fields("3 9 35 1 35"), strings.Fields("3 3 1 0 0"), strings.Fields("9 27 35 0 0")})
	if n := testing.AllocsPerRun(10, func() { matricesOf(p)[0].Row(2) }); n != 0 {
		t.Errorf("reading a row allocates %v times", n)
	}
}

func TestFilesFromCuzksWriterEvaluateAndWriteBackUnchanged(t *testing.T) {
	for _, name := range []string{"cubic", "odd", "empty-c"} {
		t.Run(name, func(t *testing.T) {
			path := fixture.Sample(t, "pce-"+name+".bin")
			expected, err := os.ReadFile(fixture.Sample(t, "pce-"+name+".expected.json"))
			if err != nil {
				t.Fatal(err)
			}
			var want struct {
				Witness, A, B, C []string
				Density          map[string]struct{ Popcount int }
			}
			original, err := os.ReadFile(path)
			if err := errors.Join(err, json.Unmarshal(expected, &want)); err != nil {
				t.Fatal(err)
			}
			p := mustLoad(t, path)
			checkProducts(t, p, want.Witness, [3][]string{want.A, want.B, want.C})
			for i, bitmap := range p.Density().inFileOrder() {
				if want := want.Density[bitmapNames[i]].Popcount; bitmap.Count() != want {
					t.Errorf("%s has %d bits set, want %d", bitmapNames[i], bitmap.Count(), want)
				}
			}
			var back bytes.Buffer
			if n, err := p.WriteTo(&back); err != nil || n != p.Size() || !bytes.Equal(back.Bytes(), original) {
				t.Errorf("WriteTo gave other bytes: %d, %v", n, err)
			}
			if !bytes.Equal(circuitOf(p).bytes(), original) {
				t.Error("Build gave other bytes for the same rows")
			}
		})
	}
}

// The file is spelled out from the format's description: one input, one auxiliary variable x,
// and the constraint (1 - x)·x = 0, which leaves C empty.
func TestAFileSpelledOutByteByByteEvaluatesAndWritesBackUnchanged(t *testing.T) {
	original, err := hex.DecodeString(strings.Join(strings.Fields(`
		50434502 02000000 01000000 01000000 01000000 0300000000000000 00000000

		0200000000000000 00000000 02000000
		0200000000000000 00000000 01000000
		0200000000000000 feffffff0100000002480300fab78458f54fbcecef4f8c996f05c5ac59b12418
		                 03000000fdfffffffc13fbff08ec38fb0f88e51c1888ad99d877d87cf9f5c85b

		0200000000000000 00000000 01000000
		0100000000000000 01000000
		0100000000000000 feffffff0100000002480300fab78458f54fbcecef4f8c996f05c5ac59b12418

		0200000000000000 00000000 00000000
		0000000000000000
		0000000000000000

		0100000000000000 0100000000000000 0100000000000000 0100000000000000
		0100000000000000 0000000000000000 0100000000000000 0000000000000000
		0100000000000000 0100000000000000 0100000000000000 0100000000000000`), ""))
	if err != nil {
		t.Fatal(err)
	}
	p := mustLoad(t, writeTemp(t, original))
	checkProducts(t, p, []string{"1", "1"}, [3][]string{{"0"}, {"1"}, {"0"}})
	var back bytes.Buffer
	if _, err := p.WriteTo(&back); err != nil || !bytes.Equal(back.Bytes(), original) || !bytes.Equal(circuitOf(p).bytes(), original) {
		t.Errorf("WriteTo or Build gave other bytes: %v", err)
	}
}

func TestInspectSaysWhatAFileSeemsToBeAndWhatToDo(t *testing.T) {
	params := filepath.Join(t.TempDir(), "x.params")
	if err := synth.WriteSRS(params, 4096); err != nil {
		t.Fatal(err)
	}
	good := cubic().bytes()
	for path, want := range map[string][]string{
		params:                                   {"not a PCE", "seems to be Groth16 parameters", "srs_file"},
		writeTemp(t, []byte("<html>502</html>")): {"HTML", "download"},
		writeTemp(t, good[:555]):                 {"cut short", "incomplete or damaged", "extract"},
		writeTemp(t, append(good[:555:555], make([]byte, 185)...)): {"section a_aux", "incomplete or damaged"},
	} {
		_, err := Inspect(path)
		wantCorrupt(t, err, want...)
		_, err = Load(t.Context(), path)
		wantCorrupt(t, err, want...)
	}
}

func TestScalarsAreInMontgomeryForm(t *testing.T) {
	const one = "feffffff0100000002480300fab78458f54fbcecef4f8c996f05c5ac59b12418"
	if got := fmt.Sprintf("%x", NewScalar(big.NewInt(1))); got != one {
		t.Errorf("1 is stored as %s", got)
	}
	const minusOne = "73eda753299d7d483339d80809a1d80553bda402fffe5bfeffffffff00000000"
	if got := NewScalar(big.NewInt(-1)).BigInt().Text(16); got != minusOne {
		t.Errorf("-1 is %s", got)
	}
}

func TestACancelledLoadLeavesNothing(t *testing.T) {
	noLeaks(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	path := writeTemp(t, cubic().bytes())
	if _, err := Load(ctx, path); !errors.Is(err, context.Canceled) || errors.Is(err, ErrCorrupt) {
		t.Errorf("Load: %v", err)
	}
	if _, err := Verify(ctx, path); !errors.Is(err, context.Canceled) {
		t.Errorf("Verify: %v", err)
	}
}

func TestAMissingFileIsNotCorrupt(t *testing.T) {
	if _, err := Load(t.Context(), filepath.Join(t.TempDir(), "none")); !errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) {
		t.Error(err)
	}
}

func TestALoadedPCEOutlivesItsFileAndIsReadOnly(t *testing.T) {
	want := cubic().bytes()
	path := writeTemp(t, want)
	p := mustLoad(t, path)
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(circuitOf(p).bytes(), want) {
		t.Error("the cut reached the loaded copy")
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() == nil {
			t.Error("the write did not fault")
		}
	}()
	matricesOf(p)[0].Cols[0] = 99
}

func TestAClosedPCEIsEmpty(t *testing.T) {
	noLeaks(t)
	p := mustLoad(t, writeTemp(t, cubic().bytes()))
	if err := errors.Join(p.Close(), p.Close()); err != nil {
		t.Fatal(err)
	}
	if matricesOf(p)[0].Rows() != 0 || p.Density().AAux != nil {
		t.Error("freed memory is still reachable")
	}
	if _, err := p.WriteTo(io.Discard); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("WriteTo: %v", err)
	}
}

func TestAFailedWriteFileKeepsTheOldPCE(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pce.bin")
	if err := WriteFile(path, cubic().write); err != nil {
		t.Fatal(err)
	}
	if err := WriteFile(path, circuit{1, 0, [][3][]Term{{{term(1, 1)}}}}.write); err == nil {
		t.Error("a column out of range was written")
	}
	if info, err := Inspect(path); err != nil || info.NumConstraints != 5 {
		t.Errorf("got %+v, %v", info, err)
	}
}
