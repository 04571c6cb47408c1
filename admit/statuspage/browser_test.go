package statuspage

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/headroom-go/headroom/internal/testkit/chromium"
)

// quickTimers has the page ask twenty times as often. Its patience is cut likewise, but only
// once a test sets impatient, since a busy machine would otherwise look like a silent daemon.
const quickTimers = `{
	const real = setTimeout;
	setTimeout = (f, ms, ...args) => real(f, ms <= 1000 || window.impatient ? ms / 20 : ms, ...args);
}`

// A tab is a browser on a daemon whose handler can be swapped.
type tab struct {
	*chromium.Browser
	server  *httptest.Server
	handler atomic.Pointer[http.Handler]
}

func (b *tab) serve(h http.Handler) { b.handler.Store(&h) }

// await returns once a condition holds in the page.
func (b *tab) await(condition string) {
	b.T.Helper()
	if !chromium.Eval[bool](b.Browser, `(async () => {
		for (const end = Date.now() + 30000; Date.now() < end; await new Promise(requestAnimationFrame)) if (`+condition+`) return true;
	})()`) {
		b.T.Fatalf("%s never held; the page says:\n%s", condition, b.Text("main"))
	}
}

func (b *tab) awaitSilence(why string) {
	b.T.Helper()
	b.await(`byId("silence").checkVisibility() && byId("silence").innerText.includes("not answering: ` + why + `")`)
}

func TestThePageInABrowser(t *testing.T) {
	b := &tab{Browser: chromium.Start(t)}
	b.Do("Page.addScriptToEvaluateOnNewDocument", chromium.Params{"source": quickTimers})
	b.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*b.handler.Load()).ServeHTTP(w, r) }))
	defer b.server.Close()
	step := func(name string, f func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			b.T = t
			f(t)
			b.Visit("about:blank")
		})
	}

	step("it draws and follows a busy daemon, whose names stay text", func(t *testing.T) {
		c, first := busy(t, markup)
		b.serve(Handler(c))
		b.Visit(b.server.URL)
		b.await("points.length > 3")
		b.WantPainted("memory", "srs", "pce", "working", "other", "bad", "ink")
		b.WantPainted("gpu", "gpu")
		wantParts(t, b.Hover("memory", 0.02, 0.5), "SRS 2 GiB", "PCE 1 GiB", "Working sets 4 GiB", "Other 512 MiB", "Charged 7.5 GiB", "Budget 10 GiB", "Resident ")
		for id, name := range map[string]string{
			"verdict": "second", "running": "first", "waiting": "humble", "keys": "a", "circuits": "lost", "holders": "cache", "faults": "lost",
		} {
			wantParts(t, b.Text("#"+id), name+markup)
		}
		if chromium.Eval[int](b.Browser, "document.images.length") != 0 {
			t.Error("a name became an image")
		}
		b.WantReadable("busy")

		chromium.Eval[bool](b.Browser, `getSelection().selectAllChildren(document.querySelector("#keys td"))`)
		first.Release()
		b.await(`byId("running").innerText.includes("second") && byId("waiting").innerText.includes("third")`)
		wantParts(t, chromium.Eval[string](b.Browser, "String(getSelection())"), "a"+markup)
	})
	step("it works however it is mounted", func(t *testing.T) {
		h, mux := Handler(open(t)), http.NewServeMux()
		mux.Handle("/deep/er/", h)
		mux.Handle("/stripped/", http.StripPrefix("/stripped/", h))
		mux.Handle("GET /exact", h)
		b.serve(mux)
		for _, path := range []string{"/deep/er/", "/deep/er", "/stripped", "/exact?token=1#top"} {
			b.Visit(b.server.URL + path)
			b.await(`points.length > 1 && byId("silence").hidden`)
		}
		text := b.Text("main")
		wantParts(t, text, "There are no circuits.", "Nothing runs.")
		if word := regexp.MustCompile(`PCE|SRS|GPU|undefined|NaN`).FindString(text); word != "" {
			t.Errorf("%q is in the page of an empty daemon", word)
		}
		b.Screenshot("empty")
	})
	step("a search finds one circuit of many", func(t *testing.T) {
		b.serve(Handler(crowded(t, 500)))
		b.Visit(b.server.URL)
		wantParts(t, b.Text("#circuits"), "25 of 500")
		b.Type("find", "432")
		b.await(`document.querySelector("#circuits tbody").innerText.startsWith("c-0432")`)
	})
	step("an overloaded daemon is readable, and a search finds any of its jobs", func(t *testing.T) {
		c, ids := overloaded(t)
		b.serve(Handler(c))
		b.Visit(b.server.URL)
		wantParts(t, b.Text("#members"), "(this one)")
		wantParts(t, b.Text("#figures"), "0 with a synthesis slot") // Two critical partitions are in synthesis without one.
		wantParts(t, b.Text("#circuits"), "Preemptions", "1 too large, 1 too late", "not loaded", "not measured")
		for _, id := range ids {
			b.Type("find", id)
			b.await(fmt.Sprintf(`document.querySelector("#found td")?.textContent === %q`, id))
		}
		b.WantPainted("gpu", "gpu")
		b.WantReadable("overloaded")
	})
	step("it says when the daemon stops answering, and carries on when it is back", func(t *testing.T) {
		c, _ := busy(t, "")
		b.serve(Handler(c))
		b.Visit(b.server.URL)
		b.MayFailRequests = true
		b.serve(http.NotFoundHandler())
		b.awaitSilence("HTTP status 404")
		b.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<p>Log in")) }))
		b.awaitSilence("the reply is not its status")
		b.serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
		b.awaitSilence("it cannot be reached")
		chromium.Eval[bool](b.Browser, "window.impatient = true")
		b.serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		b.awaitSilence("no reply in 3 s")
		wantParts(t, b.Text("#running"), "first")
		b.Screenshot("silent")

		b.serve(Handler(open(t)))
		b.server.CloseClientConnections()
		b.await(`byId("silence").hidden && memoryChart.data[1].includes(null)`)
		if text := b.Text("#running"); strings.Contains(text, "first") {
			t.Errorf("after a restart, the page says %q", text)
		}
	})
}
