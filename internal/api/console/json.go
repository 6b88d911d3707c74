package console

import (
	"cmp"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/millpond-log/millpond/internal/errcode"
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

// matching returns the items whose names contain the query's filter.
func matching[T any](items []T, query url.Values, name func(T) string) []T {
	filter := strings.ToLower(query.Get("filter"))
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !strings.Contains(strings.ToLower(name(item)), filter) })
}

// firstRows sorts rows by the figure that the query's sort names, greatest first, and only then cuts them
// to maxRows. Ties keep their order, which is by name. The default order is fallback.
func firstRows[T any](rows []T, query url.Values, fallback string, figures map[string]func(T) float64) (shown []T, omitted int, _ error) {
	if by := cmp.Or(query.Get("sort"), fallback); by != "name" {
		figure, ok := figures[by]
		if !ok {
			return nil, 0, errcode.New(errcode.Invalid, "sort is %.40q, and must be name or one of %v", by, slices.Sorted(maps.Keys(figures)))
		}
		slices.SortStableFunc(rows, func(a, b T) int { return cmp.Compare(figure(b), figure(a)) })
	}
	shown = rows[:min(len(rows), maxRows)]
	return shown, len(rows) - len(shown), nil
}

// rank puts a figure that is missing below every other.
func rank[N float64 | exact](figure *N) float64 {
	if figure == nil {
		return -1
	}
	return float64(*figure)
}
