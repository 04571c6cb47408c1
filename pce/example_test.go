package pce_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/big"
	"os"
	"path/filepath"

	"github.com/headroom-go/headroom/pce"
)

// This writes the circuit x·x = y, loads it, and evaluates it for x = 7.
func Example() {
	dir, err := os.MkdirTemp("", "pce")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "pce-square.bin")

	// The witness is the inputs 1 and y, then the auxiliary variable x.
	one := pce.NewScalar(big.NewInt(1))
	y, x := []pce.Term{{Col: 1, Val: one}}, []pce.Term{{Col: 2, Val: one}}
	check(pce.WriteFile(path, func(w io.Writer) error {
		return pce.Build(w, 2, 1, func(b *pce.Builder) error { return b.Add(x, x, y) })
	}))

	p, err := pce.Load(context.Background(), path)
	check(err)
	defer p.Close()

	witness := []int64{1, 49, 7}
	firstRow := func(m pce.Matrix) (sum int64) {
		cols, vals := m.Row(0)
		for k, col := range cols {
			sum += vals[k].BigInt().Int64() * witness[col]
		}
		return sum
	}
	a, b, c := p.Matrices()
	fmt.Println(firstRow(a), "*", firstRow(b), "=", firstRow(c))
	// Output: 7 * 7 = 49
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
