package pce

import (
	"encoding/binary"
	"math/big"
	"slices"
)

// A Scalar is an element v of the BLS12-381 scalar field as files store it: in
// Montgomery form (v·2²⁵⁶ mod r), little-endian. The zero value is 0.
type Scalar [scalarBytes]byte

const (
	scalarBytes = 32

	// The field's order r, from its most significant 64 bits to its least.
	r3 = 0x73eda753299d7d48
	r2 = 0x3339d80809a1d805
	r1 = 0x53bda402fffe5bfe
	r0 = 0xffffffff00000001
)

var (
	orderLimbs = [4]uint64{r0, r1, r2, r3}
	order      = limbsToInt(orderLimbs)
	// fromMontgomery is the inverse of 2²⁵⁶.
	fromMontgomery = new(big.Int).ModInverse(new(big.Int).Lsh(big.NewInt(1), 8*scalarBytes), order)
)

func limbsToInt(limbs [4]uint64) *big.Int {
	n := new(big.Int)
	for _, limb := range slices.Backward(limbs[:]) {
		n.Lsh(n, 64).Or(n, new(big.Int).SetUint64(limb))
	}
	return n
}

// NewScalar returns v modulo r; v may be negative. It is meant for constants and
// tests: a field library's elements are usually in this form already.
func NewScalar(v *big.Int) Scalar {
	var s Scalar
	n := new(big.Int).Lsh(v, 8*scalarBytes)
	n.Mod(n, order).FillBytes(s[:])
	slices.Reverse(s[:])
	return s
}

// BigInt returns the value that s stands for, from 0 to r-1.
func (s Scalar) BigInt() *big.Int {
	slices.Reverse(s[:])
	n := new(big.Int).SetBytes(s[:])
	return n.Mod(n.Mul(n, fromMontgomery), order)
}

// reduced reports whether the stored integer is below r.
func (s *Scalar) reduced() bool {
	for i := len(orderLimbs) - 1; i >= 0; i-- {
		if limb := binary.LittleEndian.Uint64(s[8*i:]); limb != orderLimbs[i] {
			return limb < orderLimbs[i]
		}
	}
	return false
}
