package admit_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/headroom-go/headroom/admit"
)

// A prover whose key is a list of words runs a job of three partitions, in room for one at a time.
func Example() {
	dir, err := os.MkdirTemp("", "params")
	if err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "toy.key"), []byte("alpha beta gamma"), 0o600); err != nil {
		log.Fatal(err)
	}

	cfg := admit.DefaultConfig() // or admit.LoadConfig("cuzk.toml")
	cfg.TotalBudget, cfg.ParamCache = 100<<20, dir
	cfg.Circuits["toy"] = admit.Circuit{SRSFile: "toy.key", WorkingSet: 64 << 20, Partitions: 3}

	// Without a loader of its own, a circuit's SRS is a Groth16 .params file, and g.SRS returns it.
	keys := &admit.Loader[[]string]{
		Load: func(_ context.Context, f admit.File) ([]string, error) {
			fmt.Println("loading", filepath.Base(f.Path))
			data, err := os.ReadFile(f.Path)
			return strings.Fields(string(data)), err
		},
	}
	c, err := admit.Open(cfg, admit.WithSRSLoader(keys), admit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}

	err = c.Run(context.Background(), admit.Job{ID: "job-1", Circuit: "toy"}, func(_ context.Context, g *admit.Grant) error {
		key, _ := keys.From(g)
		fmt.Println("partition", g.Partition(), "uses", key[g.Partition()])
		return nil
	})
	fmt.Println(err, c.Close(), os.RemoveAll(dir))
	// Output:
	// loading toy.key
	// partition 0 uses alpha
	// partition 1 uses beta
	// partition 2 uses gamma
	// <nil> <nil> <nil>
}
