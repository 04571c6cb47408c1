package admit

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/fixture"
)

func TestBuiltinCircuitsHaveCuzksEstimates(t *testing.T) {
	const gib = size.GiB
	circuits := builtinCircuits()
	for id, want := range map[string]Circuit{
		"porep-32g":   {"ef7820.params", "pce-porep-32g.bin", 44 * gib, 26 * gib, 14 * gib, 13 * gib, 14 * gib, 10, budget.Normal, 0, 0, 0, false, 0, 0, 0},
		"porep-64g":   {"5ddfb2.params", "pce-porep-64g.bin", 44 * gib, 26 * gib, 14 * gib, 13 * gib, 14 * gib, 10, budget.Normal, 0, 0, 0, false, 0, 0, 0},
		"snap-32g":    {"599d18.params", "pce-snap-deals-32g.bin", 33 * gib, 17 * gib, 9 * gib, 8 * gib, 14 * gib, 16, budget.Normal, 0, 0, 0, false, 0, 0, 0},
		"snap-64g":    {"2f83a7.params", "pce-snap-deals-64g.bin", 33 * gib, 17 * gib, 9 * gib, 8 * gib, 14 * gib, 16, budget.Normal, 0, 0, 0, false, 0, 0, 0},
		"wpost-32g":   {"733edc.params", "pce-window-post.bin", 57 * gib, 26 * gib, 14 * gib, 13 * gib, 14 * gib, 1, budget.High, 0, 0, 0, false, 0, 0, 0},
		"winning-32g": {"b88d7e.params", "pce-winning-post.bin", 184 * size.MiB, 429496729, gib / 2, gib / 4, 14 * gib, 1, budget.Critical, 0, 0, 0, false, 0, 0, 0},
	} {
		got := circuits[id]
		got.SRSFile = got.SRSFile[max(len(got.SRSFile)-len(want.SRSFile), 0):]
		if got != want {
			t.Errorf("%s:\n got %+v\nwant %+v", id, got, want)
		}
	}
}

func TestBuiltinSRSFilesHaveFilecoinsNames(t *testing.T) {
	const tree = "-merkletree-poseidon_hasher-8-8-"
	circuits := builtinCircuits()
	for id, stem := range map[string]string{
		"porep-32g":   "stacked-proof-of-replication" + tree + "0-sha256_hasher-82a357d2f2ca81dc61bb45f4a762807aedee1b0a53fd6c4e77b46a01bfef7820",
		"porep-64g":   "stacked-proof-of-replication" + tree + "2-sha256_hasher-96f1b4a04c5c51e4759bbf224bbc2ef5a42c7100f16ec0637123f16a845ddfb2",
		"wpost-32g":   "proof-of-spacetime-fallback" + tree + "0-0377ded656c6f524f1618760bffe4e0a1c51d5a70c4509eedae8a27555733edc",
		"winning-32g": "proof-of-spacetime-fallback" + tree + "0-559e581f022bb4e4ec6e719e563bf0e026ad6de42e56c18714a2c692b1b88d7e",
		"snap-32g":    "empty-sector-update" + tree + "0-3b7f44a9362e3985369454947bc94022e118211e49fd672d52bec1cbfd599d18",
		"snap-64g":    "empty-sector-update" + tree + "2-102e1444a7e9a97ebf1e3d6855dcc77e66c011ea66f936d9b2c508f87f2f83a7",
	} {
		if got := circuits[id].SRSFile; got != "v28-"+stem+".params" {
			t.Errorf("%s: %s", id, got)
		}
	}
}

func TestBuiltinSRSFilesAreInFilecoinsManifest(t *testing.T) {
	data, err := os.ReadFile(fixture.Sample(t, "parameters.json"))
	if err != nil {
		t.Fatal(err)
	}
	var manifest map[string]struct {
		SectorSize int64 `json:"sector_size"`
	}
	if err := json.Unmarshal(data, &manifest); err != nil {
		t.Fatal(err)
	}
	for id, c := range builtinCircuits() {
		_, suffix, _ := strings.Cut(id, "-")
		if want, _ := size.Parse(suffix + "ib"); manifest[c.SRSFile].SectorSize != want {
			t.Errorf("%s: %s is listed for sectors of %d bytes", id, c.SRSFile, manifest[c.SRSFile].SectorSize)
		}
	}
}

func TestCircuitNamesIgnoreCaseAndSpaces(t *testing.T) {
	c := DefaultConfig()
	c.Circuits["Rollup"] = c.Circuits["snap-32g"]
	for name, want := range map[string]string{"porep-32g": "porep-32g", "  PoRep-32G  ": "porep-32g", "rollup": "Rollup"} {
		if got, err := c.circuit(name); got != want || err != nil {
			t.Errorf("circuit(%q) = %q, %v; want %q", name, got, err, want)
		}
	}
}

func TestUnknownCircuitSuggestsTheNearest(t *testing.T) {
	for name, want := range map[string]string{
		"porep32g":  `unknown circuit "porep32g": did you mean "porep-32g"?`,
		"wining32g": `did you mean "winning-32g"?`,
		"\x1b[2J":   `unknown circuit "\x1b[2J": the known ones are ["porep-32g" "porep-64g"`,
		"":          `unknown circuit ""`,
	} {
		if _, err := DefaultConfig().circuit(name); !errors.Is(err, ErrUnknownCircuit) || !strings.Contains(err.Error(), want) {
			t.Errorf("circuit(%q): got %v, want %s", name, err, want)
		}
	}
}
