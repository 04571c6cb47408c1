package chromium

import "strings"

// The widths at which pages are checked.
const (
	Desktop = 1280
	Phone   = 390
)

// noteCanvasText keeps what has been written on each canvas since it was last cleared, and where.
const noteCanvasText = `{
	const context = CanvasRenderingContext2D.prototype, {fillText, clearRect} = context;
	context.clearRect = function (...args) {
		this.canvas.texts = [];
		clearRect.apply(this, args);
	};
	context.fillText = function (text, x, y) {
		const m = this.measureText(text);
		const box = {left: x - m.actualBoundingBoxLeft, right: x + m.actualBoundingBoxRight, top: y - m.actualBoundingBoxAscent, bottom: y + m.actualBoundingBoxDescent};
		if (text) this.canvas.texts.push({text, ...box});
		fillText.call(this, text, x, y);
	};
}`

const findUnreadable = `[
	...[...document.querySelectorAll("html, section, section > div, pre, .figures dd")]
		.filter(e => e.scrollWidth > e.clientWidth).map(e => "too wide: " + e.innerText.slice(0, 40)),
	...[...document.querySelectorAll("canvas")].filter(c => c.checkVisibility()).flatMap(({texts, width, height}) => texts.flatMap((a, i) => [
		...a.left < 0 || a.top < 0 || a.right > width || a.bottom > height ? ["cut off: " + a.text] : [],
		...texts.slice(0, i).filter(b => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom).map(b => a.text + " covers " + b.text),
	])),
]`

// SetWidth resizes the window, and returns once a page has had time to follow.
func (b *Browser) SetWidth(width int) {
	b.T.Helper()
	b.Do("Emulation.setDeviceMetricsOverride", Params{"width": width, "height": 1400, "deviceScaleFactor": 1, "mobile": width == Phone})
	Eval[bool](b, "new Promise(requestAnimationFrame).then(() => true)")
}

// WantReadable checks on a phone and on a desktop that nothing is too wide for its place, and that
// no chart's text is cut off or covered. It takes a screenshot at each width.
func (b *Browser) WantReadable(name string) {
	b.T.Helper()
	for _, screen := range []struct {
		width  int
		suffix string
	}{{Phone, "-phone"}, {Desktop, ""}} {
		b.SetWidth(screen.width)
		if faults := Eval[[]string](b, findUnreadable); len(faults) > 0 {
			b.T.Errorf("%s, %d pixels wide:\n%s", name, screen.width, strings.Join(faults, "\n"))
		}
		b.Screenshot(name + screen.suffix)
	}
}

// ChartTexts returns all that is written on a chart.
func (b *Browser) ChartTexts(chart string) []string {
	b.T.Helper()
	return Eval[[]string](b, `document.querySelector("#`+chart+` canvas").texts.map(t => t.text)`)
}
