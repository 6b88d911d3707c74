package budget

import (
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/format/protoitems"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func holdList(stream grpc.ServerStream) error {
	if err := stream.RecvMsg(new(api.ListOffsetsRequest)); err != nil {
		return err
	}
	if err := stream.SendMsg(new(message)); err != nil {
		return err
	}
	return stream.RecvMsg(new(message))
}

func TestRequestsShareRoomForTheirItems(t *testing.T) {
	f := newFixture(t)
	send := func(items int) grpc.ClientStream {
		stream := f.open(f.dial(mib), "HoldList")
		testkit.Must(t, stream.SendMsg(&api.ListOffsetsRequest{Partitions: make([]int32, items)}))
		return stream
	}
	wantCode(t, send(protoitems.MaxRequest+1).RecvMsg(new(message)), codes.InvalidArgument)

	var taken []admit.Loan
	for _, amount := range []int{itemLimits.Line, itemLimits.Express} {
		l, err := newAccount(f.items).Borrow(f.ctx, amount, false)
		testkit.Must(t, err)
		taken = append(taken, l)
	}
	waiting := send(protoitems.MaxRequest)
	f.until("the large request to wait", func(Usage) bool { return f.items.Usage().Waiting == 1 })
	testkit.Must(t, send(itemLimits.Allowance).RecvMsg(new(message)))
	for i := range taken {
		taken[i].Repay()
	}
	testkit.Must(t, waiting.RecvMsg(new(message)))
}
