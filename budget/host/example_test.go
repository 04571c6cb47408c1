package host_test

import (
	"fmt"
	"log"

	"github.com/headroom-go/headroom/budget/host"
)

// Size a budget from the limit, and follow the room to see what neighbours leave of it.
func Example() {
	w, err := host.Open("/")
	if err != nil {
		log.Fatal(err)
	}
	m, err := w.Read() // cheap enough to call ten times a second
	if err != nil {
		log.Fatal(err)
	}
	for _, note := range m.Notes {
		log.Print(note)
	}
	own, err := host.Resident()
	if err != nil {
		log.Fatal(err)
	}

	total := m.Limit - m.Limit/10       // leave a margin
	usableNow := min(total, own+m.Room) // what this process has, and could still take
	fmt.Println(0 < usableNow && usableNow < m.Limit)
	// Output: true
}
