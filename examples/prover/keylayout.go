package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/consensys/gnark-crypto/ecc"
	bls12381 "github.com/consensys/gnark-crypto/ecc/bls12-381"
	"github.com/consensys/gnark-crypto/ecc/bls12-381/fr"
	"github.com/consensys/gnark-crypto/utils/unsafe"
	"github.com/consensys/gnark/backend/groth16"
	"github.com/consensys/gnark/constraint"
)

// readUnsummedKeys reads the two older kinds of key file, which have no checksum. One is otherwise as today's.
// The other has the proving key in gnark's raw encoding, and no constraint system.
//
// The circuit is compiled afresh, and says what each length must be. A damaged point gives proofs that do not verify.
func readUnsummedKeys(file *io.SectionReader, c circuit) (k keys, err error) {
	if k.system, err = c.compile(); err != nil {
		return k, err
	}
	r := bufio.NewReader(file)
	if k.verifying, err = readVerifying(r); err != nil {
		return k, err
	}
	start, _ := r.Peek(8)
	isDump := unsafe.ReadMarker(bytes.NewReader(start)) == nil

	walk := layout{r: bufio.NewReader(io.NewSectionReader(file, 0, file.Size()))}
	walk.verifyingKey()
	walk.provingKey(k.system, isDump)
	walk.end()
	if walk.err != nil {
		return k, walk.err
	}
	k.proving = groth16.NewProvingKey(curve)
	if isDump {
		return k, k.proving.ReadDump(r)
	}
	_, err = k.proving.UnsafeReadFrom(r)
	return k, err
}

// The sizes of a point in each group.
const (
	g1 = bls12381.SizeOfG1AffineUncompressed
	g2 = bls12381.SizeOfG2AffineUncompressed
)

// A layout walks gnark's encoding of keys, and allocates nothing on the word of the file. It stops at the first error.
type layout struct {
	r       io.Reader
	err     error
	scratch [g2]byte
}

func (l *layout) verifyingKey() {
	const publicInputs = 2 // the digest, and the constant 1
	l.points(g1, g1, g2, g2, g1, g2)
	l.want("public inputs", l.rawList(g1), publicInputs)
	l.want("commitments", l.uint64(), 0) // two counts of four bytes
}

func (l *layout) provingKey(system constraint.ConstraintSystem, isDump bool) {
	internal, secret, public := system.GetNbVariables()
	wires := uint64(internal + secret + public)
	domain := ecc.NextPowerOfTwo(uint64(system.GetNbConstraints()))
	if isDump {
		l.next(8) // the marker
	}
	l.want("points in the domain", l.uint64(), domain)
	l.skip(5*fr.Bytes + 1)

	var a, b1, z, k, b2 uint64 // the lengths of the lists of points
	l.points(g1, g1, g1)
	if !isDump {
		a, b1, z, k = l.rawList(g1), l.rawList(g1), l.rawList(g1), l.rawList(g1)
	}
	l.points(g2, g2)
	if !isDump {
		b2 = l.rawList(g2)
	}
	l.want("wires", l.uint64(), wires)
	notInA, notInB := l.uint64(), l.uint64()
	l.want("wires left out of A", notInA, l.countTrue(wires))
	l.want("wires left out of B", notInB, l.countTrue(wires))
	l.want("commitments", l.uint32(), 0)
	if isDump {
		a, b1, z, k, b2 = l.dumpedList(g1), l.dumpedList(g1), l.dumpedList(g1), l.dumpedList(g1), l.dumpedList(g2)
		systemBytes := binary.LittleEndian.Uint64(l.next(8))
		l.skip(3 * 8) // gnark's version
		l.skip(systemBytes)
	}
	l.want("points in A", a, wires-notInA)
	l.want("points in B", b1, wires-notInB)
	l.want("points in B's twin", b2, wires-notInB)
	l.want("points in Z", z, domain-1)
	l.want("points in K", k, wires-uint64(public))
}

func (l *layout) want(what string, got, want uint64) {
	if l.err == nil && got != want {
		l.err = fmt.Errorf("it has %d %s, not %d", got, what, want)
	}
}

// next returns the next n bytes, which are good until the next call.
func (l *layout) next(n int) []byte {
	if l.err == nil {
		_, l.err = io.ReadFull(l.r, l.scratch[:n])
	}
	return l.scratch[:n]
}

func (l *layout) skip(n uint64) {
	if l.err == nil {
		_, l.err = io.CopyN(io.Discard, l.r, int64(min(n, 1<<62)))
	}
}

func (l *layout) end() {
	if l.err != nil {
		return
	}
	if extra, _ := l.r.Read(l.scratch[:]); extra > 0 {
		l.err = errors.New("its end is neither a key's nor a checksum")
	}
}

func (l *layout) uint32() uint64 { return uint64(binary.BigEndian.Uint32(l.next(4))) }
func (l *layout) uint64() uint64 { return binary.BigEndian.Uint64(l.next(8)) }

// points walks points of the given sizes. gnark would read a compressed one as half as long, and a length from the wrong place.
func (l *layout) points(sizes ...int) {
	const compressed = 0x80
	for _, size := range sizes {
		l.want("as a point's compression flag", uint64(l.next(size)[0]&compressed), 0)
	}
}

func (l *layout) rawList(size int) (length uint64) {
	length = l.uint32()
	for i := uint64(0); i < length && l.err == nil; i++ {
		l.points(size)
	}
	return length
}

func (l *layout) dumpedList(size uint64) (length uint64) {
	length = binary.LittleEndian.Uint64(l.next(8))
	l.skip(min(length, 1<<40) * size)
	return length
}

func (l *layout) countTrue(flags uint64) (count uint64) {
	for range flags {
		if l.next(1)[0] != 0 {
			count++
		}
	}
	return count
}
