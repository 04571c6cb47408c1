package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/headroom-go/headroom/internal/size"
)

// hostRoot unpacks one of package host's recorded machines.
func hostRoot(t *testing.T, name string) string {
	t.Helper()
	archive, err := txtar.ParseFile(filepath.Join("..", "..", "budget", "host", "testdata", name+".txtar"))
	if err != nil {
		t.Fatal(err)
	}
	files, err := txtar.FS(archive)
	if err != nil {
		t.Fatal(err)
	}
	root := t.TempDir()
	if err := os.CopyFS(root, files); err != nil {
		t.Fatal(err)
	}
	return root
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
	if d.LimitBytes != 402653184 || d.RoomBytes != 115953664 || d.Source != "cgroup-v2" || d.BudgetBytes != 402653184-40265318 {
		t.Errorf("%+v", d)
	}
	if got := invoke("doctor", "--root", root); !strings.Contains(got.stdout, "memory.max of /system.slice, 110.6 MiB of it free") {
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
	if err := os.WriteFile(filepath.Join(dir, "my.params"), make([]byte, size.MiB), 0o600); err != nil {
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
	if c := circuits["mine"]; !c.SRS.Present || c.SRS.Bytes != size.MiB || c.WithoutPCE != 4 || circuits["snap-32g"].SRS.Present {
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
