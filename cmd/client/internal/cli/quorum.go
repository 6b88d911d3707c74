package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/millpond-log/millpond/client"
)

func clusterQuorum(ctx context.Context, e *env, _ []string) (report, error) {
	q, err := awaitList(ctx, e, e.client.DescribeQuorum)
	members := listOf(q.Members, func(m client.QuorumMember) quorumMember { return quorumMember(m) })
	return quorumDetail{Leader: q.Leader, Term: q.Term, CommitIndex: q.CommitIndex, Members: members}, err
}

type quorumDetail struct {
	Leader      int32          `json:"leader"`
	Term        uint64         `json:"term"`
	CommitIndex uint64         `json:"commit_index"`
	Members     []quorumMember `json:"members"`
}

type quorumMember struct {
	Broker    int32     `json:"broker"`
	Voter     bool      `json:"voter"`
	LastIndex uint64    `json:"last_index"`
	Seen      time.Time `json:"seen,omitzero"`
	CaughtUp  time.Time `json:"caught_up,omitzero"`
}

func (r quorumDetail) writeText(w io.Writer) {
	stamp := func(t time.Time) string {
		if t.IsZero() {
			return "-"
		}
		return t.Format(time.RFC3339)
	}
	fmt.Fprintf(w, "Broker %d leads the metadata in term %d, and has committed entry %d.\n", r.Leader, r.Term, r.CommitIndex)
	fmt.Fprintln(w, "\nBROKER\tROLE\tLAST ENTRY\tSEEN\tCAUGHT UP")
	for _, m := range r.Members {
		role := "observer"
		if m.Broker == r.Leader {
			role = "leader"
		} else if m.Voter {
			role = "voter"
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%s\n", m.Broker, role, orDash(int64(m.LastIndex), 0), stamp(m.Seen), stamp(m.CaughtUp))
	}
}
