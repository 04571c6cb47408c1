package statuspage_test

import (
	"log"
	"net/http"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/admit/statuspage"
)

func ExampleHandler() {
	c, err := admit.Open(admit.EmptyConfig())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	http.Handle("/headroom/", statuspage.Handler(c))
}
