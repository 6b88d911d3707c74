package grpcapi

import (
	"cmp"
	"context"
	"fmt"

	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// signature adds what the broker knows of a caller to what it says of itself.
func signature(ctx context.Context, claimed string) string {
	claimed = cmp.Or(claimed, "unknown")
	request := access.RequestOf(ctx)
	if name := request.Caller.Name(); name != "" {
		claimed = fmt.Sprintf("%s (%s)", name, claimed)
	}
	return claimed + " from " + request.Host()
}

func (s *server) AddHold(ctx context.Context, r *api.AddHoldRequest) (*api.AddHoldResponse, error) {
	r.By = signature(ctx, r.GetBy())
	return unary(ctx, s, r, (*Services).AddHold)
}

func (s *server) ReleaseHold(ctx context.Context, r *api.ReleaseHoldRequest) (*api.ReleaseHoldResponse, error) {
	r.By = signature(ctx, r.GetBy())
	return unary(ctx, s, r, (*Services).ReleaseHold)
}

func (s *server) ListHolds(ctx context.Context, r *api.ListHoldsRequest) (*api.ListHoldsResponse, error) {
	return unary(ctx, s, r, (*Services).ListHolds)
}
