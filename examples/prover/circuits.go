package main

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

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
	// mixed stands for all the named circuits.
	mixed = "mixed"
	// maxLinks bounds chain-N, and with it how many circuits, files and downloads requests can cause.
	maxLinks = 1000
)

// A circuit is a chain of one length. Each link is 333 constraints.
type circuit struct {
	id                string
	links, partitions int
	priority          budget.Priority
}

// circuits are those with names of their own. The others are called chain-N.
var circuits = map[string]circuit{
	"large":  {links: 98, partitions: 1},
	"medium": {links: 49, partitions: 4},
	"small":  {links: 24, partitions: 1},
	"urgent": {links: 3, partitions: 1, priority: budget.Critical},
}

func circuitIDs() []string { return slices.Sorted(maps.Keys(circuits)) }

// findCircuit is the only way from a request's text to a circuit, so no other text reaches a path, a URL or a compile.
func findCircuit(name string) (circuit, error) {
	id := strings.ToLower(strings.TrimSpace(name))
	if c, ok := circuits[id]; ok {
		c.id = id
		return c, nil
	}
	links, _ := strconv.Atoi(strings.TrimPrefix(id, "chain-"))
	if c := chainOf(links); c.id == id && 1 <= links && links <= maxLinks {
		return c, nil
	}
	return circuit{}, fmt.Errorf("%w %.64q: use one of %v, or chain-1 to chain-%d", admit.ErrUnknownCircuit, name, circuitIDs(), maxLinks)
}

func chainOf(links int) circuit {
	return circuit{id: fmt.Sprint("chain-", links), links: links, partitions: 1}
}

// findCircuits reads a list such as "mixed" or "small,chain-5..9".
func findCircuits(list string) (found []circuit, err error) {
	if list == mixed {
		list = strings.Join(circuitIDs(), ",")
	}
	for item := range strings.SplitSeq(list, ",") {
		name, end, isRange := strings.Cut(item, "..")
		first, err := findCircuit(name)
		if err != nil {
			return nil, err
		}
		found = append(found, first)
		if isRange {
			last, err := findCircuit("chain-" + end)
			if err != nil || first != chainOf(first.links) || last.links < first.links {
				return nil, fmt.Errorf("%q is not a range such as chain-5..9", item)
			}
			for links := first.links + 1; links <= last.links; links++ {
				found = append(found, chainOf(links))
			}
		}
	}
	return found, nil
}

// keyFile has the length in its name, so that a changed circuit never meets an old key.
func (c circuit) keyFile() string { return fmt.Sprintf("%s-%d.key", c.id, c.links) }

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
