// Package docs_test type-checks every Go block of README.md and docs/*.md against the real packages.
//
// A block is one of three things:
//
//   - a whole file, with its package clause, which is checked alone and strictly;
//   - declarations, which the page's other blocks can use;
//   - statements, which are checked as the body of a function that returns an error.
//
// The last two need no imports, may leave variables unused, and may use the variables in given.
// A page declares anything else in a comment that readers do not see: <!-- go: var key []byte -->
package docs_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	// So that a change to any of them makes "go test" run this again.
	_ "github.com/headroom-go/headroom/admit/metrics"
	_ "github.com/headroom-go/headroom/admit/statuspage"
	_ "github.com/headroom-go/headroom/evict"
)

var imports = strings.Fields(`
	bufio bytes context database/sql encoding/json errors fmt io io/fs log log/slog net/http os os/exec os/signal path/filepath
	runtime runtime/debug slices strconv strings sync sync/atomic syscall testing testing/synctest time
	golang.org/x/sync/errgroup golang.org/x/sync/semaphore
	github.com/prometheus/client_golang/prometheus github.com/prometheus/client_golang/prometheus/promhttp
	github.com/headroom-go/headroom/admit github.com/headroom-go/headroom/admit/metrics
	github.com/headroom-go/headroom/admit/statuspage
	github.com/headroom-go/headroom/budget github.com/headroom-go/headroom/budget/host
	github.com/headroom-go/headroom/evict github.com/headroom-go/headroom/pce github.com/headroom-go/headroom/srs`)

// given is the variables whose names speak for themselves, with their types.
var given = map[string]string{
	"ctx": "context.Context", "err": "error", "path": "string", "n": "int64",
	"b": "*budget.Budget", "cfg": "admit.Config", "c": "*admit.Controller", "job": "admit.Job", "g": "*admit.Grant",
	"numInputs": "int", "numAux": "int", "rows": "[]struct{ A, B, C []pce.Term }",
}

var goBlock = regexp.MustCompile("(?ms)^[ \t]*```go(?:lang)?[ \t]*\r?\n(.*?)^[ \t]*```|<!-- go:(.*?)-->")

// exportFiles maps each package that a block may import to its compiled form.
var exportFiles = sync.OnceValues(func() (map[string]string, error) {
	list := exec.Command("go", append([]string{"list", "-deps", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, imports...)...)
	list.Stderr = os.Stderr
	out, err := list.Output()
	files := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	return files, err
})

// check returns the faults of a page's blocks, each with its line in the page.
func check(t *testing.T, name, page string) (faults []error) {
	t.Helper()
	exports, err := exportFiles()
	if err != nil {
		t.Fatal(err)
	}
	fset := token.NewFileSet()
	lib := importer.ForCompiler(fset, "gc", func(path string) (io.ReadCloser, error) {
		if exports[path] == "" {
			return nil, errors.New("add it to imports in docs_test.go")
		}
		return os.Open(exports[path])
	})
	typeCheck := func(strict bool, files ...*ast.File) {
		cfg := types.Config{Importer: lib, FakeImportC: true, Error: func(err error) {
			if strict || !strings.Contains(err.Error(), "and not used") {
				faults = append(faults, err)
			}
		}}
		_, _ = cfg.Check(name, fset, files, nil) // every error has gone to cfg.Error
	}
	parse := func(source string) (*ast.File, error) {
		return parser.ParseFile(fset, "", source, parser.SkipObjectResolution)
	}

	header := `package page; import ("` + strings.Join(imports, `"; "`) + `");`
	var fragments []*ast.File
	for _, at := range goBlock.FindAllStringSubmatchIndex(page, -1) {
		start, end := max(at[2], at[4]), max(at[3], at[5])
		code := fmt.Sprintf("\n//line %s:%d\n%s\n", name, 1+strings.Count(page[:start], "\n"), page[start:end])
		if f, err := parse(code); err == nil {
			typeCheck(true, f)
		} else if f, declErr := parse(header + code); declErr == nil {
			fragments = append(fragments, f)
		} else if f, stmtErr := parse(header + "func _() error {" + code + "return nil }"); stmtErr == nil {
			fragments = append(fragments, f)
		} else {
			faults = append(faults, fmt.Errorf("not a file (%w), declarations (%w) or statements (%w)", err, declErr, stmtErr))
		}
	}

	own, _ := (&types.Config{Importer: lib, Error: func(error) {}}).Check(name, fset, fragments, nil)
	for variable, typ := range given {
		if own.Scope().Lookup(variable) == nil {
			header += "var " + variable + " " + typ + ";"
		}
	}
	variables, err := parse(header)
	if err != nil {
		t.Fatal(err)
	}
	typeCheck(false, append(fragments, variables)...)
	return faults
}

func TestTheCodeInTheDocsCompiles(t *testing.T) {
	pages, _ := filepath.Glob("*.md")
	readme, _ := filepath.Glob("../README.md")
	blocks := 0
	for _, name := range append(pages, readme...) {
		page, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		blocks += len(goBlock.FindAll(page, -1))
		for _, fault := range check(t, name, string(page)) {
			t.Error(fault)
		}
	}
	if blocks == 0 {
		t.Error("found no Go blocks")
	}
}

func TestWrongCodeIsFoundWithItsLine(t *testing.T) {
	for code, want := range map[string]string{
		"s := b.Stats()\nb.Grab(n)":         "page.md:4: b.Grab undefined",
		"func f() int { return b.Stats() }": "page.md:3: cannot use b.Stats()",
		"package main\nimport \"os\"":       `page.md:4: "os" imported and not used`,
		"b.Acquire(ctx, ...)":               "not a file",
	} {
		faults := check(t, "page.md", "# Page\n```go\n"+code+"\n```\n")
		if len(faults) != 1 || !strings.Contains(faults[0].Error(), want) {
			t.Errorf("%q: got %v, want %q", code, faults, want)
		}
	}
}
