package kafka_test

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// tryListTransactions also looks at the topics in a description, which are filtered in the same way.
func (w walk) tryListTransactions() {
	s := scene{name: "inspected", admin: w.admin}
	w.create(s.name, 1)
	s.openTransaction()
	list := func() int {
		return len(w.user.succeed(kmsg.NewPtrListTransactionsRequest()).(*kmsg.ListTransactionsResponse).TransactionStates)
	}
	topics := func() int {
		described := w.user.succeed(&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.name}})
		return len(described.(*kmsg.DescribeTransactionsResponse).TransactionStates[0].Topics)
	}
	if listed := list(); listed != 0 {
		w.t.Errorf("ListTransactions gave %d without a permission", listed)
	}
	w.grant("u", writeID+" "+s.name)
	defer w.revoke("u", writeID+" "+s.name)
	if listed, named := list(), topics(); listed != 1 || named != 0 {
		w.t.Errorf("with a permission on one id, %d are listed and %d topics named", listed, named)
	}
	w.grant("u", "read topic "+s.name)
	defer w.revoke("u", "read topic "+s.name)
	if named := topics(); named != 1 {
		w.t.Errorf("with a permission on the topic, %d are named", named)
	}
}
