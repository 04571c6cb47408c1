package admit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/config"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/fixture"
	"github.com/headroom-go/headroom/internal/text"
)

const configV1Path = "testdata/config-v1.toml"

func configV1() Config {
	circuits := builtinCircuits()
	porep := circuits["porep-32g"]
	porep.WorkingSet, porep.ExtractionSet, porep.Partitions = 18*size.GiB, 0, 126
	circuits["porep-32g"] = porep
	circuits["rollup"] = Circuit{
		SRSFile: "rollup.params", PCEFile: "pce-rollup.bin", SRSSize: 3 * size.GiB, PCESize: 700e6,
		WorkingSet: 64 * size.MiB, EarlyRelease: 48 * size.MiB, ExtractionSet: 100e6, Partitions: 4, Priority: budget.High,
	}
	return Config{
		TotalBudget: 400 * size.GiB, SafetyMargin: 8 * size.GiB, UrgentReserve: 1536 * size.MiB,
		EvictionMinIdle: 90 * time.Second, MaxBypass: 90 * time.Minute,
		PCE: PCEAlways, Adaptive: false, GoMemoryLimit: true, StateFile: "/var/lib/prover/headroom.state",
		ParamCache: "/srv/params", Manifest: "parameters.json", MaxConcurrentLoads: 3,
		SynthesisSlots: 12, MaxQueuedJobs: 5000, PreemptAfter: time.Minute, GPUs: 2, GPUDevices: []int{0, 2}, MaxGPUQueueDepth: 4, Circuits: circuits,
	}
}

func configV1Source(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile(configV1Path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func configFrom(t testing.TB, source string) Config {
	t.Helper()
	c, err := ParseConfig(source)
	if err != nil {
		t.Fatalf("%.200q: %v", source, err)
	}
	return c
}

func TestVersion1ConfigKeepsItsMeaning(t *testing.T) {
	if got, err := LoadConfig(configV1Path); err != nil || !reflect.DeepEqual(got, configV1()) {
		t.Errorf("error %v\n got %+v\nwant %+v", err, got, configV1())
	}
}

func TestCuzksConfigWarnsOnlyOfItsEmptyDeviceList(t *testing.T) {
	check := func(t *testing.T, path string, depth, workers int) {
		t.Helper()
		want := DefaultConfig()
		got, err := LoadConfig(path)
		if len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], "gpus.devices") {
			t.Errorf("warnings %q", got.Warnings)
		}
		want.Warnings = got.Warnings
		want.GPUWorkers = workers
		if want.SafetyMargin, want.MaxGPUQueueDepth = 5*size.GiB, depth; err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("error %v\n got %+v\nwant %+v", err, got, want)
		}
	}
	t.Run("fixture", func(t *testing.T) { check(t, "testdata/cuzk.toml", 6, 0) })
	t.Run("cuzk's own example", func(t *testing.T) {
		samples := os.Getenv("HEADROOM_SAMPLES")
		if samples == "" {
			t.Skip("set HEADROOM_SAMPLES to the folder that has cuzk.example.toml")
		}
		check(t, filepath.Join(samples, "cuzk.example.toml"), 0, 2)
	})
}

func TestConfigsThatMeanTheDefaults(t *testing.T) {
	for _, source := range []string{
		"", "\ufeff", "# nothing", "[memory]\n[circuits]\n[circuits.PoRep-32G]",
		"[memory]\ntotal_budget = ' Auto '\nsafety_margin = 'AUTO'\neviction_min_idle = 300",
		"pipeline.max_parallel_synthesis = 0", "gpus = { gpu_workers_per_device = 1 }",
	} {
		if got := configFrom(t, source); !reflect.DeepEqual(got, DefaultConfig()) {
			t.Errorf("%q: %+v", source, got)
		}
	}
}

func TestUnreadableConfigNamesTheFile(t *testing.T) {
	dir := t.TempDir()
	if _, err := LoadConfig(filepath.Join(dir, "gone.toml")); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "gone.toml") {
		t.Errorf("missing file: %v", err)
	}
	if _, err := LoadConfig(dir); err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("directory: %v", err)
	}
}

func TestUntidyConfigGivesTheCleanResult(t *testing.T) {
	clean := configV1Source(t)
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		s, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	upper := func(pattern string) string {
		return regexp.MustCompile(pattern).ReplaceAllStringFunc(crlf, strings.ToUpper)
	}
	for name, source := range map[string]string{
		"BOM":              "\ufeff" + clean,
		"CRLF":             crlf,
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
		"no final newline": strings.TrimSpace(clean),
		"blank lines":      strings.ReplaceAll(clean, "\n", " \t\n\n  "),
		"no-break spaces":  strings.NewReplacer(" = ", "\u00a0=\u00a0", "\n", "\u00a0\n").Replace(clean),
		"spaces in values": regexp.MustCompile(`"(.*)"`).ReplaceAllString(clean, `" $1 "`),
		"spaces in tables": regexp.MustCompile(`(?m)^\[(\w+)\]`).ReplaceAllString(clean, `[ " $1 " ]`),
		"upper-case keys":  upper(`(?m)^\w+|^\[\w+|porep-32g`),
		"upper-case words": upper(`"\d.*"|always|high|true|false`),
		"quoted scalars":   regexp.MustCompile(`(?m)= (\d+|true|false)$`).ReplaceAllString(clean, `= "$1"`),
		"bare integers":    strings.NewReplacer(`"400GiB"`, "429496729600", `"90s"`, "90", `"700MB"`, "7e8").Replace(clean),
	} {
		if got := configFrom(t, source); source == clean || !reflect.DeepEqual(got, configV1()) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

var badConfigs = map[string]string{
	`memory.total_budget = "1,5GiB"`:                      `memory.total_budget: size "1,5GiB": a comma`,
	`memory.total_budget = 400`:                           `memory.total_budget: size "400": ambiguous`,
	`memory.total_budget = "400"`:                         `memory.total_budget: size "400": ambiguous`,
	`memory.total_budget = 0`:                             `more than zero`,
	`memory.total_budget = -1`:                            `memory.total_budget: size "-1": must not be negative`,
	`memory.total_budget = 1.5`:                           `size "1.5"`,
	`memory.total_budget = "atuo"`:                        `"atuo" is neither "auto" nor a size`,
	`memory.total_budget = inf`:                           `memory.total_budget: "+Inf"`,
	`memory.total_budget = ["400GiB"]`:                    `found an array`,
	`memory.safety_margin = 5`:                            `memory.safety_margin: size "5": ambiguous`,
	`memory.eviction_min_idle = "1d"`:                     `memory.eviction_min_idle: duration "1d"`,
	`memory.max_bypass = 00:10:00`:                        `memory.max_bypass: expected a string, a number, true or false, found a date or time`,
	`memory.pce = true`:                                   `memory.pce: unknown PCE mode "true"`,
	`memory.adaptive = "maybe"`:                           `memory.adaptive: "maybe"`,
	`memory = "400GiB"`:                                   `expected a table [memory], found "400GiB"`,
	`srs.param_cache = 7`:                                 `srs.param_cache: expected a path in quotes, found 7`,
	`srs.param_cache = "D:\temp\new"`:                     `single quotes`,
	`srs.param_cache = "D:\params"`:                       `single quotes`,
	`srs.max_concurrent_loads = 1.5`:                      `srs.max_concurrent_loads: "1.5" is not a whole number`,
	`scheduler.max_queued_jobs = 0`:                       `scheduler.max_queued_jobs = 0`,
	`gpus.devices = 2`:                                    `gpus.devices: expected a list`,
	`gpus.devices = ["0,1"]`:                              `gpus.devices: "0,1" is not a GPU number`,
	"[memory]\r\n\r\ntotal_budget = 400GiB\r\n":           `line 3 ("total_budget = 400GiB")`,
	"[memory]\ntotal_budget = “400GiB”":                   `straight quotes`,
	"[memory]\npce = 'auto'\npce = 'never'":               `line 3 `,
	"[memory]\npce = 'auto'\nPCE = 'never'":               `memory.PCE and memory.pce differ only in letter case`,
	"[memory]\n[Memory]":                                  `Memory and memory differ only`,
	"[circuits.snap-32g]\n[circuits.SNAP-32G]":            `circuits.SNAP-32G and circuits.snap-32g differ only`,
	"[[circuits]]\nid = 'x'":                              `expected a table [circuits], found an array`,
	"[circuits.porep32g]\nworking_set = '16GiB'":          `circuits.porep32g: a new circuit needs srs_file; did you mean porep-32g?`,
	"[circuits.x]\nsrs_file = 'x'":                        `circuits.x: a new circuit needs working_set`,
	"[circuits.x]\nsrs_file = 'x'\nworkingset = '1GiB'":   `needs working_set; is "workingset" a slip for it?`,
	"[circuits.snap-32g]\nworking_set = 9":                `circuits.snap-32g.working_set: size "9": ambiguous`,
	"[circuits.snap-32g]\nworking_set = 0":                `circuits.snap-32g.working_set = 0B`,
	"[circuits.snap-32g]\nearly_release = '10GiB'":        `early_release = 10GiB: more than its working_set of 9GiB`,
	"[circuits.snap-32g]\npriority = 'urgent'":            `circuits.snap-32g.priority: unknown priority "urgent"`,
	"[circuits.snap-32g]\npartitions = 99999999999999999": `circuits.snap-32g.partitions: "99999999999999999"`,
}

func TestBadConfigNamesKeyValueAndCause(t *testing.T) {
	for source, want := range badConfigs {
		if _, err := ParseConfig(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q:\n got %v\nwant %s", source, err, want)
		}
	}
}

func TestANameIsNoSlipForABuiltinCircuitThatIsTurnedOff(t *testing.T) {
	cfg, err := ParseConfig("[circuits.porep]\nworking_set = '1GiB'\n[scheduler]\nbuiltin_circuits = false")
	if err != nil || cfg.Circuits["porep"].WorkingSet != 1<<30 {
		t.Errorf("got %v and %v", cfg.Circuits, err)
	}
}

func TestCommandsNeedNoKeyWhateverTheirCircuitIsCalled(t *testing.T) {
	const source = "[Circuits.porep]\nworking_set = '1GiB'\n[Circuits.snap-32g]\npriority = 'high'\n[Circuits.a]\nSRS_FILE = 'a'\nworking_set = '1MiB'"
	dir := fixture.Folder(t, map[string]string{"run.toml": source})
	cfg, err := config.LoadForCommands(filepath.Join(dir, "run.toml"), ParseConfig)
	if err != nil || cfg.Circuits["porep"].WorkingSet != 1<<30 || cfg.Circuits["snap-32g"].Priority != budget.High {
		t.Errorf("got %v and %v", cfg.Circuits, err)
	}
}

func TestDeprecatedAndUnknownKeysOnlyWarn(t *testing.T) {
	for source, want := range map[string]string{
		`memory.pinned_budget = "nonsense"`:      "memory.pinned_budget is deprecated",
		`memory.working_memory_budget = "80GiB"`: "memory.working_memory_budget is deprecated",
		`srs.preload = ["porep-32g"]`:            "srs.preload is deprecated",
		`synthesis.partition_workers = 7`:        "synthesis.partition_workers is deprecated",
		`memory.total_bugdet = "1GiB"`:           "unknown key memory.total_bugdet is ignored; did you mean total_budget?",
		`total_budget = "1GiB"`:                  "unknown key total_budget is ignored; did you mean total_budget in [memory]?",
		`memory.param_cache = "/p"`:              "did you mean param_cache in [srs]?",
		`memroy.total_budget = "1GiB"`:           "unknown table [memroy] is ignored; did you mean memory?",
		`circuit.x.working_set = "1GiB"`:         "did you mean circuits?",
		`circuits.snap-32g.partition = 3`:        "unknown key circuits.snap-32g.partition is ignored; did you mean partitions?",
		`memory."a\nb\u001b" = 1`:                `unknown key memory."a\nb\x1b" is ignored`,
	} {
		got := configFrom(t, source)
		if len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], want) {
			t.Errorf("%s:\n got %q\nwant %q", source, got.Warnings, want)
		}
		if got.Warnings = nil; !reflect.DeepEqual(got, DefaultConfig()) {
			t.Errorf("%s changed a setting: %+v", source, got)
		}
	}
}

func TestNewWorkingSetAdjustsInheritedEstimates(t *testing.T) {
	const gib, mib = size.GiB, size.MiB
	for keys, want := range map[string][2]int64{
		"partitions = 126":                              {13 * gib, 14 * gib},
		"working_set = '20GiB'":                         {13 * gib, 0},
		"working_set = '56MiB'":                         {52 * mib, 0},
		"working_set = '7GiB'":                          {6656 * mib, 0},
		"working_set = '7GiB'\nearly_release = 0":       {0, 0},
		"working_set = '7GiB'\nextraction_set = '9GiB'": {6656 * mib, 9 * gib},
	} {
		c := configFrom(t, "[circuits.porep-32g]\n"+keys).Circuits["porep-32g"]
		if got := [2]int64{c.EarlyRelease, c.ExtractionSet}; got != want {
			t.Errorf("%q: early release and extraction set %d, want %d", keys, got, want)
		}
	}
}

func TestNewCircuitNeedsOnlyItsSRSAndWorkingSet(t *testing.T) {
	got := configFrom(t, "[circuits.MyCircuit]\nsrs_file = 'My.params'\nworking_set = '1MiB'").Circuits["MyCircuit"]
	if want := (Circuit{SRSFile: "My.params", WorkingSet: size.MiB, Partitions: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestConfigLimitsSpareStringsAndComments(t *testing.T) {
	noise := strings.Repeat("=True#\u00a0[{a.", 100)
	source := fmt.Sprintf("# %s\n[logging]\nlevel = [\"\\\"%[1]s\", '%[1]s\\']\nformat = '''\n'%[1]s'\n'''\n[srs]\nparam_cache = '%[1]s'", noise)
	if got := configFrom(t, source); got.ParamCache != noise {
		t.Errorf("param_cache = %q", got.ParamCache)
	}
}

// FuzzConfig requires that every message is printable, and that what loads can be used.
func FuzzConfig(f *testing.F) {
	f.Add(configV1Source(f))
	f.Add("a = [{b = \"\"\"\n\\\"\"\"\"\", 'c'.d = [[1]]}] # '\n[[e.f]]\ng = TRUE")
	for source := range badConfigs {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		c, err := ParseConfig(source)
		for _, message := range append(c.Warnings, fmt.Sprint(err)) {
			if text.Show(message) != message {
				t.Fatalf("unprintable message %q", message)
			}
		}
		if err != nil {
			return
		}
		if total, margin, err := c.total(size.TiB); err == nil && (total <= 0 || margin < 0) {
			t.Fatalf("total %d, margin %d", total, margin)
		}
		for id, circuit := range c.Circuits {
			if got, err := c.circuit(" " + id + " "); got != id || err != nil {
				t.Fatalf("circuit %q is found as %q, %v", id, got, err)
			}
			if circuit.EarlyRelease < 0 || circuit.EarlyRelease > circuit.WorkingSet || circuit.Partitions < 1 {
				t.Fatalf("circuit %q: %+v", id, circuit)
			}
		}
	})
}

func BenchmarkLoadConfig(b *testing.B) {
	for _, circuits := range []int{300, 3000, 10_000} {
		var source strings.Builder
		for i := range circuits {
			fmt.Fprintf(&source, "[circuits.c%d]\nsrs_file = 'c%[1]d.params'\nworking_set = '64MiB'\n", i)
		}
		b.Run(fmt.Sprintf("circuits=%d", circuits), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				configFrom(b, source.String())
			}
		})
	}
}

func TestAGPUQueueDepthThatIsNoCountStillLoads(t *testing.T) {
	for _, value := range []string{"-1", `"deep"`, "[1]"} {
		cfg, err := ParseConfig("[pipeline]\nmax_gpu_queue_depth = " + value)
		if err != nil || cfg.MaxGPUQueueDepth != 0 || len(cfg.Warnings) != 1 {
			t.Errorf("%s gives %d, %q, %v", value, cfg.MaxGPUQueueDepth, cfg.Warnings, err)
		}
	}
}

func TestGPUKeysThatAreNotObeyedDrawAWarning(t *testing.T) {
	for key, value := range map[string]string{"devices": "[]", "gpu_workers_per_device": "'two'"} {
		cfg, err := ParseConfig("[gpus]\n" + key + " = " + value)
		if err != nil || len(cfg.Warnings) != 1 || !strings.Contains(cfg.Warnings[0], "gpus."+key) {
			t.Errorf("%s gives %q, %v", key, cfg.Warnings, err)
		}
	}
}
