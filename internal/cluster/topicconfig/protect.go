package topicconfig

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/millpond-log/millpond/internal/cluster/setting"
)

// The keys by which a topic protects groups.
const (
	ProtectGroupsKey = "protect.groups"
	ProtectMaxLagKey = "protect.max.lag"
)

const (
	maxProtectedGroups = 32
	maxGroupNameBytes  = 255
)

var allowedGroups = fmt.Sprintf("give up to %d group names of 1 to %d bytes, with commas between them", maxProtectedGroups, maxGroupNameBytes)

// ProtectedGroups returns the names in protect.groups, sorted.
func (c Config) ProtectedGroups() []string {
	if c.protectGroups == "" {
		return nil
	}
	return strings.Split(c.protectGroups, ",")
}

func readGroups(text string) (string, bool) {
	names := setting.Split(text)
	slices.Sort(names)
	badName := func(name string) bool { return name == "" || len(name) > maxGroupNameBytes }
	return strings.Join(names, ","), strings.Count(text, ",") < maxProtectedGroups && utf8.ValidString(text) && !slices.ContainsFunc(names, badName)
}
