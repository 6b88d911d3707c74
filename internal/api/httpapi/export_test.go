package httpapi

import (
	"maps"
	"slices"
)

const (
	MaxResponseBytes = maxResponseBytes
	MaxUnsentBytes   = maxUnsentBytes
	MaxConnections   = maxConnections
)

// Paths lists the route table.
func Paths() []string { return slices.Sorted(maps.Keys(routes(Config{}))) }
