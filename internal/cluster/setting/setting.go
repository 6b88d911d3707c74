// Package setting has what the settings of topics, groups and the cluster share:
// the forms of their values, and the table that parses and describes a set of keys.
package setting

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/textio"
)

// maxValueBytes is the longest value that Kafka stores, and that every version of its protocol can carry.
const maxValueBytes = math.MaxInt16

// Key is one setting of a C.
type Key[C any] struct {
	Form
	// Default is a plain value.
	Default string
	// Synonym is the cluster's key that gives this one its default, if there is one.
	Synonym string
	// DefaultFor is the reverse: in the cluster's table, the topic's key that this one gives its default.
	DefaultFor string
	Doc        string
	// Store takes a plain value. It is nil for a key that changes nothing.
	Store func(c *C, plain string)
}

// Table has the settings of a C, by name.
type Table[C any] map[string]Key[C]

// Names returns the keys, sorted.
func (t Table[C]) Names() []string { return slices.Sorted(maps.Keys(t)) }

// Defaults returns a C in which nothing is set.
func (t Table[C]) Defaults() (c C) {
	for _, key := range t {
		if key.Store != nil {
			key.Store(&c, key.Default)
		}
	}
	return c
}

// Read returns a value in its plain form, or an errcode.InvalidConfig that says what is wrong with it or its key.
func (t Table[C]) Read(name, text string) (plain string, _ error) {
	key, known := t[name]
	if !known {
		return "", errcode.New(errcode.InvalidConfig, "unknown config key %.100q%s", name, t.suggest(name))
	}
	if len(text) > maxValueBytes {
		return "", errcode.New(errcode.InvalidConfig, "%s takes at most %d bytes, not %d", name, maxValueBytes, len(text))
	}
	plain, ok := key.Read(strings.TrimSpace(text))
	if !ok {
		return "", errcode.New(errcode.InvalidConfig, "%s=%.100q is not valid: %s", name, text, key.Allowed)
	}
	return plain, nil
}

// suggest names the key that an unknown one stands for, as a clause, or returns "". Spelling comes last, and only if it
// is close: the key nearest to log.retention.hours is log.retention.bytes, where the same number would empty a topic.
func (t Table[C]) suggest(unknown string) string {
	names := t.Names()
	for _, unit := range []string{".days", ".hours", ".minutes", ".seconds"} {
		stem, hasUnit := strings.CutSuffix(unknown, unit)
		if _, known := t[stem+".ms"]; hasUnit && known {
			return fmt.Sprintf("; set %q, in milliseconds or with a unit such as 168h", stem+".ms")
		}
	}
	for _, name := range names {
		switch unknown {
		case "":
		case t[name].Synonym:
			return fmt.Sprintf("; that is the cluster's name for %q", name)
		case t[name].DefaultFor:
			return fmt.Sprintf("; that is a topic's key, and the cluster's default for it is %q", name)
		}
	}
	if nearest := textio.Nearest(unknown, names); textio.Misspells(unknown, nearest) {
		return fmt.Sprintf("; the nearest known one is %q", nearest)
	}
	return ""
}

// Apply stores the good values, and returns the error of the first bad one.
// So a stored key that only a later version knows does no harm.
func (t Table[C]) Apply(c *C, values map[string]string) (first error) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		plain, err := t.Read(name, values[name])
		if store := t[name].Store; err == nil && store != nil {
			store(c, plain)
		}
		first = cmp.Or(first, err)
	}
	return first
}

// Change returns values after a change, in which an empty value restores the default. What it sets is made plain.
func (t Table[C]) Change(values, change map[string]string) (map[string]string, error) {
	after := map[string]string{}
	maps.Copy(after, values)
	for _, name := range slices.Sorted(maps.Keys(change)) {
		if _, known := t[name]; known && change[name] == "" {
			delete(after, name)
			continue
		}
		var err error
		if after[name], err = t.Read(name, change[name]); err != nil {
			return nil, err
		}
	}
	return after, nil
}

// Source is where a value comes from.
type Source int8

// The sources. A later one overrides an earlier.
const (
	FromDefault Source = iota + 1
	FromFlag
	FromCluster
	FromBroker
	FromGroup
	FromTopic
)

// Value is a plain value, under the key that has it in its source.
type Value struct {
	Key, Text string
	Source    Source
}

// Entry describes one setting.
type Entry struct {
	Key  string
	Type Type
	Doc  string
	// Values begins with the one in force. Each overrides those after it.
	Values []Value
}

// Value returns the plain value in force.
func (e Entry) Value() string { return e.Values[0].Text }

// Source returns where that comes from.
func (e Entry) Source() Source { return e.Values[0].Source }

// Layer is the values that one source has for a table's keys.
type Layer struct {
	Source Source
	Values map[string]string
}

// Describe returns every setting, by key. Each layer overrides those after it.
func (t Table[C]) Describe(layers ...Layer) []Entry {
	entries := make([]Entry, 0, len(t))
	for _, name := range t.Names() {
		key := t[name]
		entry, inherited := Entry{Key: name, Type: key.Type, Doc: key.Doc}, cmp.Or(key.Synonym, name)
		for _, layer := range layers {
			text, isSet := layer.Values[name]
			if !isSet {
				continue
			}
			value := Value{name, text, layer.Source}
			if plain, err := t.Read(name, text); err == nil {
				value.Text = plain
			}
			if layer.Source <= FromCluster {
				value.Key = inherited
			}
			entry.Values = append(entry.Values, value)
		}
		entry.Values = append(entry.Values, Value{inherited, key.Default, FromDefault})
		entries = append(entries, entry)
	}
	return entries
}

// Inherit returns the defaults that the cluster's settings give to this table's keys.
func (t Table[C]) Inherit(cluster map[string]string) map[string]string {
	values := map[string]string{}
	for name, key := range t {
		if value, isSet := cluster[key.Synonym]; isSet {
			values[name] = value
		}
	}
	return values
}
