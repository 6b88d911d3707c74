package replication

import (
	"context"
	"errors"

	"github.com/millpond-log/millpond/internal/storage/segment"
)

// ReadLeased implements statemachine.History.
func (r *replica) ReadLeased(ctx context.Context, lease *segment.Lease, from, to uint64, maxBytes int) ([]segment.Entry, error) {
	entries, err := r.log.ReadLeased(lease, from, to, maxBytes)
	if _, damaged := errors.AsType[*segment.DamageError](err); damaged {
		return r.Read(ctx, from, to, maxBytes)
	}
	return entries, err
}
