package report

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

// A browser is a headless Chromium with one tab, driven through the DevTools
// protocol on a pair of pipes. Any script error fails the test.
type browser struct {
	t       *testing.T
	send    *os.File
	receive *bufio.Reader
	session string
	calls   int
	loaded  bool
}

type params = map[string]any

func startBrowser(t *testing.T) *browser {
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

	b := &browser{t: t, send: send, receive: bufio.NewReader(receive)}
	target := call[struct{ TargetID string }](b, "Target.createTarget", params{"url": "about:blank"})
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}).SessionID
	for _, domain := range []string{"Page", "Runtime", "Log"} {
		b.do(domain+".enable", params{})
	}
	b.do("Emulation.setDeviceMetricsOverride", params{"width": 1280, "height": 1400, "deviceScaleFactor": 1, "mobile": false})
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

func (b *browser) next() message {
	b.t.Helper()
	raw, err := b.receive.ReadBytes(0)
	check(b.t, err)
	var m message
	check(b.t, json.Unmarshal(raw[:len(raw)-1], &m))
	switch {
	case m.Method == "Page.loadEventFired":
		b.loaded = true
	case m.Method == "Runtime.exceptionThrown", m.Method == "Page.javascriptDialogOpening", m.Error != nil,
		m.Method == "Log.entryAdded" && bytes.Contains(m.Params, []byte(`"level":"error"`)):
		b.t.Fatalf("%s", raw)
	}
	return m
}

func call[Result any](b *browser, method string, p params) (result Result) {
	b.t.Helper()
	b.calls++
	request := params{"id": b.calls, "method": method, "params": p}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	raw, err := json.Marshal(request)
	check(b.t, err)
	_, err = b.send.Write(append(raw, 0))
	check(b.t, err)
	for {
		if m := b.next(); m.ID == b.calls {
			check(b.t, json.Unmarshal(m.Result, &result))
			return result
		}
	}
}

func (b *browser) do(method string, p params) {
	b.t.Helper()
	call[struct{}](b, method, p)
}

// eval returns an expression's value once the page has drawn its next frame.
func eval[T any](b *browser, expression string) T {
	b.t.Helper()
	r := call[struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}](b, "Runtime.evaluate", params{
		"expression": "new Promise(requestAnimationFrame).then(() => (" + expression + "))", "awaitPromise": true, "returnByValue": true,
	})
	if r.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, r.ExceptionDetails)
	}
	return r.Result.Value
}

func (b *browser) open(html []byte) {
	b.t.Helper()
	path := filepath.Join(b.t.TempDir(), "page.html")
	check(b.t, os.WriteFile(path, html, 0o600))
	b.loaded = false
	b.do("Page.navigate", params{"url": (&url.URL{Scheme: "file", Path: path}).String()})
	for !b.loaded {
		b.next()
	}
}

// mouse sends an event at a fraction of an element's width and height.
func (b *browser) mouse(kind, selector string, x, y float64) {
	b.t.Helper()
	box := eval[struct{ X, Y, Width, Height float64 }](b, "document.querySelector('"+selector+"').getBoundingClientRect().toJSON()")
	p := params{"type": kind, "x": box.X + x*box.Width, "y": box.Y + y*box.Height}
	if kind != "mouseMoved" {
		p["button"], p["clickCount"] = "left", 1
	}
	b.do("Input.dispatchMouseEvent", p)
}

// hover returns the tooltip at a place in a chart.
func (b *browser) hover(chart string, x, y float64) string {
	b.t.Helper()
	b.mouse("mouseMoved", "#"+chart+" .u-over", x, y)
	return eval[string](b, `byId("tip").hidden ? "" : byId("tip").innerText.replaceAll("\n", " ")`)
}

// drag goes right from an element's middle, and is a click if it goes nowhere.
func (b *browser) drag(selector string, by, y float64) {
	b.t.Helper()
	from, to := 0.5, 0.5+by
	b.mouse("mouseMoved", selector, from, y)
	b.mouse("mousePressed", selector, from, y)
	b.mouse("mouseMoved", selector, to, y)
	b.mouse("mouseReleased", selector, to, y)
}

// wantPainted checks that a chart has pixels of each of the page's named colours.
func (b *browser) wantPainted(chart string, colours ...string) {
	b.t.Helper()
	for _, name := range colours {
		if !eval[bool](b, `((canvas, hex) => {
			const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
			return pixels.includes(parseInt("ff" + hex.slice(1).match(/../g).reverse().join(""), 16));
		})(document.querySelector("#`+chart+` canvas"), colour("`+name+`"))`) {
			b.t.Errorf("the %s chart has no pixel of colour %s", chart, name)
		}
	}
}

func (b *browser) screenshot(name string) {
	b.t.Helper()
	if *screenshots != "" {
		png := call[struct{ Data []byte }](b, "Page.captureScreenshot", params{})
		check(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), png.Data, 0o600))
	}
}
