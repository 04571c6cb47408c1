package budget_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/headroom-go/headroom/budget"
)

func Example() {
	ctx := context.Background()
	b, err := budget.New(100 << 20)
	if err != nil {
		log.Fatal(err)
	}

	r, err := b.Reserve(ctx, budget.Request{Bytes: 80 << 20, Label: "sort"})
	if err != nil {
		log.Fatal(err)
	}
	_, ok := b.TryAcquire(40 << 20)
	fmt.Println("40 MiB beside 80:", ok)

	r.Release()
	_, err = b.Acquire(ctx, 200<<20)
	fmt.Println(err)
	// Output:
	// 40 MiB beside 80: false
	// 200 MiB can never fit in the budget of 100 MiB; the smallest budget that would do is 200MiB
}

func ExampleReservation_Offer() {
	ctx := context.Background()
	b, err := budget.New(100 << 20)
	if err != nil {
		log.Fatal(err)
	}

	r, err := b.Acquire(ctx, 80<<20)
	if err != nil {
		log.Fatal(err)
	}
	var mu sync.Mutex
	scratch := make([]byte, 80<<20)

	// Keep the scratch space for next time, unless someone needs the room.
	offer := r.Offer(func() bool {
		if !mu.TryLock() {
			return false
		}
		defer mu.Unlock()
		scratch = nil
		return true
	})

	other, err := b.Acquire(ctx, 50<<20)
	if err != nil {
		log.Fatal(err)
	}
	defer other.Release()
	_, kept := offer.Withdraw()
	fmt.Println(kept, len(scratch))
	// Output: false 0
}
