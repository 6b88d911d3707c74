package service

import (
	"context"
	"time"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

const maxFetchWait = 30 * time.Second

// Fetch reads from a partition, through its leader, waiting for records if asked to.
func (s *Service) Fetch(ctx context.Context, request *api.FetchRequest) (*api.FetchResponse, error) {
	failures := &s.Host.Counters().FetchErrors
	topic, err := s.topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, countFailure(ctx, failures, err)
	}
	response, err := s.fetch(ctx, topic.GroupID(request.GetPartition()), request)
	return response, countFailure(ctx, failures, err)
}

func (s *Service) fetchHere(ctx context.Context, leader *replication.Leader, request *api.FetchRequest) (*api.FetchResponse, error) {
	cursor, err := s.cursorOn(ctx, leader, request)
	if err != nil {
		return nil, err
	}
	wait := min(time.Duration(request.GetMaxWaitMs())*time.Millisecond, maxFetchWait)
	if wait > 0 {
		waitCtx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		if err := cursor.Wait(waitCtx); err != nil && waitCtx.Err() == nil {
			return nil, err
		}
	}
	return cursor.Read(ctx)
}

// Follow returns a cursor on a partition that this node leads.
func (s *Service) Follow(ctx context.Context, request *api.FetchRequest) (*Cursor, error) {
	failures := &s.Host.Counters().FetchErrors
	cursor, err := s.follow(ctx, request)
	if err != nil {
		return nil, countFailure(ctx, failures, err)
	}
	cursor.failures = failures
	return cursor, nil
}

func (s *Service) follow(ctx context.Context, request *api.FetchRequest) (*Cursor, error) {
	topic, err := s.topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, err
	}
	leader, err := s.Router.Leader(ctx, topic.GroupID(request.GetPartition()))
	if err != nil {
		return nil, err
	}
	return s.cursorOn(ctx, leader, request)
}
