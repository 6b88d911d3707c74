// Package position parses the ways in which a user names a time or a place in a log.
package position

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Kind says which form a Position has.
type Kind int

// The forms of a Position.
const (
	Earliest Kind = iota
	Latest
	Offset // the offset N
	Last   // N records before the end
	Time
)

// Position is a place in a partition.
type Position struct {
	Kind Kind
	N    int64
	Time time.Time
}

var wholeNumber = regexp.MustCompile(`^-?\d+$`)

// Parse reads earliest, latest, an offset, -N or a time. A bare number is
// always an offset, never a date or an epoch time.
func Parse(text string, now time.Time) (Position, error) {
	trimmed := strings.TrimSpace(text)
	switch {
	case strings.EqualFold(trimmed, "earliest"):
		return Position{Kind: Earliest}, nil
	case strings.EqualFold(trimmed, "latest"):
		return Position{Kind: Latest}, nil
	case wholeNumber.MatchString(trimmed):
		digits, negative := strings.CutPrefix(trimmed, "-")
		n, err := strconv.ParseInt(digits, 10, 64)
		if err != nil {
			return Position{}, fmt.Errorf("%q is too large for an offset", text)
		}
		if negative {
			return Position{Kind: Last, N: n}, nil
		}
		return Position{Kind: Offset, N: n}, nil
	}
	t, err := ParseTime(text, now)
	if err != nil && strings.HasPrefix(trimmed, "@") {
		return Position{}, err
	}
	if err != nil {
		return Position{}, fmt.Errorf("%w; a position can also be earliest, latest, an offset, or -N for N before the end", err)
	}
	return Position{Kind: Time, Time: t}, nil
}
