// Package report writes the simulator's and the planner's results as HTML pages.
//
// A page is one file that fetches nothing. Figures and tables are plain HTML; the
// charts are drawn by the embedded uPlot from JSON in the page. The same input
// gives the same bytes.
package report

import (
	"embed"
	"encoding/json"
	"html/template"
	"io"
	"sync"

	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/webpage"
)

//go:embed assets
var files embed.FS

// Summary is the top of a page.
type Summary struct {
	Subject  string // what was simulated, such as the trace's name
	Verdict  string // one or two plain sentences
	Figures  []Figure
	Warnings []string
}

// A Figure is a headline number, already formatted.
type Figure struct {
	Label string // "Time per proof"
	Value string // "37.7 s"
	Note  string // small print; may be empty
}

// A Table is text under headings. Its first column is aligned left, the others right.
type Table struct {
	Title string
	Head  []string
	Rows  [][]string
	Note  string // small print under it; may be empty
	Jobs  []int  // if its rows are jobs, their indexes in Run.Jobs
}

// A page is what the template shows.
type page[Body any] struct {
	Summary
	Title  string
	Body   Body
	Data   template.JS
	Style  template.CSS
	Script template.JS
}

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{"show": text.Show}).ParseFS(files, "assets/*.html"))
})

func asset(name string) string {
	data, err := files.ReadFile(name)
	if err != nil {
		panic(err) // it is embedded
	}
	return string(data)
}

// write renders assets/<name>.html, with script drawing charts from data.
func write[Body, Data any](w io.Writer, name, script string, p page[Body], data Data) error {
	// Marshal escapes <, so no text in it can end the script element.
	encoded, err := json.Marshal(data)
	if err != nil {
		return err
	}
	p.Data = template.JS(encoded)
	p.Style = template.CSS(webpage.Style() + asset("assets/report.css"))
	p.Script = template.JS(webpage.Script(script))
	return templates().ExecuteTemplate(w, name+".html", p)
}
