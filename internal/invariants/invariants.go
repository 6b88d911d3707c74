// Package invariants checks, in test builds, what the comments in the core state. Write
//
//	if invariants.Enabled && commit > last {
//		invariants.Violated("commit index %d is past the last entry %d", commit, last)
//	}
//
// The compiler drops the check unless the build has the invariants tag or the race detector.
package invariants

import "fmt"

// Prefix begins the message of a violation. Tests look for it in the logs of their brokers.
const Prefix = "invariant violated: "

// Violated stops the program, since nothing that it does from here on can be trusted.
func Violated(format string, args ...any) {
	panic(Prefix + fmt.Sprintf(format, args...))
}
