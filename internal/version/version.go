// Package version says which build is running.
package version

import (
	"runtime/debug"
	"strings"
)

// release is set by the linker in an archive's programs.
var release string

// String returns the release, or else the version that the go command gave the main module.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return strings.TrimPrefix(info.Main.Version, "v")
	}
	return "(devel)"
}
