package kafka

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/security/access"
)

func syncGroup(ctx context.Context, c *call, request *kmsg.SyncGroupRequest, response *kmsg.SyncGroupResponse) {
	if response.ErrorCode = groupCode(c.checkGroup(access.Read, request.Group)); response.ErrorCode != 0 {
		return
	}
	assignments := make(map[string][]byte, len(request.GroupAssignment))
	for _, a := range request.GroupAssignment {
		assignments[a.MemberID] = bytes.Clone(a.MemberAssignment)
	}
	answer := c.service.Groups.SyncClassic(ctx, request.Group, classic.Sync{
		Caller:       memberOf(request.MemberID, request.InstanceID, request.Generation),
		ProtocolType: request.ProtocolType, Protocol: request.Protocol, Assignments: assignments,
	})
	if answer.ProtocolType == classic.ConsumerType && c.hidesAssignment(answer.Assignment) {
		answer = classic.Answer{Err: errHiddenTopic}
	}
	response.ErrorCode, response.MemberAssignment = groupCode(answer.Err), answer.Assignment
	response.ProtocolType, response.Protocol = orNull(answer.ProtocolType), orNull(answer.Protocol)
}

// hidesAssignment reports whether an assignment names a topic that the caller may not see. Anyone who may read a group can ask for any member's.
func (c *call) hidesAssignment(assignment []byte) (hidden bool) {
	w := walker{rest: assignment}
	w.structure([]field{fixed(2), array(func(w *walker) {
		name := w.take(w.length(2))
		hidden = hidden || (!w.bad && c.HidesTopic(string(name)))
		w.take(4 * min(w.length(4), len(w.rest))) // the partitions
	})})
	return hidden
}
