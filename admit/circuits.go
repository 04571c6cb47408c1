package admit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// maxPartitions bounds the partitions of a job and of a circuit.
const maxPartitions = 100_000

// ErrUnknownCircuit is wrapped by the error for a circuit that is not in the [Config], and has not been added.
var ErrUnknownCircuit = errors.New("unknown circuit")

// Circuit describes one kind of proof. Sizes are in bytes. Each field's comment
// begins with its key in the file's [circuits.ID] table.
type Circuit struct {
	// srs_file: the proving parameters, relative to ParamCache unless absolute; empty for none.
	// A [Loader] may be given a folder.
	SRSFile string
	// pce_file: the pre-compiled constraint matrices, likewise; empty for none.
	PCEFile string
	// srs_size: an estimate, used where the file does not exist.
	SRSSize int64
	// pce_size: an estimate, used where the file does not exist.
	PCESize int64
	// working_set: what one partition takes from the start of synthesis. With [Auto] it is
	// measured, as is an SRS whose size nothing gives. Only small work runs beside the first.
	WorkingSet int64
	// early_release: the part of WorkingSet that [Grant.ProveStarted] frees.
	EarlyRelease int64
	// extraction_set: what extracting the PCE takes beside the PCE itself.
	// Zero means as much as WorkingSet.
	ExtractionSet int64
	// partitions: how many a job has unless it says otherwise, from 1 to 100,000.
	Partitions int
	// priority: that of its jobs unless they say otherwise.
	Priority budget.Priority
	// srs_memory: what the SRS takes once loaded, where that is not its file's size and no [Loader.Size] gives it.
	SRSMemory int64
	// pce_memory: the same for the PCE.
	PCEMemory int64
	// gpu_memory: what a turn needs of its GPU. Zero means all of it, divided by [Config.GPUWorkers].
	GPUMemory int64
	// keep_loaded: once loaded, its SRS is neither evicted nor unloaded, but by [Controller.Evict].
	// Work that can never fit beside the kept keys is refused.
	KeepLoaded bool

	// The rest is only for "headroom simulate" and "headroom plan".

	// deadline: how long a job may take. Zero means any time.
	Deadline time.Duration
	// synthesis_time: that of one partition, by itself and with the PCE. Zero leaves it to the simulator.
	SynthesisTime time.Duration
	// gpu_time: that of one partition, likewise.
	GPUTime time.Duration
}

// builtinCircuits returns Filecoin's circuits with cuzk's estimates.
func builtinCircuits() map[string]Circuit {
	const (
		tree    = "-merkletree-poseidon_hasher-8-8-"
		porep   = "v28-stacked-proof-of-replication" + tree
		snap    = "v28-empty-sector-update" + tree
		post    = "v28-proof-of-spacetime-fallback" + tree
		gib     = size.GiB
		extract = 14 * gib
	)
	circuits := map[string]Circuit{
		"porep-32g": {
			SRSFile: porep + "0-sha256_hasher-82a357d2f2ca81dc61bb45f4a762807aedee1b0a53fd6c4e77b46a01bfef7820.params",
			PCEFile: "pce-porep-32g.bin",
			SRSSize: 44 * gib, PCESize: 26 * gib,
			WorkingSet: 14 * gib, EarlyRelease: 13 * gib, ExtractionSet: extract,
			Partitions: 10, Priority: budget.Normal,
		},
		"snap-32g": {
			SRSFile: snap + "0-3b7f44a9362e3985369454947bc94022e118211e49fd672d52bec1cbfd599d18.params",
			PCEFile: "pce-snap-deals-32g.bin",
			SRSSize: 33 * gib, PCESize: 17 * gib,
			WorkingSet: 9 * gib, EarlyRelease: 8 * gib, ExtractionSet: extract,
			Partitions: 16, Priority: budget.Normal,
		},
		"wpost-32g": {
			SRSFile: post + "0-0377ded656c6f524f1618760bffe4e0a1c51d5a70c4509eedae8a27555733edc.params",
			PCEFile: "pce-window-post.bin",
			SRSSize: 57 * gib, PCESize: 26 * gib,
			WorkingSet: 14 * gib, EarlyRelease: 13 * gib, ExtractionSet: extract,
			Partitions: 1, Priority: budget.High,
		},
		"winning-32g": {
			SRSFile: post + "0-559e581f022bb4e4ec6e719e563bf0e026ad6de42e56c18714a2c692b1b88d7e.params",
			PCEFile: "pce-winning-post.bin",
			SRSSize: 184 * size.MiB, PCESize: 4 * gib / 10,
			WorkingSet: gib / 2, EarlyRelease: gib / 4, ExtractionSet: extract,
			Partitions: 1, Priority: budget.Critical,
		},
	}
	// The 64 GiB circuits have files of their own. Their sizes are unconfirmed:
	// like cuzk, take those of the 32 GiB ones.
	withFiles := func(c Circuit, srsFile, pceFile string) Circuit {
		c.SRSFile = srsFile
		c.PCEFile = pceFile
		return c
	}
	circuits["porep-64g"] = withFiles(circuits["porep-32g"],
		porep+"2-sha256_hasher-96f1b4a04c5c51e4759bbf224bbc2ef5a42c7100f16ec0637123f16a845ddfb2.params",
		"pce-porep-64g.bin")
	circuits["snap-64g"] = withFiles(circuits["snap-32g"],
		snap+"2-102e1444a7e9a97ebf1e3d6855dcc77e66c011ea66f936d9b2c508f87f2f83a7.params",
		"pce-snap-deals-64g.bin")
	return circuits
}

// validate checks the circuit whose table in the file is key.
func (c Circuit) validate(key string) error {
	if err := cmp.Or(
		checkSize(key+".srs_size", c.SRSSize, 0),
		checkSize(key+".pce_size", c.PCESize, 0),
		checkAutoSize(key+".working_set", c.WorkingSet, 1),
		checkSize(key+".srs_memory", c.SRSMemory, 0),
		checkSize(key+".pce_memory", c.PCEMemory, 0),
		checkSize(key+".gpu_memory", c.GPUMemory, 0),
		checkAtLeast(key+".deadline", c.Deadline, 0),
		checkAtLeast(key+".synthesis_time", c.SynthesisTime, 0),
		checkAtLeast(key+".gpu_time", c.GPUTime, 0),
		checkSize(key+".early_release", c.EarlyRelease, 0),
		checkSize(key+".extraction_set", c.ExtractionSet, 0),
		checkCount(key+".partitions", c.Partitions, maxPartitions),
	); err != nil {
		return err
	}
	if c.WorkingSet != Auto && c.EarlyRelease > c.WorkingSet {
		return fmt.Errorf("%s.early_release = %s: more than its working_set of %s",
			key, size.Exact(c.EarlyRelease), size.Exact(c.WorkingSet))
	}
	if c.Priority < budget.Low || c.Priority > budget.Critical {
		return fmt.Errorf("%s.priority = %d: use low, normal, high or critical", key, c.Priority)
	}
	return nil
}

// circuit returns the key in c.Circuits that name stands for.
func (c Config) circuit(name string) (id string, err error) {
	if _, ok := c.Circuits[name]; ok {
		return name, nil
	}
	folded := text.Fold(name)
	if _, ok := c.Circuits[folded]; ok {
		return folded, nil
	}
	for id := range c.Circuits {
		if text.Fold(id) == folded { // Validate allows one at most
			return id, nil
		}
	}
	return "", unknownCircuit(name, slices.Sorted(maps.Keys(c.Circuits)))
}

func unknownCircuit(name string, ids []string) error {
	if nearest, ok := text.Nearest(name, ids); ok {
		return fmt.Errorf("%w %q: did you mean %q?", ErrUnknownCircuit, name, nearest)
	}
	const shown = 12
	if len(ids) > shown {
		return fmt.Errorf("%w %q: the %d known ones begin with %q", ErrUnknownCircuit, name, len(ids), ids[:shown])
	}
	return fmt.Errorf("%w %q: the known ones are %q", ErrUnknownCircuit, name, ids)
}
