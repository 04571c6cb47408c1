// Package statuspage serves a live page about an [admit.Controller]: memory over time, what runs,
// what waits and why, keys, GPU turns, and each circuit's estimate beside its measured use.
//
// The page is one response that loads nothing else. It asks its own address for news once a second and
// keeps the history itself, so the daemon does nothing while no one looks.
package statuspage

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/sys/proctree"
	"github.com/headroom-go/headroom/internal/webpage"
)

// Handler serves the page at whatever path it is mounted on. It changes nothing, and asks for no
// credentials: it shows job IDs and paths to whoever can reach it.
func Handler(c *admit.Controller) http.Handler {
	return &handler{find: c.FindJobs, read: func() reading {
		r := reading{Status: c.Status()}
		if own, err := host.Resident(); err == nil {
			resident := own + proctree.Children()
			r.resident = &resident
		}
		return r
	}}
}

// A reading is all that the page knows of one moment. Requests share it, so it is never changed.
type reading struct {
	admit.Status
	resident *int64 // with child processes; nil if it cannot be read
}

type handler struct {
	read func() reading
	find func(id string) []admit.JobStatus
	// reads makes requests share the reading under way, so one that hangs holds one goroutine.
	reads singleflight.Group
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "use GET", http.StatusMethodNotAllowed)
		return
	}
	var now reading
	select {
	case result := <-h.reads.DoChan("", func() (any, error) { return h.read(), nil }):
		now = result.Val.(reading)
	case <-r.Context().Done():
		http.Error(w, "the controller did not answer in time", http.StatusServiceUnavailable)
		return
	}
	// A query tells news from the page, since a path would depend on the prefix and on a trailing slash.
	query := r.URL.Query()
	search := query.Get("circuit")
	v := newView(now, search, lookUp(search, h.find)...)
	// Marshal escapes <, so no text in it can end the script element.
	news, err := json.Marshal(v)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if query.Has("poll") {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(news) // it fails only if the client has gone
		return
	}
	page := theShell()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", page.policy)
	_, _ = io.WriteString(w, page.top+string(news)+page.bottom)
}

var (
	//go:embed assets/status.html
	statusHTML string
	//go:embed assets/status.css
	statusCSS string
	//go:embed assets/status.js
	statusJS string
)

// A shell is the page around its first view. It is not a template, because
// html/template would keep the linker from dropping a daemon's unused methods.
type shell struct{ top, bottom, policy string }

var theShell = sync.OnceValue(func() shell {
	// A browser hashes text with its line ends made \n, and a checkout on Windows may have others.
	unix := strings.NewReplacer("\r\n", "\n")
	style, script := unix.Replace(webpage.Style()+statusCSS), unix.Replace(webpage.Script(statusJS))
	top, bottom, _ := strings.Cut(statusHTML, "{{data}}")
	return shell{
		top: strings.Replace(top, "{{style}}", style, 1), bottom: strings.Replace(bottom, "{{script}}", script, 1),
		policy: "default-src 'none'; connect-src 'self'; img-src data:; style-src " + hash(style) + "; script-src " + hash(script),
	}
})

func hash(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
