package evict_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/evict"
)

type model struct {
	name    string
	weights []byte
}

func Example() {
	b, err := budget.New(10<<20, budget.WithHeapCollection())
	if err != nil {
		log.Fatal(err)
	}
	models, err := evict.New(b, evict.Loader[string, *model]{
		Size: func(string) (int64, error) { return 4 << 20, nil },
		Load: func(_ context.Context, name string) (*model, error) {
			fmt.Println("load", name)
			return &model{name, make([]byte, 4<<20)}, nil
		},
		Close: func(m *model) { fmt.Println("close", m.name) },
	})
	if err != nil {
		log.Fatal(err)
	}

	for _, name := range []string{"a", "b", "a", "c"} {
		lease, err := models.Get(context.Background(), name)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("use", lease.Value().name, len(lease.Value().weights))
		lease.Release()
	}
	// Output:
	// load a
	// use a 4194304
	// load b
	// use b 4194304
	// use a 4194304
	// close b
	// load c
	// use c 4194304
}
