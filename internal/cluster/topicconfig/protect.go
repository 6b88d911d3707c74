package topicconfig

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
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

func setProtectGroups(c *Config, text string) bool {
	c.protectGroups = ""
	if text == "" {
		return true
	}
	names := strings.SplitN(text, ",", maxProtectedGroups+1)
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
		if names[i] == "" || len(names[i]) > maxGroupNameBytes {
			return false
		}
	}
	slices.Sort(names)
	valid := len(names) <= maxProtectedGroups && utf8.ValidString(text)
	c.protectGroups = strings.Join(slices.Compact(names), ",")
	return valid
}

func setProtectMaxLag(c *Config, text string) bool {
	var err error
	c.ProtectMaxLag, err = strconv.ParseInt(text, 10, 64)
	return err == nil && (c.ProtectMaxLag > 0 || c.ProtectMaxLag == -1)
}
