package console

import (
	"math"
	"net/url"
	"strconv"
	"strings"

	"github.com/millpond-log/millpond/internal/fault"
)

// maxRows bounds a list. The rest are counted, and a filter reaches them.
const maxRows = 500

// exact is a number that travels as a string, since JavaScript would round it.
type exact int64

func (e exact) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, int64(e), 10), nil }

// known leaves out the API's -1.
func known(n int64) *exact {
	if n < 0 {
		return nil
	}
	return new(exact(n))
}

// storedTime leaves out the time that a pipeline stores for none.
func storedTime(ms int64) *exact {
	if ms == math.MinInt64 {
		return nil
	}
	return new(exact(ms))
}

func problemOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// matching returns at most maxRows of the items whose names contain the query's filter, and counts the rest.
func matching[T any](items []T, query url.Values, name func(T) string) (shown []T, omitted int) {
	filter := strings.ToLower(query.Get("filter"))
	for _, item := range items {
		if !strings.Contains(strings.ToLower(name(item)), filter) {
			continue
		} else if len(shown) < maxRows {
			shown = append(shown, item)
		} else {
			omitted++
		}
	}
	return shown, omitted
}

// number returns nil if the query lacks the key.
func number(query url.Values, key string, bits int) (*int64, error) {
	if query.Get(key) == "" {
		return nil, nil
	}
	n, err := strconv.ParseInt(query.Get(key), 10, bits)
	if err != nil {
		return nil, fault.New(fault.Invalid, "%s is %.40q, and must be a whole number of at most %d bits", key, query.Get(key), bits)
	}
	return &n, nil
}
