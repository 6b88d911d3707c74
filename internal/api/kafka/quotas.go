package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
)

// describeQuotas finds none, since none can be set. kafka-configs asks for a user's quotas before it describes its credentials.
func describeQuotas(_ context.Context, c *call, request *kmsg.DescribeClientQuotasRequest, response *kmsg.DescribeClientQuotasResponse) {
	err := c.checkCluster(access.DescribeConfigs)
	if err == nil {
		err = checkQuotaFilter(request.Components)
	}
	response.ErrorCode, response.ErrorMessage = c.adminError(err)
	if err == nil {
		response.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // null is for a failure
	}
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, part := range components {
		switch entity := part.EntityType; {
		case entity == "" || seen[entity]:
			return refuse(kerr.InvalidRequest, "each part of the filter names another type of entity")
		case entity != "user" && entity != "client-id" && entity != "ip":
			return refuse(kerr.UnsupportedVersion, "entity type %.100q is not user, client-id or ip", entity)
		case part.MatchType < kmsg.QuotasMatchTypeExact || part.MatchType > kmsg.QuotasMatchTypeAny || (part.MatchType == kmsg.QuotasMatchTypeExact) != (part.Match != nil):
			return refuse(kerr.InvalidRequest, "a part of the filter matches a name that it gives, the default, or any name")
		}
		seen[part.EntityType] = true
	}
	if seen["ip"] && len(seen) > 1 {
		return refuse(kerr.InvalidRequest, "a filter on addresses cannot also be on users or client ids")
	}
	return nil
}
