package admit

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

func TestDefaultConfigIsValidAndUnshared(t *testing.T) {
	c := DefaultConfig()
	if err := c.Validate(); err != nil {
		t.Fatal(err)
	}
	if c.TotalBudget != Auto || c.SafetyMargin != Auto || c.UrgentReserve != Auto || c.PCE != PCEAuto ||
		c.EvictionMinIdle != 5*time.Minute || c.MaxBypass != 10*time.Minute || !c.Adaptive || c.GoMemoryLimit ||
		c.ParamCache != "/data/zk/params" || c.MaxConcurrentLoads != 2 || c.SynthesisSlots != 18 || c.MaxQueuedJobs != 1_000_000 {
		t.Errorf("defaults: %+v", c)
	}
	clear(c.Circuits)
	if n := len(DefaultConfig().Circuits); n != 6 {
		t.Errorf("%d circuits after another config's were removed, want 6", n)
	}
}

func TestValidateNamesKeyAndValue(t *testing.T) {
	circuit := func(change func(*Circuit)) func(*Config) {
		return func(c *Config) {
			x := Circuit{SRSFile: "x.params", WorkingSet: size.GiB, Partitions: 1}
			change(&x)
			c.Circuits["x"] = x
		}
	}
	for want, change := range map[string]func(*Config){
		"memory.total_budget = 0B":                    func(c *Config) { *c = Config{} },
		"memory.total_budget = 2097152TiB":            func(c *Config) { c.TotalBudget = 1 << 61 },
		"memory.safety_margin = -2B":                  func(c *Config) { c.SafetyMargin = -2 },
		"memory.urgent_reserve = -1GiB":               func(c *Config) { c.UrgentReserve = -size.GiB },
		"memory.urgent_reserve = 1GiB: leaves":        func(c *Config) { c.TotalBudget, c.UrgentReserve = size.GiB, size.GiB },
		"memory.eviction_min_idle = -1s":              func(c *Config) { c.EvictionMinIdle = -time.Second },
		"memory.max_bypass = -1m0s":                   func(c *Config) { c.MaxBypass = -time.Minute },
		`memory.pce = "sometimes"`:                    func(c *Config) { c.PCE = "sometimes" },
		"srs.max_concurrent_loads = 0":                func(c *Config) { c.MaxConcurrentLoads = 0 },
		"pipeline.max_parallel_synthesis = -1":        func(c *Config) { c.SynthesisSlots = -1 },
		"scheduler.max_queued_jobs = 1000001":         func(c *Config) { c.MaxQueuedJobs++ },
		"gpus.devices = -1":                           func(c *Config) { c.GPUs = -1 },
		`circuits." ": a circuit needs a name`:        func(c *Config) { c.Circuits[" "] = c.Circuits["snap-32g"] },
		"circuits.Snap-32G and circuits.snap-32g":     func(c *Config) { c.Circuits["Snap-32G"] = c.Circuits["snap-32g"] },
		`circuits.x.gpu_memory = -1`:                  circuit(func(x *Circuit) { x.GPUMemory = -1 }),
		"circuits.x.srs_size = -1B":                   circuit(func(x *Circuit) { x.SRSSize = -1 }),
		"circuits.x.pce_size = -1B":                   circuit(func(x *Circuit) { x.PCESize = -1 }),
		"circuits.x.working_set = 0B":                 circuit(func(x *Circuit) { x.WorkingSet = 0 }),
		"circuits.x.early_release = -1B":              circuit(func(x *Circuit) { x.EarlyRelease = -1 }),
		"circuits.x.early_release = 2GiB: more than ": circuit(func(x *Circuit) { x.EarlyRelease = 2 * size.GiB }),
		"circuits.x.extraction_set = -1B":             circuit(func(x *Circuit) { x.ExtractionSet = -1 }),
		"circuits.x.partitions = 0":                   circuit(func(x *Circuit) { x.Partitions = 0 }),
		"circuits.x.partitions = 100001":              circuit(func(x *Circuit) { x.Partitions = maxPartitions + 1 }),
		"circuits.x.priority = 7":                     circuit(func(x *Circuit) { x.Priority = 7 }),
	} {
		c := DefaultConfig()
		change(&c)
		if err := c.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestTotalFollowsTheLimit(t *testing.T) {
	const gib, mib = size.GiB, size.MiB
	for _, tc := range []struct {
		name                  string
		budget, margin, limit int64
		wantTotal, wantMargin int64
		wantErr               string
	}{
		{"a large host keeps 5 GiB", Auto, Auto, 755 * gib, 750 * gib, 5 * gib, ""},
		{"a small one keeps a tenth", Auto, Auto, 500 * mib, 450 * mib, 50 * mib, ""},
		{"a configured margin is not capped", Auto, 5 * gib, 8 * gib, 3 * gib, 5 * gib, ""},
		{"no margin", Auto, 0, 8 * gib, 8 * gib, 0, ""},
		{"a margin that leaves nothing", Auto, 5 * gib, 5 * gib, 0, 0, "safety_margin = 5GiB: leaves nothing of the 5 GiB"},
		{"no memory", Auto, Auto, 0, 0, 0, "no memory"},
		{"an explicit budget is whole", 100 * gib, Auto, 200 * gib, 100 * gib, 5 * gib, ""},
		{"and shrinks the margin to fit", 198 * gib, Auto, 200 * gib, 198 * gib, 2 * gib, ""},
		{"down to none", 200 * gib, Auto, 200 * gib, 200 * gib, 0, ""},
		{"above the limit the margin stands", 400 * gib, 8 * gib, 200 * gib, 400 * gib, 8 * gib, ""},
		{"an impossible margin falls back", 100 * mib, 5 * gib, 500 * mib, 100 * mib, 50 * mib, ""},
		{"an unknown limit", 100 * gib, 5 * gib, 0, 100 * gib, 0, ""},
	} {
		total, margin, err := Config{TotalBudget: tc.budget, SafetyMargin: tc.margin}.total(tc.limit)
		if total != tc.wantTotal || margin != tc.wantMargin ||
			(err == nil) != (tc.wantErr == "") || err != nil && !strings.Contains(err.Error(), tc.wantErr) {
			t.Errorf("%s: total %s, margin %s, error %v", tc.name, size.Exact(total), size.Exact(margin), err)
		}
	}
}

func TestPathsAreRelativeToTheParamCache(t *testing.T) {
	c, elsewhere := Config{ParamCache: t.TempDir()}, filepath.Join(t.TempDir(), "b.params")
	for file, want := range map[string]string{"a.params": filepath.Join(c.ParamCache, "a.params"), elsewhere: elsewhere, "": ""} {
		if got := c.path(file); got != want {
			t.Errorf("path(%q) = %q, want %q", file, got, want)
		}
	}
}

func BenchmarkValidate(b *testing.B) {
	for _, circuits := range []int{300, 3000, 10_000} {
		c := DefaultConfig()
		for i := range circuits {
			c.Circuits[fmt.Sprint("Circuit-", i)] = c.Circuits["snap-32g"]
		}
		b.Run(fmt.Sprint("circuits=", circuits), func(b *testing.B) {
			for b.Loop() {
				if err := c.Validate(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
