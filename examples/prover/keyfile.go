package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/consensys/gnark/backend/groth16"
	"github.com/consensys/gnark/constraint"
)

// A key file holds the verifying key, a dump of the proving key, the constraint system, and a checksum of those.
// gnark believes every length that it reads, so one flipped bit can have it allocate terabytes, and Go
// cannot recover from that. No byte goes to gnark before it has been checked.

// checksumMark comes before the CRC-32C that ends the file.
const checksumMark = "\nkey crc32c "

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// keys is all that a circuit's proofs share.
type keys struct {
	verifying groth16.VerifyingKey
	proving   groth16.ProvingKey
	system    constraint.ConstraintSystem
}

func (k keys) write(file io.Writer) error {
	sum := crc32.New(castagnoli)
	w := io.MultiWriter(file, sum)
	if _, err := k.verifying.WriteRawTo(w); err != nil {
		return err
	}
	if err := k.proving.WriteDump(w); err != nil {
		return err
	}
	if _, err := k.system.WriteTo(w); err != nil {
		return err
	}
	_, err := file.Write(sum.Sum([]byte(checksumMark)))
	return err
}

func readKeys(file *io.SectionReader, c circuit) (k keys, err error) {
	end := make([]byte, len(checksumMark)+crc32.Size)
	size := file.Size() - int64(len(end))
	if size < 0 {
		return k, io.ErrUnexpectedEOF
	}
	if _, err := file.ReadAt(end, size); err != nil {
		return k, err
	}
	stated, hasChecksum := bytes.CutPrefix(end, []byte(checksumMark))
	if !hasChecksum {
		return readUnsummedKeys(file, c)
	}
	sum := crc32.New(castagnoli)
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, size)); err != nil {
		return k, err
	}
	if sum.Sum32() != binary.BigEndian.Uint32(stated) {
		return k, errors.New("its checksum does not match")
	}

	r := bufio.NewReader(file)
	if k.verifying, err = readVerifying(r); err != nil {
		return k, err
	}
	k.proving = groth16.NewProvingKey(curve)
	if err := k.proving.ReadDump(r); err != nil {
		return k, err
	}
	k.system = groth16.NewCS(curve)
	_, err = k.system.ReadFrom(r)
	return k, err
}

// readVerifying reads the start of a key file, whose checksum need not be known.
func readVerifying(r io.Reader) (groth16.VerifyingKey, error) {
	var checked bytes.Buffer
	walk := layout{r: io.TeeReader(r, &checked)}
	walk.verifyingKey()
	if walk.err != nil {
		return nil, walk.err
	}
	key := groth16.NewVerifyingKey(curve)
	_, err := key.ReadFrom(&checked)
	return key, err
}
