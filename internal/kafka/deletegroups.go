package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func deleteGroups(ctx context.Context, c *call, request *kmsg.DeleteGroupsRequest, response *kmsg.DeleteGroupsResponse) {
	for _, name := range request.Groups {
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: groupCode(c.service.DeleteLocalGroup(ctx, name))})
	}
}
