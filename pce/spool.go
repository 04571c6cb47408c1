package pce

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/headroom-go/headroom/internal/sys/offheap"
)

// Both are multiples of every element's size, so no element spans two blocks.
const (
	minBlockBytes = 64 << 10
	maxBlockBytes = 64 << 20
)

// A spool is a growing array outside the Go heap. A slice would copy itself as
// it grew, and leave the collector several times the size of the file.
type spool struct {
	blocks []*offheap.Region
	room   []byte // the unused end of the last block
	size   int64  // of all the blocks
}

func (s *spool) add(element []byte) error {
	if len(s.room) == 0 {
		// Growing by an eighth bounds what a huge page in the last block can waste.
		n := min(max(s.size/8/minBlockBytes, 1)*minBlockBytes, maxBlockBytes)
		block, err := offheap.Alloc(n)
		if err != nil {
			return err
		}
		s.blocks, s.room, s.size = append(s.blocks, block), block.Bytes(), s.size+n
	}
	s.room = s.room[copy(s.room, element):]
	return nil
}

func (s *spool) addIndex(v uint32) error {
	var b [indexBytes]byte
	binary.LittleEndian.PutUint32(b[:], v)
	return s.add(b[:])
}

// drain frees each block once it is written, so that a writer which keeps the
// bytes in memory does not double the peak.
func (s *spool) drain(w io.Writer) error {
	for i, block := range s.blocks {
		b := block.Bytes()
		if i == len(s.blocks)-1 {
			b = b[:len(b)-len(s.room)]
		}
		if _, err := w.Write(b); err != nil {
			return err
		}
		if err := block.Free(); err != nil {
			return err
		}
	}
	return nil
}

func (s *spool) free() (err error) {
	for _, block := range s.blocks {
		err = errors.Join(err, block.Free())
	}
	return err
}
