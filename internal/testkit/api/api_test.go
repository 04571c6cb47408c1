package api

import (
	"flag"
	"fmt"
	"go/types"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/go/packages"
)

const (
	module = "github.com/headroom-go/headroom/"
	root   = "../../.."
	record = root + "/api.txt"
)

var update = flag.Bool("update", false, "rewrite api.txt")

// layers lists the public packages. None may import one that stands after it.
var layers = []string{"budget/host", "budget", "evict", "srs", "pce", "admit", "admit/statuspage", "admit/metrics", "bindings"}

var loadOnce = sync.OnceValues(func() ([]*packages.Package, error) {
	return packages.Load(&packages.Config{Dir: root, Mode: packages.NeedName | packages.NeedTypes | packages.NeedImports}, module+"...")
})

func load(t *testing.T) map[string]*packages.Package {
	t.Helper()
	list, err := loadOnce()
	if err != nil || packages.PrintErrors(list) > 0 {
		t.Fatal("cannot load the module:", err)
	}
	byName := map[string]*packages.Package{}
	for _, p := range list {
		name := strings.TrimPrefix(p.PkgPath, module)
		if p.Name != "main" && p.Types.Scope().Len() > 0 && !strings.HasPrefix(name, "internal/") && !slices.Contains(layers, name) {
			t.Errorf("public package %s is not among the layers", name)
		}
		byName[name] = p
	}
	return byName
}

// describe gives one line for each thing that a program can name.
func describe(name string, p *types.Package) (lines []string) {
	short := func(other *types.Package) string {
		if other == p {
			return ""
		}
		return other.Name()
	}
	add := func(format string, args ...any) { lines = append(lines, name+": "+fmt.Sprintf(format, args...)) }
	for _, id := range p.Scope().Names() {
		obj := p.Scope().Lookup(id)
		if !obj.Exported() {
			continue
		}
		named, isNamed := obj.Type().(*types.Named)
		if c, ok := obj.(*types.Const); ok {
			add("%s = %s", types.ObjectString(c, short), c.Val())
			continue
		}
		if _, isType := obj.(*types.TypeName); !isType || !isNamed {
			add("%s", types.ObjectString(obj, short))
			continue
		}
		if s, ok := named.Underlying().(*types.Struct); ok {
			add("type %s struct", types.TypeString(named, short))
			for i := range s.NumFields() {
				if f := s.Field(i); f.Exported() {
					add("%s", strings.TrimSpace(fmt.Sprintf("field %s.%s %s %s", id, f.Name(), types.TypeString(f.Type(), short), s.Tag(i))))
				}
			}
		} else {
			add("%s", types.ObjectString(obj, short))
		}
		for m := range named.Methods() {
			if m.Exported() {
				add("%s", types.ObjectString(m, short))
			}
		}
	}
	return lines
}

func TestTheExportedAPIIsAsRecorded(t *testing.T) {
	all := load(t)
	var now []string
	for _, name := range layers {
		now = append(now, describe(name, all[name].Types)...)
	}
	if *update {
		if err := os.WriteFile(record, []byte(strings.Join(now, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	data, err := os.ReadFile(record)
	if err != nil {
		t.Fatal(err)
	}
	recorded := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range recorded {
		if !slices.Contains(now, line) {
			t.Errorf("gone or changed, which breaks programs: %s", line)
		}
	}
	for _, line := range now {
		if !slices.Contains(recorded, line) {
			t.Errorf("new; promise it with go test -C internal/testkit/api -update: %s", line)
		}
	}
}

func TestImportsPointOneWay(t *testing.T) {
	all := load(t)
	// reach lists all that a package of this module imports, directly or through the module's other packages.
	var reach func(name string) []string
	reach = func(name string) (paths []string) {
		for path := range all[name].Imports {
			if own, ok := strings.CutPrefix(path, module); ok {
				paths = append(append(paths, own), reach(own)...)
			} else {
				paths = append(paths, path)
			}
		}
		return paths
	}
	firstToUse := map[string]int{"toml": slices.Index(layers, "admit"), "prometheus": slices.Index(layers, "admit/metrics"), "cobra": len(layers)}
	for i, name := range layers {
		for _, path := range reach(name) {
			wrong := slices.Contains(layers[i:], path) || strings.HasPrefix(path, "internal/sim")
			for dependency, first := range firstToUse {
				wrong = wrong || i < first && strings.Contains(path, dependency)
			}
			if wrong {
				t.Errorf("%s imports %s", name, path)
			}
		}
	}
	for _, path := range reach("internal/ledger") {
		if slices.Contains(layers, path) {
			t.Errorf("the ledger imports %s", path)
		}
	}
}
