package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func createPartitions(ctx context.Context, c *call, request *kmsg.CreatePartitionsRequest, response *kmsg.CreatePartitionsResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	names := findRepeats(request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	for _, t := range request.Topics {
		err := cmp.Or(c.checkConfigure(t.Topic, nil), names.check(t.Topic))
		if err == nil {
			err = addPartitions(ctx, c, t, request.ValidateOnly)
		}
		answer := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		answer.ErrorCode, answer.ErrorMessage = adminError(err)
		response.Topics = append(response.Topics, answer)
	}
}

func addPartitions(ctx context.Context, c *call, t kmsg.CreatePartitionsRequestTopic, validateOnly bool) error {
	if len(t.Assignment) > 0 {
		return errAssignment
	}
	topic, err := c.recentTopic(ctx, t.Topic)
	if err != nil {
		return err
	}
	if had := len(topic.GetPartitions()); int(t.Count) <= had {
		return refuse(kerr.InvalidPartitions, "topic %q has %d partitions, so %d would not be more", t.Topic, had, t.Count)
	}
	_, err = c.service.Topics.AlterTopic(ctx, &api.AlterTopicRequest{Name: t.Topic, Partitions: t.Count, DryRun: validateOnly})
	return recode(err, kerr.InvalidPartitions, errcode.Invalid)
}
