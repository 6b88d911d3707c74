package grpcapi

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// maxUnanswered bounds a stream's requests whose responses are not yet sent.
const maxUnanswered = 1024

// write is one message of a produce stream. Its parts share an allocation.
type write struct {
	request  access.Request
	response api.ProduceStreamResponse
}

func (m *methods) ProduceStream(stream grpc.BidiStreamingServer[api.ProduceStreamRequest, api.ProduceStreamResponse]) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	// A slot is held from a request to its response, so there is always room in
	// responses, and a client that does not read never blocks a partition.
	slots := make(chan struct{}, maxUnanswered)
	responses := make(chan *api.ProduceStreamResponse, maxUnanswered)
	stopSending := wait.Go(ctx, func(ctx context.Context) {
		defer cancel()
		for {
			select {
			case response := <-responses:
				if stream.Send(response) != nil {
					return
				}
				<-slots
			case <-ctx.Done():
				return
			}
		}
	})
	defer stopSending()

	for takeSlot(ctx, slots) {
		request, err := stream.Recv()
		if err != nil {
			// The requests before a refused one get their answers too. Every slot is free once the last has gone.
			for held := 1; held < maxUnanswered && takeSlot(ctx, slots); held++ {
			}
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		w := &write{request: *access.RequestOf(ctx), response: api.ProduceStreamResponse{Id: request.GetId()}}
		reply := func(result *api.ProduceResponse, err error) {
			m.server.chain.End(&w.request)
			if err != nil {
				w.response.Outcome = &api.ProduceStreamResponse_Error{Error: errcode.ToProto(err)}
			} else {
				w.response.Outcome = &api.ProduceStreamResponse_Result{Result: result}
			}
			responses <- &w.response
		}
		if err := m.server.chain.Begin(&w.request, chain.Steps{Authorize: func() error { return authorize(&w.request, request.GetProduce()) }}); err != nil {
			reply(nil, err)
		} else {
			m.Append(ctx, request.GetProduce(), reply)
		}
	}
	return ctx.Err()
}

func takeSlot(ctx context.Context, slots chan<- struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}
