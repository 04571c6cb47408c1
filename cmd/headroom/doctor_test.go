package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/testkit/fixture"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

// hostRoot unpacks one of package host's recorded machines.
func hostRoot(t *testing.T, name string) string {
	t.Helper()
	return fixture.Folder(t, hostFiles(t, name))
}

func hostFiles(t *testing.T, name string) map[string]string {
	t.Helper()
	return fixture.Archive(t, filepath.Join("..", "..", "budget", "host", "testdata", name+".txtar"))
}

func doctorConfig(t *testing.T, dir, source string) string {
	t.Helper()
	path := filepath.Join(dir, "cuzk.toml")
	if err := os.WriteFile(path, fmt.Appendf(nil, "%s\n[srs]\nparam_cache = %q\n", source, dir), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func runDoctor(t *testing.T, args ...string) (d diagnosis, circuits map[string]circuitDiagnosis, stderr string) {
	t.Helper()
	got := invoke(append([]string{"doctor", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(got.stdout), &d); got.status != 0 || err != nil {
		t.Fatalf("%+v: %v", got, err)
	}
	circuits = map[string]circuitDiagnosis{}
	for _, c := range d.Circuits {
		circuits[c.ID] = c
	}
	return d, circuits, got.stderr
}

func TestDoctorGivesAContainersLimitRoomAndAutoBudget(t *testing.T) {
	root := hostRoot(t, "v2-sibling-usage")
	d, _, _ := runDoctor(t, "--root", root)
	if d.LimitBytes != 402653184 || d.RoomBytes != 116054360 || d.Source != "cgroup-v2" || d.BudgetBytes != 402653184-40265318 {
		t.Errorf("%+v", d)
	}
	if got := invoke("doctor", "--root", root); !strings.Contains(got.stdout, "memory.max of /system.slice, 110.7 MiB of it free") {
		t.Errorf("the level that limits the room is not shown:\n%s", got.stdout)
	}
}

func TestDoctorGivesCuzksPartitionCountAndHowManyReallyFit(t *testing.T) {
	root := hostRoot(t, "no-cgroup")
	for budget, want := range map[string][3]int64{"100GiB": {7, 2, 4}, "400GiB": {28, 23, 25}} {
		d, circuits, stderr := runDoctor(t, "--root", root, "--config", doctorConfig(t, t.TempDir(), "[memory]\ntotal_budget = \""+budget+"\""))
		porep := circuits["porep-32g"]
		if got := [3]int64{d.MaxPartitionsInBudget, porep.WithPCE, porep.WithoutPCE}; got != want {
			t.Errorf("%s: %v, want %v", budget, got, want)
		}
		if !strings.Contains(stderr, "above the limit") {
			t.Errorf("%s on a 2 GiB host draws no warning: %q", budget, stderr)
		}
	}
}

func TestDoctorTakesSizesFromFilesAndLeavesTheStateFileAlone(t *testing.T) {
	dir := t.TempDir()
	if err := synth.WriteSRS(filepath.Join(dir, "my.params"), size.MiB); err != nil {
		t.Fatal(err)
	}
	state := filepath.Join(dir, "state.json")
	config := doctorConfig(t, dir, fmt.Sprintf(`[memory]
total_budget = "10MiB"
state_file = %q
[circuits.mine]
srs_file = "my.params"
working_set = "2MiB"`, state))
	_, circuits, _ := runDoctor(t, "--root", hostRoot(t, "no-cgroup"), "--config", config)
	if c := circuits["mine"]; !c.SRS.Present || c.SRS.State != statePresent || size.MiB-c.SRS.Bytes > 96 || c.WithoutPCE != 4 || circuits["snap-32g"].SRS.Present {
		t.Errorf("%+v", circuits)
	}
	if _, err := os.Stat(state); err == nil {
		t.Error("doctor wrote the daemon's state file")
	}
}

func TestDoctorFailsOnAMarginThatLeavesNothingOrAnUnreadableHost(t *testing.T) {
	config := doctorConfig(t, t.TempDir(), "[memory]\nsafety_margin = \"5GiB\"")
	invoke("doctor", "--root", hostRoot(t, "v2-leaf-limit"), "--config", config).wantFailure(t, 1, "safety_margin", "leaves nothing")
	invoke("doctor", "--root", t.TempDir()).wantFailure(t, 1, "meminfo")
}

func TestDoctorShowsWhatItCountedAsRoom(t *testing.T) {
	files := hostFiles(t, "v2-namespace")
	files["proc/meminfo"] = "MemTotal: 2097152 kB\nMemAvailable: 102400 kB\n"
	files["proc/spl/kstat/zfs/arcstats"] = "c_min 4 104857600\nsize 4 1048576000\n"
	files["sys/fs/cgroup/memory.stat"] = "active_file 1048576\ninactive_file 1048576\nslab_reclaimable 3145728\n"
	root := fixture.Folder(t, files)
	for _, want := range []string{"1000 MiB available, counting 900 MiB of ZFS cache", "counting 2 MiB of page cache and 3 MiB of reclaimable slab"} {
		if got := invoke("doctor", "--root", root); !strings.Contains(got.stdout, want) {
			t.Errorf("no %q in:\n%s", want, got.stdout)
		}
	}
	if d, _, _ := runDoctor(t, "--root", root); d.ZFSCacheBytes != 900*size.MiB || d.Cgroups[0].PageCache != 2*size.MiB || d.Cgroups[0].Slab != 3*size.MiB {
		t.Errorf("%+v", d)
	}
}

const errorPage = `<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>`

// diagnoseCircuit runs doctor on a circuit with these files, each a name and its content.
func diagnoseCircuit(t *testing.T, id string, srsFile, pceFile [2]string) (circuitDiagnosis, string) {
	t.Helper()
	dir := fixture.Folder(t, map[string]string{srsFile[0]: srsFile[1], pceFile[0]: pceFile[1]})
	config := doctorConfig(t, dir, fmt.Sprintf("[memory]\ntotal_budget = \"1GiB\"\n[circuits.%s]\nsrs_file = %q\npce_file = %q\n"+
		"working_set = \"100MiB\"\nearly_release = \"0B\"", id, srsFile[0], pceFile[0]))
	_, circuits, stderr := runDoctor(t, "--root", hostRoot(t, "no-cgroup"), "--config", config)
	return circuits[id], stderr
}

func goodFiles(t *testing.T) (params, matrices string) {
	t.Helper()
	paramsPath, _, matricesPath := inspectFiles(t)
	return string(mustRead(t, paramsPath)), string(mustRead(t, matricesPath))
}

func TestDoctorCallsAFailedDownloadDamagedAndSaysWhatToDo(t *testing.T) {
	params, matrices := goodFiles(t)
	for _, id := range []string{"porep-32g", "mine"} {
		for _, spoil := range []func(string) string{
			func(string) string { return errorPage },
			func(string) string { return "" },
			func(s string) string { return s[:len(s)-1] },
			func(s string) string { return s[:len(s)-200] + strings.Repeat("\x00", 200) },
			func(s string) string { return strings.Repeat("\x00", len(s)) },
		} {
			c, stderr := diagnoseCircuit(t, id, [2]string{"a.params", spoil(params)}, [2]string{"a.bin", matrices})
			if c.SRS.State != stateDamaged || c.WithPCE+c.WithoutPCE != 0 || !strings.Contains(stderr, "SRS is damaged") || !strings.Contains(stderr, "again") {
				t.Errorf("SRS: %+v\n%s", c, stderr)
			}
			c, stderr = diagnoseCircuit(t, id, [2]string{"a.params", params}, [2]string{"a.bin", spoil(matrices)})
			if c.PCE.State != stateDamaged || c.WithPCE != 0 || c.UsesPCE || c.WithoutPCE == 0 || !strings.Contains(stderr, "again") {
				t.Errorf("PCE: %+v\n%s", c, stderr)
			}
		}
	}
}

func TestDoctorLeavesAnotherFormatUncheckedUnlessTheCircuitIsBuiltIn(t *testing.T) {
	params, _ := goodFiles(t)
	system := [2]string{"a.r1cs", "\x90\x01\x00\x00 some constraints"}
	for _, key := range [][2]string{
		{"a.zkey", "zkey\x01\x00\x00\x00"},
		{"gnark.key", params[:1060] + "\xff\xff\xff\xff"}, // a verifying key, then something else
		{"verifier.vk", params[:1060]},
		{"halo2.params", "\x11\x00\x00\x00" + strings.Repeat("\xa7", 2000)},
	} {
		c, stderr := diagnoseCircuit(t, "mine", key, system)
		if c.SRS.State != stateUnchecked || c.PCE.State != stateUnchecked || !c.SRS.Present || c.WithoutPCE == 0 || strings.Contains(stderr, "mine") {
			t.Errorf("%s: %+v\n%s", key[0], c, stderr)
		}
		if c, _ := diagnoseCircuit(t, "porep-32g", key, system); c.SRS.State != stateDamaged || c.PCE.State != stateDamaged {
			t.Errorf("%s for a built-in circuit: %+v", key[0], c)
		}
	}
}

func TestDoctorNamesAVerifyingKeyAsTheSRSAndAFolderAsThePCE(t *testing.T) {
	params, _ := goodFiles(t)
	c, stderr := diagnoseCircuit(t, "porep-32g", [2]string{"a.vk", params[:1060]}, [2]string{"a.bin", ""})
	if c.SRS.State != stateDamaged || !strings.Contains(stderr, "only a verifying key") {
		t.Errorf("%+v\n%s", c, stderr)
	}
	if f := diagnoseFile(admit.FileStatus{Path: t.TempDir()}, binfile.PCE, true); f.State != stateUnreadable {
		t.Errorf("%+v", f)
	}
}
