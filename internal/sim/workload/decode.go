package workload

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// A decoder is the [trace.Codec] that fills a record from one line.
//
// gjson splits the line into members. Unmarshalling into the record instead would let a
// repeated or misspelt key pass in silence, refuse 10.0 as a count, and take twice as long.
type decoder struct {
	members []member
	asked   []string // the keys that the record has
	err     error    // the first bad value
	missing string   // the first required key that is absent
	ignored []string // unknown keys of all lines so far, as type.key
}

const maxKeys = 64

type member struct {
	key   string
	value json.RawMessage
	used  bool
}

// errCut marks a line that is right as far as it goes.
var errCut = errors.New("the line ends in the middle of a record")

func (d *decoder) reset(line []byte) error {
	*d = decoder{members: d.members[:0], asked: d.asked[:0], ignored: d.ignored}
	if line[0] != '{' {
		return fmt.Errorf("expected a JSON object, found %s", excerpt(line))
	}
	if !json.Valid(line) {
		return syntaxError(line)
	}
	gjson.ParseBytes(line).ForEach(func(key, value gjson.Result) bool {
		d.members = append(d.members, member{key: strings.TrimSpace(key.Str), value: line[value.Index:][:len(value.Raw)]})
		return len(d.members) <= maxKeys
	})
	if len(d.members) > maxKeys {
		return fmt.Errorf("more than %d keys", maxKeys)
	}
	return nil
}

// syntaxError asks a json.Decoder, since Valid does not tell a cut line from a wrong one.
func syntaxError(line []byte) error {
	err := json.NewDecoder(bytes.NewReader(line)).Decode(new(json.RawMessage))
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errCut
	case err == nil:
		return errors.New("text follows the record: write one JSON object a line, with no comma after it")
	}
	return fmt.Errorf("not valid JSON: %w", err)
}

// unquote takes a valid JSON string. Without escapes it keeps bytes that are not UTF-8,
// where Unmarshal would give two such names the same replacement character.
func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var s string
	_ = json.Unmarshal(quoted, &s)
	return []byte(s)
}

// excerpt shows the start of a user's text.
func excerpt(b []byte) string {
	const most = 40
	if len(b) > most {
		return text.Show(strings.ToValidUTF8(string(b[:most]), "")) + "..."
	}
	return text.Show(string(b))
}

func suggest(word []byte, known []string) string {
	if near, ok := text.Nearest(string(word), known); ok {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return "use one of " + strings.Join(known, ", ")
}

func (d *decoder) fail(key string, value []byte, want string) {
	if d.err == nil {
		d.err = fmt.Errorf("%q is %s: %s", key, excerpt(value), want)
	}
}

// value returns key's value as written, or nil. Letter case does not matter, and null is absence.
func (d *decoder) value(key string, p trace.Presence) (value []byte) {
	d.asked = append(d.asked, key)
	for i := range d.members {
		if m := &d.members[i]; m.is(key) {
			if value != nil {
				d.err = cmp.Or(d.err, fmt.Errorf("%q is given twice", key))
				return nil
			}
			m.used, value = true, m.value
		}
	}
	if string(value) == "null" {
		value = nil
	}
	if value == nil && p == trace.Required && d.missing == "" {
		d.missing = key
	}
	return value
}

func (m *member) is(key string) bool {
	return len(m.key) == len(key) && strings.EqualFold(m.key, key)
}

func (d *decoder) has(key string) bool {
	return slices.ContainsFunc(d.members, func(m member) bool { return m.is(key) && string(m.value) != "null" })
}

func (d *decoder) quoted(key string, p trace.Presence) ([]byte, bool) {
	value := d.value(key, p)
	if value == nil {
		return nil, false
	}
	if value[0] != '"' {
		d.fail(key, value, "it must be text in double quotes")
		return nil, false
	}
	return unquote(value), true
}

func (d *decoder) Text(key string, v *string, p trace.Presence) {
	if s, ok := d.quoted(key, p); ok {
		*v = string(s)
	}
}

func (d *decoder) Word(key string, v *string, p trace.Presence, allowed ...string) {
	s, ok := d.quoted(key, p)
	if !ok {
		return
	}
	s = bytes.TrimSpace(s)
	for _, word := range allowed {
		if strings.EqualFold(string(s), word) {
			*v = word
			return
		}
	}
	d.fail(key, strconv.AppendQuote(nil, string(s)), suggest(s, allowed))
}

func (d *decoder) Priority(key string, v *budget.Priority) {
	if s, ok := d.quoted(key, trace.Usual); ok && v.UnmarshalText(s) != nil {
		d.fail(key, strconv.AppendQuote(nil, string(s)), "use one of low, normal, high, critical")
	}
}

func (d *decoder) Flag(key string, v *bool, p trace.Presence) {
	switch value := d.value(key, p); string(value) {
	case "":
	case "true", "false":
		*v = string(value) == "true"
	default:
		d.fail(key, value, "it must be true or false, without quotes")
	}
}

// float returns value if it is a number that is not negative.
func (d *decoder) float(key string, value []byte) (float64, bool) {
	f, err := strconv.ParseFloat(string(value), 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		d.fail(key, value, "it must be a number, without quotes or a unit")
	} else if f < 0 {
		d.fail(key, value, "it cannot be negative")
	}
	return f, d.err == nil
}

func (d *decoder) whole(key string, p trace.Presence, limit int64) (int64, bool) {
	value := d.value(key, p)
	if value == nil {
		return 0, false
	}
	if n, err := strconv.ParseInt(string(value), 10, 64); err == nil && 0 <= n && n <= limit {
		return n, true
	}
	// Scripts write whole numbers as 10.0 and 1e3.
	f, ok := d.float(key, value)
	if ok && f >= float64(limit) {
		d.fail(key, value, "it is too large")
	} else if ok && f != math.Trunc(f) {
		d.fail(key, value, "it must be a whole number")
	}
	return int64(f), d.err == nil
}

func (d *decoder) Number(key string, v *int64, p trace.Presence) {
	if n, ok := d.whole(key, p, math.MaxInt64); ok {
		*v = n
	}
}

func (d *decoder) Count(key string, v *int, p trace.Presence) {
	if n, ok := d.whole(key, p, math.MaxInt); ok {
		*v = int(n)
	}
}

func (d *decoder) Millis(key string, v *time.Duration, p trace.Presence) {
	value := d.value(key, p)
	if value == nil {
		return
	}
	ms, ok := d.float(key, value)
	if !ok {
		return
	}
	if ms > float64(MaxTime.Milliseconds()) {
		// A setting may well be "for ever". Settings are the only times that are usual.
		if p != trace.Usual {
			d.fail(key, value, "that is more than ten years; times count milliseconds from the start of the trace, not from 1970")
		}
		*v = MaxTime
		return
	}
	*v = time.Duration(math.Round(ms*1000)) * time.Microsecond
}

// decode fills r. A key that r lacks is an error if it looks like a slip for one
// that r has; any other is added to d.ignored.
func (d *decoder) decode(r trace.Record) error {
	r.Fields(d)
	if d.err != nil {
		return d.err
	}
	for _, key := range d.unknownKeys() {
		name := r.Type() + "." + key
		if slices.Contains(d.ignored, name) {
			continue
		}
		if near, ok := text.Nearest(key, d.asked); ok {
			return fmt.Errorf("unknown key %q: did you mean %q?", key, near)
		}
		if len(d.ignored) == maxKeys {
			return fmt.Errorf("more than %d unknown keys", maxKeys)
		}
		d.ignored = append(d.ignored, name)
	}
	if d.missing != "" {
		return fmt.Errorf("a %s record needs %q", r.Type(), d.missing)
	}
	return nil
}

// unknownKeys is sorted, since the members are in no order.
func (d *decoder) unknownKeys() (keys []string) {
	for _, m := range d.members {
		if !m.used {
			keys = append(keys, m.key)
		}
	}
	slices.Sort(keys)
	return keys
}
