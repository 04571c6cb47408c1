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

// An encoder is the Codec that appends records to a buffer. It writes a negative
// number as 0, since a reader refuses those.
type encoder struct{ buf []byte }

func (e *encoder) line(r Record) {
	e.buf = append(e.buf, `{"type":"`...)
	e.buf = append(e.buf, r.Type()...)
	e.buf = append(e.buf, '"')
	r.Fields(e)
	e.buf = append(e.buf, "}\n"...)
}

func (e *encoder) key(key string) {
	e.buf = append(e.buf, `,"`...)
	e.buf = append(e.buf, key...)
	e.buf = append(e.buf, `":`...)
}

func (e *encoder) Text(key string, v *string, p Presence) {
	if *v == "" && p == Optional {
		return
	}
	e.key(key)
	quoted, _ := json.Marshal((*v)[:min(len(*v), maxText)]) // a string always marshals
	e.buf = append(e.buf, quoted...)
}

func (e *encoder) Word(key string, v *string, p Presence, _ ...string) { e.Text(key, v, p) }

func (e *encoder) Priority(key string, v *budget.Priority) {
	name := v.String()
	e.Text(key, &name, Usual)
}

func (e *encoder) Flag(key string, v *bool, p Presence) {
	if *v || p != Optional {
		e.key(key)
		e.buf = strconv.AppendBool(e.buf, *v)
	}
}

func (e *encoder) Count(key string, v *int, p Presence) {
	n := int64(*v)
	e.Number(key, &n, p)
}

func (e *encoder) Number(key string, v *int64, p Presence) {
	if *v <= 0 && p == Optional {
		return
	}
	e.key(key)
	e.buf = strconv.AppendInt(e.buf, max(*v, 0), 10)
}

// Millis writes to the microsecond.
func (e *encoder) Millis(key string, v *time.Duration, p Presence) {
	if *v <= 0 && p == Optional {
		return
	}
	e.key(key)
	e.buf = strconv.AppendFloat(e.buf, float64(max(*v, 0).Microseconds())/1000, 'f', 3, 64)
	e.buf = bytes.TrimSuffix(bytes.TrimRight(e.buf, "0"), []byte("."))
}
