package main

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/consensys/gnark-crypto/ecc"
	"github.com/consensys/gnark-crypto/ecc/bls12-381/fr"
	"github.com/consensys/gnark-crypto/ecc/bls12-381/fr/mimc"
	"github.com/consensys/gnark/constraint"
	"github.com/consensys/gnark/frontend"
	"github.com/consensys/gnark/frontend/cs/r1cs"
	gadget "github.com/consensys/gnark/std/hash/mimc"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
)

const (
	curve = ecc.BLS12_381
	kib   = 1 << 10
	mib   = 1 << 20
	// defaultBudget holds the largest circuit, but not every key with its working set.
	defaultBudget = 128 * mib
)

// A circuit is a chain of one length. Each link is 333 constraints.
type circuit struct {
	links, partitions int
	priority          budget.Priority
	workingSet        int64 // one partition's peak with a constraint system of its own, measured on two cores
}

var circuits = map[string]circuit{
	"large":  {links: 98, partitions: 1, workingSet: 64 * mib},
	"medium": {links: 49, partitions: 4, workingSet: 48 * mib},
	"small":  {links: 24, partitions: 1, workingSet: 30 * mib},
	"urgent": {links: 3, partitions: 1, workingSet: 6 * mib, priority: budget.Critical},
}

func circuitIDs() []string { return slices.Sorted(maps.Keys(circuits)) }

// describeCircuits tells Headroom of the circuits, with their PCEs in pceDir or, if that is empty, beside the keys.
func describeCircuits(pceDir string) map[string]admit.Circuit {
	described := map[string]admit.Circuit{}
	for id, c := range circuits {
		described[id] = admit.Circuit{
			SRSFile: c.file(id, "key"), PCEFile: filepath.Join(pceDir, c.file(id, "r1cs")),
			PCESize: int64(c.links) * 56 * kib, ExtractionSet: int64(c.links) * 80 * kib,
			WorkingSet: c.workingSet, Partitions: c.partitions, Priority: c.priority,
		}
	}
	return described
}

// file has the length in its name, so that a changed circuit never meets an old key.
func (c circuit) file(id, extension string) string {
	return fmt.Sprintf("%s-%d.%s", id, c.links, extension)
}

// A chain states that hashing Secret with MiMC, links times over, gives Digest.
type chain struct {
	Secret frontend.Variable
	Digest frontend.Variable `gnark:",public"`
	links  int
}

// Define implements [frontend.Circuit].
func (c *chain) Define(api frontend.API) error {
	h, err := gadget.NewMiMC(api)
	if err != nil {
		return err
	}
	x := c.Secret
	for range c.links {
		h.Reset()
		h.Write(x)
		x = h.Sum()
	}
	api.AssertIsEqual(x, c.Digest)
	return nil
}

func (c circuit) compile() (constraint.ConstraintSystem, error) {
	return frontend.Compile(curve.ScalarField(), r1cs.NewBuilder, &chain{links: c.links})
}

// assign derives a partition's secret from the job's, and works out the digest.
func (c circuit) assign(secret string, partition int) *chain {
	var start, x fr.Element
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s", partition, secret))
	x.Set(start.SetBytes(sum[:]))
	h := mimc.NewMiMC()
	for range c.links {
		h.Reset()
		_, _ = h.Write(x.Marshal()) // it refuses only what is not a field element
		x.SetBytes(h.Sum(nil))
	}
	return &chain{Secret: start, Digest: x.String()}
}
