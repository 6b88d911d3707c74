package rpccodec

import (
	"sync/atomic"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// Borrowed is a message whose bytes fields lie in memory that its sender wants back. It can be sent once.
type Borrowed struct {
	proto.Message
	// Return is called when gRPC has no more use for those fields. It may never be, if the message is not sent whole.
	Return func()
}

// references counts the pieces of a Borrowed that gRPC holds. It is the
// pool to which gRPC gives each back, and has no buffers of its own.
type references struct {
	count    atomic.Int32
	whenNone func()
}

func (r *references) add(data []byte) mem.Buffer {
	r.count.Add(1)
	return mem.NewBuffer(&data, r)
}

func (r *references) Get(length int) *[]byte { return new(make([]byte, length)) }

func (r *references) Put(*[]byte) {
	if r.count.Add(-1) == 0 {
		r.whenNone()
	}
}
