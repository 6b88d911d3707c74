package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

func deleteGroups(ctx context.Context, c *call, request *kmsg.DeleteGroupsRequest, response *kmsg.DeleteGroupsResponse) {
	for _, name := range request.Groups {
		err := c.checkGroup(access.Admin, name)
		if err == nil {
			err = c.service.Groups.DeleteLocalGroup(ctx, name)
		}
		if errcode.CodeOf(err) == errcode.GroupProtected { // the response has no room to say by which topic
			c.server.config.Logger.Info("refused a Kafka client's deletion of a group", "client", c.Host(), "reason", err)
		}
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: groupCode(err)})
	}
}
