package main

import (
	"bytes"
	"fmt"

	"github.com/consensys/gnark/backend/groth16"
	"github.com/consensys/gnark/frontend"
)

// A proof is one partition's result.
type proof struct {
	Digest string `json:"digest"` // the public input, in decimal
	Proof  []byte `json:"proof"`  // in gnark's encoding
}

// prove makes one proof and verifies it. It knows nothing of admission, and cannot be interrupted.
func (k keys) prove(assignment *chain) (proof, error) {
	full, err := frontend.NewWitness(assignment, curve.ScalarField())
	if err != nil {
		return proof{}, err
	}
	made, err := groth16.Prove(k.system, k.proving, full)
	if err != nil {
		return proof{}, err
	}
	var encoded bytes.Buffer
	if _, err := made.WriteTo(&encoded); err != nil {
		return proof{}, err
	}
	p := proof{Digest: fmt.Sprint(assignment.Digest), Proof: encoded.Bytes()}
	return p, p.verify(k.verifying)
}

func (p proof) verify(key groth16.VerifyingKey) error {
	decoded := groth16.NewProof(curve)
	if _, err := decoded.ReadFrom(bytes.NewReader(p.Proof)); err != nil {
		return err
	}
	public, err := frontend.NewWitness(&chain{Digest: p.Digest}, curve.ScalarField(), frontend.PublicOnly())
	if err != nil {
		return err
	}
	if err := groth16.Verify(decoded, key, public); err != nil {
		return fmt.Errorf("the proof does not verify: %w", err)
	}
	return nil
}
