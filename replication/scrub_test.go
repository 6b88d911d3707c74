package replication

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

type unverifiableLog struct {
	Log
	err error
}

func (l unverifiableLog) VerifyBase() (bool, error) { return false, l.err }

// An idle replica makes no write that would show the failure.
func TestAReplicaStopsOnlyIfTheScrubLeavesItsLogFailed(t *testing.T) {
	_, n, _ := newCluster(t, 1, 0).start().settle()
	running := n.group.running()
	for _, stops := range []bool{false, true} {
		var cause, failure error = syscall.EIO, nil
		if stops {
			cause = fmt.Errorf("%w: %w", ErrLogFailed, cause)
		}
		in := &instance{groupEnv: running.groupEnv, ctx: t.Context(), cancel: func() {}, onFail: func(err error) { failure = err }}
		in.replica = &replica{log: unverifiableLog{err: cause}}
		g := &Group{groupEnv: running.groupEnv}
		g.instance.Store(in)
		g.scrub(func(int) bool { return true })
		if stops {
			testkit.WantError(t, failure, syscall.EIO)
		} else {
			testkit.Must(t, failure)
		}
	}
}
