package forward

import (
	"context"

	"github.com/millpond-log/millpond/replication"
)

// ReadEach is Term.Read for many of a node's terms, with one message to each other node. It
// calls read with the place and the state of each term that passes, and returns each term's error.
func ReadEach[M any](ctx context.Context, terms []*Term[M], read func(i int, state M)) []error {
	leaders := make([]Leader, len(terms))
	for i, t := range terms {
		leaders[i] = t.Leader
	}
	errs := readIndexes(ctx, leaders)
	for i, t := range terms {
		if errs[i] == nil {
			read(i, t.machine)
			errs[i] = t.AfterRead(nil)
		}
	}
	return errs
}

// readIndexes asks one leader at a time only if they are not Raft's, as in tests.
func readIndexes(ctx context.Context, leaders []Leader) []error {
	hosted := make([]*replication.Leader, 0, len(leaders))
	for _, leader := range leaders {
		if leader, ok := leader.(*replication.Leader); ok {
			hosted = append(hosted, leader)
		}
	}
	if len(hosted) == len(leaders) {
		return replication.ReadIndexes(ctx, hosted)
	}
	errs := make([]error, len(leaders))
	for i, leader := range leaders {
		errs[i] = leader.ReadIndex(ctx)
	}
	return errs
}
