package checker

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// searchTimeout bounds the search for one offset. Each seek of unknown outcome doubles its work.
const searchTimeout = time.Minute

// offsetModel is one group's offset in one partition.
var offsetModel = porcupine.Model{
	Init: func() any { return int64(history.NoOffset) },
	Step: func(state, input, _ any) (bool, any) {
		offset, op := state.(int64), input.(history.OffsetOp)
		switch op.Call {
		case history.Commit:
			return true, max(offset, op.Offset)
		case history.Seek:
			return true, op.Offset
		default:
			return op.Offset == offset, offset
		}
	},
}

func (c *check) checkOffsetStore() {
	byKey := map[string][]history.OffsetOp{}
	for _, op := range c.OffsetOps {
		key := fmt.Sprintf("group %q in %v", op.Group, op.Partition)
		byKey[key] = append(byKey[key], op)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		switch porcupine.CheckOperationsTimeout(offsetModel, operations(byKey[key]), searchTimeout) {
		case porcupine.Illegal:
			c.report(NotLinearizable, "no order of the %d calls on %s explains what was fetched", len(byKey[key]), key)
		case porcupine.Unknown:
			c.report(NotLinearizable, "no order of the %d calls on %s was found within %v", len(byKey[key]), key, searchTimeout)
		case porcupine.Ok:
		}
	}
}

func operations(ops []history.OffsetOp) []porcupine.Operation {
	fetched := map[int64]bool{}
	for _, op := range ops {
		if op.Call == history.Fetch && op.Outcome == history.Done {
			fetched[op.Offset] = true
		}
	}
	var kept []porcupine.Operation
	for _, op := range ops {
		end := int64(op.End)
		switch {
		case op.Outcome == history.Done:
		case op.Outcome == history.Refused, op.Call == history.Fetch:
			continue
		case op.Call == history.Commit && !fetched[op.Offset]:
			// It can only have raised the offset to a value that nobody saw, so it explains nothing.
			continue
		default:
			end = math.MaxInt64 // Taking effect after all the rest is the same as never.
		}
		kept = append(kept, porcupine.Operation{Input: op, Call: int64(op.Start), Return: end})
	}
	return kept
}
