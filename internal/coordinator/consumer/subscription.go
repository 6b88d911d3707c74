package consumer

import (
	"cmp"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A pattern is tried on every topic whenever the metadata changes, at a cost in proportion to its steps.
const (
	maxPatternBytes = 8 << 10
	maxPatternSteps = 20_000
)

// Topics returns the names that a member subscribes to or that match its pattern, in order.
func Topics(profile *statepb.ConsumerProfile) []string {
	return sortedSet(slices.Concat(profile.GetTopics(), profile.GetMatched()))
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// profileAfter returns a member's profile with a heartbeat's changes. The member may be nil.
func (g *Group) profileAfter(m *member, h Heartbeat, view *metadata.View) (*statepb.ConsumerProfile, error) {
	if _, known := assignors[h.Assignor]; h.Assignor != "" && !known {
		return nil, fmt.Errorf("%w, not %.40q", ErrUnknownAssignor, h.Assignor)
	}
	m = cmp.Or(m, new(member))
	before := m.profile
	after := &statepb.ConsumerProfile{
		StaticId: cmp.Or(h.StaticID, before.GetStaticId()), Rack: cmp.Or(h.Rack, before.GetRack()), Assignor: cmp.Or(h.Assignor, before.GetAssignor()),
		ClientId: h.ClientID, ClientHost: h.ClientHost, RebalanceTimeoutMs: before.GetRebalanceTimeoutMs(),
	}
	if h.Epoch != JoinEpoch { // a join gives the whole subscription
		after.Topics, after.Pattern = before.GetTopics(), before.GetPattern()
	}
	if h.RebalanceTimeoutMs != nil {
		after.RebalanceTimeoutMs = *h.RebalanceTimeoutMs
	}
	if h.Topics != nil {
		after.Topics = sortedSet(h.Topics)
	}
	if h.Pattern != nil {
		after.Pattern = *h.Pattern
	}
	if after.GetPattern() == before.GetPattern() {
		after.Matched = before.GetMatched()
	}
	// Permissions are in the metadata too, so a match holds for as long as that stays the same.
	if after.GetPattern() == "" || (after.GetPattern() == before.GetPattern() && h.Epoch != JoinEpoch && m.matchedAt == view.Index()) {
		return after, nil
	}
	var err error
	after.Matched, err = g.match(after, view, h.Sees)
	return after, err
}

// match is the topics that fit a pattern in one view. The last is kept, since a group's members usually have the same.
type match struct {
	pattern string
	index   uint64
	names   []string
}

// match returns the topics that fit a profile's pattern and that its user may see. An old view changes nothing.
func (g *Group) match(profile *statepb.ConsumerProfile, view *metadata.View, sees func(string) bool) ([]string, error) {
	if g.lastMatch.pattern != profile.GetPattern() || g.lastMatch.index != view.Index() {
		pattern, err := compilePattern(profile.GetPattern())
		if err != nil {
			return nil, err
		}
		g.lastMatch = match{pattern: profile.GetPattern(), index: view.Index()}
		for _, topic := range view.Topics() {
			if pattern.MatchString(topic.GetName()) {
				g.lastMatch.names = append(g.lastMatch.names, topic.GetName())
			}
		}
	}
	names := g.lastMatch.names
	if view.Index() < g.metadataIndex {
		names = profile.GetMatched()
	}
	return slices.DeleteFunc(sortedSet(names), func(name string) bool { return !sees(name) }), nil
}

// compilePattern returns an expression of RE2 that must match a whole name, as in Kafka.
func compilePattern(pattern string) (*regexp.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("%w: it has over %d bytes", ErrBadPattern, maxPatternBytes)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadPattern, err)
	}
	if steps(parsed) > maxPatternSteps {
		return nil, fmt.Errorf("%w: its repetitions come to over %d steps", ErrBadPattern, maxPatternSteps)
	}
	// The pattern's own text could swallow the anchor, as after \Q.
	whole, err := regexp.Compile(`\A(?:` + parsed.String() + `)\z`)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadPattern, err)
	}
	return whole, nil
}

// steps estimates the size of an expression's program. The parser bounds nested repetitions, so it cannot overflow.
func steps(re *syntax.Regexp) int {
	count := 1
	if re.Op == syntax.OpLiteral {
		count = len(re.Rune)
	}
	for _, sub := range re.Sub {
		count += steps(sub)
	}
	return count * max(re.Min, re.Max, 1)
}
