package trace

import (
	"bytes"
	"encoding/json"
	"strconv"
	"time"

	"github.com/headroom-go/headroom/budget"
)

// maxText cuts IDs and errors (a panic's holds a stack), so that the queue stays
// small and no line that is written is too long to read.
const maxText = 4096

// An encoder is the codec that appends records to a buffer. It writes a negative
// number as 0, since a reader refuses those.
type encoder struct{ buf []byte }

func (e *encoder) line(r record) {
	e.buf = append(e.buf, `{"type":"`...)
	e.buf = append(e.buf, r.recordType()...)
	e.buf = append(e.buf, '"')
	r.fields(e)
	e.buf = append(e.buf, "}\n"...)
}

func (e *encoder) key(key string) {
	e.buf = append(e.buf, `,"`...)
	e.buf = append(e.buf, key...)
	e.buf = append(e.buf, `":`...)
}

func (e *encoder) text(key string, v *string, p presence) {
	if *v == "" && p == optional {
		return
	}
	e.key(key)
	quoted, _ := json.Marshal((*v)[:min(len(*v), maxText)]) // a string always marshals
	e.buf = append(e.buf, quoted...)
}

func (e *encoder) word(key string, v *string, p presence, _ ...string) { e.text(key, v, p) }

func (e *encoder) priority(key string, v *budget.Priority) {
	name := v.String()
	e.text(key, &name, usual)
}

func (e *encoder) flag(key string, v *bool) {
	e.key(key)
	e.buf = strconv.AppendBool(e.buf, *v)
}

func (e *encoder) count(key string, v *int, p presence) {
	n := int64(*v)
	e.number(key, &n, p)
}

func (e *encoder) number(key string, v *int64, p presence) {
	if *v <= 0 && p == optional {
		return
	}
	e.key(key)
	e.buf = strconv.AppendInt(e.buf, max(*v, 0), 10)
}

// millis writes to the microsecond.
func (e *encoder) millis(key string, v *time.Duration, p presence) {
	if *v <= 0 && p == optional {
		return
	}
	e.key(key)
	e.buf = strconv.AppendFloat(e.buf, float64(max(*v, 0).Microseconds())/1000, 'f', 3, 64)
	e.buf = bytes.TrimSuffix(bytes.TrimRight(e.buf, "0"), []byte("."))
}
