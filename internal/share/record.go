package share

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// A member's file is a line "headroom-share VERSION CHECKSUM", then its record as JSON, then spaces.
// Its size never changes, so it is rewritten in place with one call, also on a full disk.
// The checksum is the CRC-32 of all that follows the first line. It exposes a read that met a write.
const (
	magic    = "headroom-share"
	version  = 1
	fileSize = 1024
	// maxName keeps a record within fileSize, even if every byte of its name must be escaped.
	maxName = 64
)

var (
	errDamaged = errors.New("it is damaged")
	errMissing = errors.New("it has been deleted, but its member still runs")
)

// An ID tells members apart, and names their files.
type ID uint32

func (id ID) String() string { return fmt.Sprintf("%08x", uint32(id)) }

// A Record is what a member tells the others. Its times are Unix nanoseconds.
type Record struct {
	Name string `json:"name"`
	PID  int    `json:"pid"` // as its own container numbers it
	Usage
	Resident int64 `json:"resident"` // as in [Host]

	Claiming bool  `json:"claiming"` // it is about to take its want, so that counts as held
	Aside    bool  `json:"aside"`    // no wait would make room for its want, so others may pass
	Follows  bool  `json:"follows"`  // it is to be rung at every change, and not only in its turn
	FarBack  bool  `json:"far_back"` // it rewrites its record less often
	Since    int64 `json:"since"`    // when it joined the line; 0 if it is not in it
	Served   int64 `json:"served"`   // when it last took memory
	Written  int64 `json:"written"`
}

func (r *Record) beat() time.Duration {
	if r.FarBack {
		return 3 * beat
	}
	return beat
}

// A Peer is a live member, as last read.
type Peer struct {
	ID ID
	Record
	Silent  bool // it has stopped rewriting its record
	Lasting bool // all its work has run for [LongRun]
}

func newPeer(id ID, r Record, now time.Time) Peer {
	// A time in the future counts as long ago too: the clock has been set back since.
	age := func(t int64) time.Duration { return now.Sub(time.Unix(0, t)).Abs() }
	return Peer{
		ID: id, Record: r,
		Silent:  age(r.Written) > r.beat()+grace,
		Lasting: r.Running > 0 && !r.Claiming && age(r.Served) >= LongRun,
	}
}

// sameAs reports whether p has done nothing since it was read as q. It ignores what changes
// by itself, or two members would ring each other for ever.
func (p Peer) sameAs(q Peer) bool {
	p.Written = q.Written
	p.Resident = q.Resident
	p.Total = q.Total
	return p == q
}

func (r *Record) encode() []byte {
	body, _ := json.Marshal(r) // numbers and a string cannot fail
	const header = "%s %d %08x\n"
	padding := fileSize - len(fmt.Sprintf(header, magic, version, 0)) - len(body) - 1
	body = append(body, strings.Repeat(" ", padding)+"\n"...)
	return append(fmt.Appendf(nil, header, magic, version, crc32.ChecksumIEEE(body)), body...)
}

func decode(file []byte) (Record, error) {
	header, body, _ := bytes.Cut(file, []byte("\n"))
	words := strings.Fields(string(header))
	if len(words) < 2 || words[0] != magic {
		return Record{}, errDamaged
	}
	v, err := strconv.Atoi(words[1])
	if err == nil && v > version {
		return Record{}, fmt.Errorf("its member is a later Headroom, which writes version %d where this one reads %d", v, version)
	}
	if v != version || len(words) != 3 || words[2] != fmt.Sprintf("%08x", crc32.ChecksumIEEE(body)) {
		return Record{}, errDamaged
	}
	var r Record
	if json.Unmarshal(bytes.TrimSpace(body), &r) != nil || !r.valid() {
		return Record{}, errDamaged
	}
	return r, nil
}

func (r *Record) valid() bool {
	least := min(r.Total, r.Held, r.Fixed, r.Running, r.Resident, r.Want, r.Passable, r.Outgrown, int64(r.AtOnce), slices.Min(r.Evictable[:]))
	return least >= 0 && ledger.Low <= r.Priority && r.Priority <= ledger.Critical
}
