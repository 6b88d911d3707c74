package stream

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
)

// [Stream.To] gives these headers to a record that was made from a window's result. By them a
// reader, and a pipeline downstream, puts each revision in the place of the one before.
const (
	// HeaderWindow is "SOURCE START KEY", with the start in epoch milliseconds.
	// It is the same for all revisions of a window, and for no other window.
	HeaderWindow = "millpond.window"
	// HeaderRevision is [Window.Revision] in decimal. The first result has none.
	HeaderRevision = "millpond.window.revision"
	// HeaderWithdrawn marks a tombstone that takes back the window's results, up to its HeaderRevision.
	HeaderWithdrawn = "millpond.window.withdrawn"
)

// WindowID names the window of one key.
type WindowID struct {
	Key   string
	Start time.Time
}

// result says that a value was made from a window's result, here or upstream.
type result struct {
	// id has the form of HeaderWindow. Its source gains a prefix wherever two streams could meet.
	id        string
	revision  int64
	withdrawn bool
	// aggregate is the JSON of a window of this pipeline.
	aggregate []byte
}

// replaces reports whether an earlier result of the window may have been given.
func (r *result) replaces() bool { return r.revision > 0 || r.withdrawn }

func formatWindowID(source string, g group) string {
	return fmt.Sprintf("%s %d %s", source, g.startMs, g.key)
}

func parseWindowID(id string) (_ WindowID, ok bool) {
	_, rest, _ := strings.Cut(id, " ")
	start, key, ok := strings.Cut(rest, " ")
	startMs, err := strconv.ParseInt(start, 10, 64)
	return WindowID{key, utc(startMs)}, ok && err == nil
}

// resultOf returns nil for a record that lacks a pipeline's headers, or has other text in them.
func resultOf(r *client.Record) *result {
	var found result
	for _, h := range r.Headers {
		ok := true
		switch h.Key {
		case HeaderWindow:
			found.id = r.Topic + ":" + string(h.Value)
			_, ok = parseWindowID(found.id)
		case HeaderRevision:
			revision, err := strconv.ParseUint(string(h.Value), 10, 63)
			found.revision, ok = int64(revision), err == nil
		case HeaderWithdrawn:
			found.withdrawn = true
		}
		if !ok {
			return nil
		}
	}
	if found.id == "" {
		return nil
	}
	return new(found)
}

// stamp returns headers with those of the result in place of any that were copied from a source.
func (r *result) stamp(headers []client.Header) []client.Header {
	headers = slices.DeleteFunc(slices.Clone(headers), func(h client.Header) bool {
		return h.Key == HeaderWindow || h.Key == HeaderRevision || h.Key == HeaderWithdrawn
	})
	headers = append(headers, client.Header{Key: HeaderWindow, Value: []byte(r.id)})
	if r.revision > 0 {
		headers = append(headers, client.Header{Key: HeaderRevision, Value: strconv.AppendInt(nil, r.revision, 10)})
	}
	if r.withdrawn {
		headers = append(headers, client.Header{Key: HeaderWithdrawn, Value: []byte("true")})
	}
	return headers
}

// tense says what an event is to the result that it came from. A revision travels as two events
// in a row: one that takes the earlier result back, and then the current one. So when a Filter
// drops the second, the first still tells the later steps that what they had is gone.
type tense uint8

const (
	current tense = iota
	// former has the earlier value, and passes the steps that this passed.
	former
	// unknown stands for the earlier value of a result that was read from a topic. It has none, and passes every function.
	unknown
)

// withdraws reports whether an output may have been given something that the event takes back.
func (e event[T]) withdraws() bool {
	return e.tense == former || (e.tense == unknown && e.result.replaces())
}
