package forward

import (
	"context"

	"github.com/millpond-log/millpond/replication"
)

// ReadIndexes takes the read barrier of each of a node's leaders, with one message to each other node. See replication.ReadIndexes.
func ReadIndexes(ctx context.Context, leaders []Leader) []error {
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
