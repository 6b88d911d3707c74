package client

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

func (b *fakeBroker) refusal(topicID string) pb.ErrorCode {
	switch {
	case topicID != b.topicID:
		return unknownTopic
	case b.leader != b.id:
		return notLeader
	}
	return 0
}

func (b *fakeBroker) ProduceStream(stream pb.BrokerService_ProduceStreamServer) error {
	for {
		req, err := stream.Recv()
		if err != nil {
			return err
		}
		b.do(func() { err = b.produce(stream, req) })
		if err != nil {
			return err
		}
	}
}

func (b *fakeBroker) produce(stream pb.BrokerService_ProduceStreamServer, req *pb.ProduceStreamRequest) error {
	if err := b.await(stream.Context(), func() bool { return !b.paused[b.id] }); err != nil {
		return err
	}
	var f fault
	if b.script != nil {
		f = b.script(len(b.requests))
	}
	b.requests = append(b.requests, req.Produce)
	p := b.partitions[req.Produce.Partition]
	if f.forget {
		clear(p.producers)
		p.forgot = true
	}

	var result *pb.ProduceResponse
	code := cmp.Or(f.refuse, b.refusal(req.Produce.TopicId))
	if code == 0 {
		result, code = p.store(req.Produce)
	}
	resp := &pb.ProduceStreamResponse{Id: req.Id, Outcome: &pb.ProduceStreamResponse_Result{Result: result}}
	if code = cmp.Or(f.disguise, code); code != 0 {
		resp.Outcome = &pb.ProduceStreamResponse_Error{Error: &pb.Error{Code: code}}
	}
	switch {
	case f.hangUp:
		return errors.New("hung up")
	case f.withhold:
		b.withheld = append(b.withheld, func() { _ = stream.Send(resp) })
		return nil
	}
	return stream.Send(resp)
}

type fakeSubscription struct {
	*pb.Subscription
	greeted bool
}

func (b *fakeBroker) FetchStream(stream pb.BrokerService_FetchStreamServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	var subscriptions []*fakeSubscription // in the order of their turns
	go func() {
		defer cancel()
		for {
			req, err := stream.Recv()
			if err != nil {
				return
			}
			b.do(func() { subscriptions = updated(subscriptions, req) })
		}
	}()
	for {
		var resp *pb.FetchStreamResponse
		b.mu.Lock()
		err := b.await(ctx, func() bool {
			for i, s := range subscriptions {
				if resp = b.serve(s); resp != nil {
					subscriptions = slices.Delete(subscriptions, i, i+1)
					if resp.GetError() == nil {
						subscriptions = append(subscriptions, s)
					}
					return true
				}
			}
			return false
		})
		b.changed.Broadcast()
		b.mu.Unlock()
		if err == nil {
			err = stream.Send(resp)
		}
		if err != nil {
			return err
		}
	}
}

func updated(subscriptions []*fakeSubscription, req *pb.FetchStreamRequest) []*fakeSubscription {
	for _, s := range req.Subscribe {
		subscriptions = append(subscriptions, &fakeSubscription{Subscription: s})
	}
	for _, credit := range req.Credit {
		if i := slices.IndexFunc(subscriptions, func(s *fakeSubscription) bool { return s.Id == credit.Id }); i >= 0 {
			subscriptions[i].CreditBytes += credit.Bytes
		}
	}
	return slices.DeleteFunc(subscriptions, func(s *fakeSubscription) bool { return slices.Contains(req.Cancel, s.Id) })
}

// serve returns a subscription's next response, of one batch at most, or nil.
func (b *fakeBroker) serve(s *fakeSubscription) *pb.FetchStreamResponse {
	if b.paused[b.id] {
		return nil
	}
	p := b.partitions[s.Fetch.Partition]
	e := &pb.Error{Code: b.refusal(s.Fetch.TopicId)}
	if e.Code == 0 && s.Fetch.Offset < p.start {
		e.Code = pb.ErrorCode_ERROR_CODE_OFFSET_OUT_OF_RANGE
		e.Range = &pb.OffsetRange{Requested: s.Fetch.Offset, StartOffset: p.start, EndOffset: p.end}
	}
	if e.Code != 0 {
		return &pb.FetchStreamResponse{Id: s.Id, Outcome: &pb.FetchStreamResponse_Error{Error: e}}
	}

	result := &pb.FetchResponse{NextOffset: s.Fetch.Offset, EndOffset: p.end, StableOffset: p.end}
	resp := &pb.FetchStreamResponse{Id: s.Id, Outcome: &pb.FetchStreamResponse_Result{Result: result}}
	if s.CreditBytes > 0 && s.Fetch.Offset < p.end {
		after := slices.IndexFunc(p.batches, func(b *pb.Batch) bool { return b.BaseOffset > s.Fetch.Offset })
		if after < 0 {
			after, result.NextOffset = len(p.batches), p.end
		} else {
			result.NextOffset = p.batches[after].BaseOffset
		}
		result.Batches = []*pb.Batch{p.batches[after-1]}
		resp.CostBytes = int64(len(result.Batches[0].Data))
	} else if s.greeted {
		return nil
	}
	s.greeted, s.Fetch.Offset = true, result.NextOffset
	s.CreditBytes -= resp.CostBytes
	b.fetchedBytes += int(resp.CostBytes)
	return resp
}
