package pce

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// A Term is one nonzero of a row: a coefficient times a variable.
type Term struct {
	Col uint32 // input i is column i; auxiliary variable i is column numInputs+i
	Val Scalar
}

// A Builder collects a circuit's constraints during [Build]. It is not safe for
// concurrent use.
type Builder struct {
	info     Info
	matrices [3]matrixBuilder
	err      error // the first failure; rows may be half added after it
}

type matrixBuilder struct {
	rowPtrs, cols, vals spool
	nonzeros            int64
	seen                tracker
}

var errBuilt = errors.New("the PCE builder was used after Build returned")

// Build writes to w the PCE of the constraints that rows adds, and computes its
// bitmaps. numInputs includes the constant 1. Only the rows added are written: a
// Groth16 prover expects them to end with one row for each input, in which A
// picks that input and B and C are empty.
//
// The format puts counts first, so nothing is written until rows has returned nil.
// Until then the rows are kept outside the Go heap, in about the size of the
// file. That memory is freed by the time Build returns.
func Build(w io.Writer, numInputs, numAux int, rows func(*Builder) error) (err error) {
	if numInputs < 1 || numAux < 0 || uint64(numInputs)+uint64(numAux) > math.MaxUint32 {
		return fmt.Errorf("a PCE cannot have %d inputs and %d auxiliary variables: it has at least 1 input and under 2^32 variables",
			numInputs, numAux)
	}
	density, region, err := newDensity(numInputs, numAux)
	if err != nil {
		return err
	}
	b := &Builder{info: Info{NumInputs: numInputs, NumAux: numAux}}
	defer func() {
		b.err = errBuilt
		for i := range b.matrices {
			m := &b.matrices[i]
			err = errors.Join(err, m.rowPtrs.free(), m.cols.free(), m.vals.free())
		}
		err = errors.Join(err, region.Free())
	}()
	for i, t := range density.trackers(numInputs) {
		b.matrices[i].seen = t
		if err := b.matrices[i].rowPtrs.addIndex(0); err != nil {
			return err
		}
	}
	if err := rows(b); err != nil {
		return err
	}
	if b.err != nil {
		return b.err
	}
	return b.write(&encoder{w: w}, density)
}

// Add appends the constraint (a·w)(b·w) = c·w. It copies the terms. After an
// error, every later Add and the Build fail too.
func (bl *Builder) Add(a, b, c []Term) error {
	if bl.err != nil {
		return bl.err
	}
	if int64(bl.info.NumConstraints) == math.MaxUint32 {
		bl.err = errors.New("a PCE cannot have 2^32 constraints")
		return bl.err
	}
	for i, terms := range [3][]Term{a, b, c} {
		if err := bl.matrices[i].addRow(terms, uint32(bl.info.NumInputs+bl.info.NumAux)); err != nil {
			bl.err = fmt.Errorf("constraint %d, matrix %s: %w", bl.info.NumConstraints, matrixNames[i], err)
			return bl.err
		}
		bl.info.Nonzeros += int64(len(terms))
	}
	bl.info.NumConstraints++
	return nil
}

func (m *matrixBuilder) addRow(terms []Term, variables uint32) error {
	if m.nonzeros += int64(len(terms)); m.nonzeros > math.MaxUint32 {
		return errors.New("a matrix cannot have 2^32 nonzeros")
	}
	for i := range terms {
		t := &terms[i]
		if t.Col >= variables {
			return fmt.Errorf("column %d, but there are %d variables", t.Col, variables)
		}
		if !t.Val.reduced() {
			return fmt.Errorf("the value in column %d is not below the order of the field", t.Col)
		}
		if err := errors.Join(m.cols.addIndex(t.Col), m.vals.add(t.Val[:])); err != nil {
			return err
		}
		m.seen.mark(t.Col)
	}
	return m.rowPtrs.addIndex(uint32(m.nonzeros))
}

func (bl *Builder) write(e *encoder, density Density) error {
	e.bytes([]byte(magic))
	e.u32(version)
	e.u32(uint32(bl.info.NumInputs))
	e.u32(uint32(bl.info.NumAux))
	e.u32(uint32(bl.info.NumConstraints))
	e.u64(bl.info.Nonzeros)
	e.u32(0) // reserved
	for i := range bl.matrices {
		m := &bl.matrices[i]
		e.vector(int64(bl.info.NumConstraints)+1, &m.rowPtrs)
		e.vector(m.nonzeros, &m.cols)
		e.vector(m.nonzeros, &m.vals)
	}
	for i, bitmap := range density.inFileOrder() {
		e.u64(int64(len(bitmap) / wordBytes))
		e.bytes(bitmap)
		e.u64(int64(bl.info.bitLens()[i]))
		e.u64(int64(bitmap.Count()))
	}
	return e.err
}

// An encoder writes nothing after its first failure.
type encoder struct {
	w   io.Writer
	err error
}

func (e *encoder) bytes(b []byte) {
	if e.err == nil && len(b) > 0 {
		_, e.err = e.w.Write(b)
	}
}

func (e *encoder) u32(v uint32) { e.bytes(binary.LittleEndian.AppendUint32(nil, v)) }

func (e *encoder) u64(v int64) { e.bytes(binary.LittleEndian.AppendUint64(nil, uint64(v))) }

func (e *encoder) vector(n int64, s *spool) {
	e.u64(n)
	if e.err == nil {
		e.err = s.drain(e.w)
	}
}
