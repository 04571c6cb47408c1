package report

import (
	"testing"

	"github.com/headroom-go/headroom/internal/testkit/chromium"
)

type (
	browser struct{ *chromium.Browser }
	params  = chromium.Params
)

func startBrowser(t *testing.T) *browser { return &browser{chromium.Start(t)} }

func eval[T any](b *browser, expression string) T { return chromium.Eval[T](b.Browser, expression) }

func (b *browser) do(method string, p params)                  { b.Do(method, p) }
func (b *browser) open(html []byte)                            { b.Open(html) }
func (b *browser) hover(chart string, x, y float64) string     { return b.Hover(chart, x, y) }
func (b *browser) drag(selector string, by, y float64)         { b.Drag(selector, by, y) }
func (b *browser) wantPainted(chart string, colours ...string) { b.WantPainted(chart, colours...) }
func (b *browser) screenshot(name string)                      { b.Screenshot(name) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
