// Package webpage holds what Headroom's HTML pages share: a style sheet, uPlot and a chart helper.
// It imports nothing of Headroom's, so a daemon's status page does not link the simulator.
package webpage

import (
	_ "embed"
	"strings"
)

// The files in uplot/ are those of the npm package uplot 1.6.32, unchanged.
var (
	//go:embed uplot/LICENSE
	uplotLicence string
	//go:embed uplot/uPlot.iife.min.js
	uplotJS string
	//go:embed uplot/uPlot.min.css
	uplotCSS string
	//go:embed chart.js
	chartJS string
	//go:embed page.css
	pageCSS string
)

// Style returns the style sheet.
func Style() string { return uplotCSS + pageCSS }

// Script returns a page's own script after all that it builds on. The page needs
// an element "data" that holds JSON, and an element "tip" for tooltips.
func Script(own string) string {
	return strings.Join([]string{
		"/* uPlot\n" + uplotLicence + "*/",
		// uPlot hands navigator.language to Intl, which throws on a POSIX locale's.
		"const uPlot = (navigator => {", uplotJS, `return uPlot; })({language: "en-US"});`,
		chartJS, own,
	}, "\n")
}
