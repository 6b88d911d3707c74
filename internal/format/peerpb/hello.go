// Package peerpb holds the messages between brokers.
package peerpb

import "github.com/millpond-log/millpond/internal/format/statepb"

// Run returns the sender's present run, or nil if it is of 0.1.0.
func (x *Hello) Run() *statepb.Run {
	if runs := x.GetRuns(); len(runs) > 0 {
		return runs[len(runs)-1]
	}
	return nil
}
