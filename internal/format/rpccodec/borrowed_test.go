package rpccodec

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestABorrowedMessageIsReturnedOnceAndAfterItsLastUse(t *testing.T) {
	for _, sizes := range [][]int{{10}, {bulkBytes - 1, bulkBytes - 1}, {bulkBytes, 10, 3 * bulkBytes}} {
		sent := new(api.FetchResponse)
		for _, size := range sizes {
			sent.Batches = append(sent.Batches, &api.Batch{Data: bytes.Repeat([]byte("x"), size)})
		}
		want, returned := proto.Clone(sent), 0
		pieces, err := Codec{}.Marshal(&Borrowed{Message: sent, Return: func() {
			returned++
			for _, b := range sent.GetBatches() {
				clear(b.GetData())
			}
		}})
		testkit.Must(t, err)

		// As in gRPC, the sender lets go before the transport has read anything.
		transport := pieces.Reader()
		pieces.Free()
		wire := make([]byte, transport.Remaining())
		_, err = transport.Read(wire)
		testkit.Must(t, err)
		testkit.Must(t, transport.Close())

		got := new(api.FetchResponse)
		testkit.Must(t, proto.Unmarshal(wire, got))
		if !proto.Equal(got, want) || returned != 1 {
			t.Errorf("batches of %v: returned %d times, and intact is %v", sizes, returned, proto.Equal(got, want))
		}
	}
}
