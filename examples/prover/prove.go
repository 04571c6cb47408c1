package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/consensys/gnark/backend/groth16"
	"github.com/consensys/gnark/constraint"
	"github.com/consensys/gnark/frontend"

	"github.com/headroom-go/headroom/admit"
)

// A request asks for one job.
type request struct {
	ID      string `json:"id"`
	Circuit string `json:"circuit"`
	Secret  string `json:"secret"`
}

// A proof is one partition's result.
type proof struct {
	Digest string `json:"digest"` // the public input, in decimal
	Proof  []byte `json:"proof"`  // in gnark's encoding
}

// A prover makes proofs as Headroom admits them.
type prover struct {
	*admit.Controller
	trace io.Closer // nil unless it records
}

func openProver(cfg admit.Config, tracePath string) (p prover, err error) {
	options := []admit.Option{admit.WithSRSLoader(keyLoader), admit.WithPCELoader(systemLoader), admit.WithExtractor(extractSystem)}
	if tracePath != "" {
		f, err := os.Create(tracePath)
		if err != nil {
			return p, err
		}
		p.trace, options = f, append(options, admit.WithTrace(f))
	}
	p.Controller, err = admit.Open(cfg, options...)
	return p, err
}

func (p prover) Close() error {
	err := p.Controller.Close()
	if p.trace != nil {
		err = errors.Join(err, p.trace.Close())
	}
	return err
}

// prove returns a verified proof for each partition of the job.
func (p prover) prove(ctx context.Context, req request) ([]proof, error) {
	var proofs []proof
	var once sync.Once
	err := p.Run(ctx, admit.Job{ID: req.ID, Circuit: req.Circuit}, func(ctx context.Context, g *admit.Grant) (err error) {
		once.Do(func() { proofs = make([]proof, g.Job().Partitions) })
		circuit := circuits[g.Job().Circuit]
		k, _ := keyLoader.From(g)
		system, ok := systemLoader.From(g)
		if !ok { // there is no PCE yet, or no room for it
			if system, err = circuit.compile(); err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err // the last chance, as gnark cannot be interrupted
		}
		// All of gnark's work is on the CPU and it frees nothing early, so the grant stays in its first phase.
		proofs[g.Partition()], err = proveAndVerify(k, system, circuit.assign(req.Secret, g.Partition()))
		return err
	})
	return proofs, err
}

func proveAndVerify(k keys, system constraint.ConstraintSystem, assignment *chain) (proof, error) {
	full, err := frontend.NewWitness(assignment, curve.ScalarField())
	if err != nil {
		return proof{}, err
	}
	made, err := groth16.Prove(system, k.proving, full)
	if err != nil {
		return proof{}, err
	}
	public, err := full.Public()
	if err != nil {
		return proof{}, err
	}
	if err := groth16.Verify(made, k.verifying, public); err != nil {
		return proof{}, fmt.Errorf("the proof does not verify: %w", err)
	}
	var encoded bytes.Buffer
	_, err = made.WriteTo(&encoded)
	return proof{Digest: fmt.Sprint(assignment.Digest), Proof: encoded.Bytes()}, err
}
