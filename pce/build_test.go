package pce

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func randomValue(rng *rand.Rand) *big.Int {
	n := limbsToInt([4]uint64{rng.Uint64(), rng.Uint64(), rng.Uint64(), rng.Uint64()})
	return n.Mod(n, order)
}

// randomCircuit also returns a witness and the three products, computed without the package.
func randomCircuit(rng *rand.Rand, rows int) (c circuit, w []*big.Int, products [3][]string) {
	c = circuit{1 + rng.IntN(70), rng.IntN(200), make([][3][]Term, rows)}
	for range c.inputs + c.aux {
		w = append(w, randomValue(rng))
	}
	for row := range rows {
		for m := range products {
			sum := new(big.Int)
			for range rng.IntN(5) {
				col, v := rng.IntN(len(w)), randomValue(rng)
				c.rows[row][m] = append(c.rows[row][m], Term{uint32(col), NewScalar(v)})
				sum.Add(sum, v.Mul(v, w[col]))
			}
			products[m] = append(products[m], sum.Mod(sum, order).String())
		}
	}
	return c, w, products
}

func TestRandomCircuitsSurviveBuildAndLoad(t *testing.T) {
	noLeaks(t)
	for seed := range 40 {
		rows := seed
		if seed == 39 {
			rows = 2200 // several blocks of each spool of values
		}
		c, w, products := randomCircuit(rand.New(rand.NewPCG(uint64(seed), 0)), rows)
		p, err := loadBytes(c.bytes())
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if !reflect.DeepEqual(circuitOf(p), c) {
			t.Errorf("seed %d: the rows differ", seed)
		}
		a, b, _ := p.Matrices()
		for i, m := range matricesOf(p) {
			if !slices.Equal(times(m, w), products[i]) {
				t.Errorf("seed %d: wrong %s·w", seed, matrixNames[i])
			}
		}
		d := p.Density()
		for col := range w {
			inA, inB, aux := slices.Contains(a.Cols, uint32(col)), slices.Contains(b.Cols, uint32(col)), col-c.inputs
			if aux < 0 && d.BInput.Has(col) != inB || aux >= 0 && (d.AAux.Has(aux) != inA || d.BAux.Has(aux) != inB) {
				t.Errorf("seed %d: wrong density for column %d", seed, col)
			}
		}
		p.Close()
	}
}

func TestBuildWritesNothingUnlessEveryRowIsGood(t *testing.T) {
	noLeaks(t)
	ignoring := func(bad Term) func(*Builder) error {
		return func(b *Builder) error {
			_ = b.Add(nil, nil, nil)
			_ = b.Add(nil, []Term{bad}, nil)
			_ = b.Add(nil, nil, nil)
			return nil
		}
	}
	for _, c := range []struct {
		inputs, aux int
		rows        func(*Builder) error
		want        string
	}{
		{0, 1, nil, "0 inputs"},
		{1, -1, nil, "-1 auxiliary"},
		{1, math.MaxUint32, nil, "under 2^32"},
		{1, 2, ignoring(term(3, 1)), "constraint 1, matrix B: column 3, but there are 3"},
		{1, 2, ignoring(Term{0, Scalar(rawScalar(r0, r1, r2, r3))}), "not below"},
		{1, 2, func(*Builder) error { return errors.New("synthesis failed") }, "synthesis failed"},
	} {
		var buf bytes.Buffer
		if err := Build(&buf, c.inputs, c.aux, c.rows); err == nil || !strings.Contains(err.Error(), c.want) || buf.Len() > 0 {
			t.Errorf("got %v after %d bytes, want %q", err, buf.Len(), c.want)
		}
	}
}

// A fullDisk takes that many bytes.
type fullDisk int

func (d *fullDisk) Write(b []byte) (int, error) {
	if *d -= fullDisk(len(b)); *d < 0 {
		return 0, io.ErrShortWrite
	}
	return len(b), nil
}

func TestBuildReportsAWriteErrorAtAnyOffset(t *testing.T) {
	noLeaks(t)
	c := cubic()
	for n := range len(c.bytes()) {
		disk := fullDisk(n)
		if err := c.write(&disk); !errors.Is(err, io.ErrShortWrite) {
			t.Fatalf("room for %d bytes: %v", n, err)
		}
	}
}

func TestBuildFreesItsMemoryOnAPanicAndRetiresTheBuilder(t *testing.T) {
	noLeaks(t)
	var kept *Builder
	defer func() {
		if recover() == nil {
			t.Error("the panic was swallowed")
		}
		if err := kept.Add([]Term{term(1, 1)}, nil, nil); !errors.Is(err, errBuilt) {
			t.Errorf("Add after Build: %v", err)
		}
	}()
	_ = Build(io.Discard, 1, 1, func(b *Builder) error {
		kept = b
		panic(b.Add([]Term{term(1, 1)}, nil, nil) == nil)
	})
}

func TestAddingARowDoesNotAllocateOnTheHeap(t *testing.T) {
	row := []Term{term(0, 1), term(1, 2)}
	err := Build(io.Discard, 1, 1, func(b *Builder) error {
		if n := testing.AllocsPerRun(100, func() { _ = b.Add(row, row, row) }); n != 0 {
			t.Errorf("%v allocations a row", n)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
