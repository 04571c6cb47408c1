// Package chromium drives a headless browser for the tests of Headroom's pages.
package chromium

import (
	"bufio"
	"bytes"
	"encoding/json"
	"flag"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

var screenshots = flag.String("screenshots", "", "save pictures of the pages in this `directory`")

// A Browser is a headless Chromium with one tab, driven through the DevTools
// protocol on a pair of pipes. Any script error fails the test.
type Browser struct {
	T *testing.T // a subtest puts its own here
	// MayFailRequests keeps a request that fails from failing the test.
	MayFailRequests bool

	send    *os.File
	receive *bufio.Reader
	session string
	calls   int
	loaded  bool
}

// Params are the arguments of a DevTools method.
type Params = map[string]any

// Start starts a browser that ends with the test, or skips the test if there is none.
func Start(t *testing.T) *Browser {
	path, err := exec.LookPath("chromium")
	if err != nil || runtime.GOOS == "windows" {
		t.Skip("needs chromium on PATH, and pipes that Windows cannot hand down")
	}
	// Chromium's children can outlive it by a moment, which t.TempDir would report.
	profile, err := os.MkdirTemp("", "chromium")
	check(t, err)
	cmd := exec.Command(path, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--remote-debugging-pipe", "--user-data-dir="+profile)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	itsInput, send, err := os.Pipe()
	check(t, err)
	receive, itsOutput, err := os.Pipe()
	check(t, err)
	cmd.ExtraFiles = []*os.File{itsInput, itsOutput}
	check(t, cmd.Start())
	itsInput.Close()
	itsOutput.Close()
	t.Cleanup(func() {
		send.Close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		receive.Close()
		os.RemoveAll(profile)
	})
	check(t, receive.SetReadDeadline(time.Now().Add(3*time.Minute)))

	b := &Browser{T: t, send: send, receive: bufio.NewReader(receive)}
	target := call[struct{ TargetID string }](b, "Target.createTarget", Params{"url": "about:blank"})
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", Params{"targetId": target.TargetID, "flatten": true}).SessionID
	for _, domain := range []string{"Page", "Runtime", "Log"} {
		b.Do(domain+".enable", Params{})
	}
	b.Do("Page.addScriptToEvaluateOnNewDocument", Params{"source": noteCanvasText})
	b.SetWidth(Desktop)
	return b
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type message struct {
	ID                    int
	Method                string
	Params, Result, Error json.RawMessage
}

func (b *Browser) next() message {
	b.T.Helper()
	raw, err := b.receive.ReadBytes(0)
	check(b.T, err)
	var m message
	check(b.T, json.Unmarshal(raw[:len(raw)-1], &m))
	switch {
	case m.Method == "Page.loadEventFired":
		b.loaded = true
	case m.Method == "Log.entryAdded" && b.MayFailRequests && bytes.Contains(m.Params, []byte(`"source":"network"`)):
	case m.Method == "Runtime.exceptionThrown", m.Method == "Page.javascriptDialogOpening", m.Error != nil,
		m.Method == "Log.entryAdded" && bytes.Contains(m.Params, []byte(`"level":"error"`)):
		b.T.Fatalf("%s", raw)
	}
	return m
}

func call[Result any](b *Browser, method string, p Params) (result Result) {
	b.T.Helper()
	b.calls++
	request := Params{"id": b.calls, "method": method, "params": p}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	raw, err := json.Marshal(request)
	check(b.T, err)
	_, err = b.send.Write(append(raw, 0))
	check(b.T, err)
	for {
		if m := b.next(); m.ID == b.calls {
			check(b.T, json.Unmarshal(m.Result, &result))
			return result
		}
	}
}

// Do calls a method of the DevTools protocol.
func (b *Browser) Do(method string, p Params) {
	b.T.Helper()
	call[struct{}](b, method, p)
}

// Eval returns an expression's value once the page has drawn its next frame.
func Eval[T any](b *Browser, expression string) T {
	b.T.Helper()
	r := call[struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}](b, "Runtime.evaluate", Params{
		"expression": "new Promise(requestAnimationFrame).then(() => (" + expression + "))", "awaitPromise": true, "returnByValue": true,
	})
	if r.ExceptionDetails != nil {
		b.T.Fatalf("%s: %s", expression, r.ExceptionDetails)
	}
	return r.Result.Value
}

// Open shows a page from a file.
func (b *Browser) Open(html []byte) {
	b.T.Helper()
	path := filepath.Join(b.T.TempDir(), "page.html")
	check(b.T, os.WriteFile(path, html, 0o600))
	b.Visit((&url.URL{Scheme: "file", Path: path}).String())
}

// Visit goes to an address, and returns once its page has loaded.
func (b *Browser) Visit(address string) {
	b.T.Helper()
	b.loaded = false
	b.Do("Page.navigate", Params{"url": address})
	for !b.loaded {
		b.next()
	}
}

// mouse sends an event at a fraction of an element's width and height.
func (b *Browser) mouse(kind, selector string, x, y float64) {
	b.T.Helper()
	box := Eval[struct{ X, Y, Width, Height float64 }](b, `(e => {
		e.scrollIntoView({block: "nearest"});
		return e.getBoundingClientRect().toJSON();
	})(document.querySelector('`+selector+`'))`)
	p := Params{"type": kind, "x": box.X + x*box.Width, "y": box.Y + y*box.Height}
	if kind != "mouseMoved" {
		p["button"], p["clickCount"] = "left", 1
	}
	b.Do("Input.dispatchMouseEvent", p)
}

// Hover returns the tooltip at a place in a chart.
func (b *Browser) Hover(chart string, x, y float64) string {
	b.T.Helper()
	b.mouse("mouseMoved", "#"+chart+" .u-over", x, y)
	return Eval[string](b, `byId("tip").hidden ? "" : byId("tip").innerText.replaceAll("\n", " ")`)
}

// Drag goes right from an element's middle, and is a click if it goes nowhere.
func (b *Browser) Drag(selector string, by, y float64) {
	b.T.Helper()
	from, to := 0.5, 0.5+by
	b.mouse("mouseMoved", selector, from, y)
	b.mouse("mousePressed", selector, from, y)
	b.mouse("mouseMoved", selector, to, y)
	b.mouse("mouseReleased", selector, to, y)
}

// Type replaces what an input holds.
func (b *Browser) Type(id, text string) {
	b.T.Helper()
	b.Drag("#"+id, 0, 0.5)
	Eval[bool](b, `!byId("`+id+`").select()`)
	b.Do("Input.insertText", Params{"text": text})
}

// Text returns what an element shows.
func (b *Browser) Text(selector string) string {
	b.T.Helper()
	return Eval[string](b, "document.querySelector('"+selector+"').innerText")
}

// WantPainted checks that a chart has pixels of each of the page's named colours.
func (b *Browser) WantPainted(chart string, colours ...string) {
	b.T.Helper()
	for _, name := range colours {
		if !Eval[bool](b, `((canvas, hex) => {
			const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
			return pixels.includes(parseInt("ff" + hex.slice(1).match(/../g).reverse().join(""), 16));
		})(document.querySelector("#`+chart+` canvas"), colour("`+name+`"))`) {
			b.T.Errorf("the %s chart has no pixel of colour %s", chart, name)
		}
	}
}

// Screenshot saves a picture of the whole page, if the test was given -screenshots.
func (b *Browser) Screenshot(name string) {
	b.T.Helper()
	if *screenshots != "" {
		page := Eval[Params](b, `{x: 0, y: 0, width: innerWidth, height: document.body.scrollHeight, scale: 1}`)
		png := call[struct{ Data []byte }](b, "Page.captureScreenshot", Params{"clip": page, "captureBeyondViewport": true})
		check(b.T, os.WriteFile(filepath.Join(*screenshots, name+".png"), png.Data, 0o600))
	}
}
