package client_test

import (
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestALoneReadersOffsetsCommitOnlyWithTheirTransaction(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("in", 1)
	tp := c.transactional(client.TransactionConfig{})
	commit := func(topic string, offset int64, result error) error {
		return tp.Transact(c.Ctx, func(tx *client.Txn) error {
			_ = tx.CommitGroupOffsets(c.Ctx, "lone", client.GroupOffset{Topic: topic, Offset: offset}) // a failure must abort by itself
			return result
		})
	}
	testkit.Must(t, commit("in", 3, nil))
	wantError(t, commit("in", 5, errBoom), client.ErrAborted, errBoom)
	wantError(t, commit("missing", 5, nil), client.ErrAborted, client.ErrUnknownTopic)
	if offsets, err := c.FetchOffsets(c.Ctx, "lone"); err != nil || len(offsets) != 1 || offsets[0].Offset != 3 {
		t.Errorf("the group's offsets are %v, %v; want only 3", offsets, err)
	}
}
