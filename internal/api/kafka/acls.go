package kafka

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/acl"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// errNoACLs is Kafka's answer without an authorizer. An open broker enforces no ACL, so it acknowledges none.
var errNoACLs = refuse(kerr.SecurityDisabled, "this broker has no TLS and no logins, so it enforces no ACLs; 'client acl' can store them for later")

// checkACLs comes first in each of the ACL APIs.
func (c *call) checkACLs(refusal error) error {
	if !c.conn.secured {
		return errNoACLs
	}
	return denial(refusal, kerr.ClusterAuthorizationFailed)
}

func describeACLs(ctx context.Context, c *call, request *kmsg.DescribeACLsRequest, response *kmsg.DescribeACLsResponse) {
	var described *api.DescribeAclsResponse
	filter, err := aclFilter(kmsg.DeleteACLsRequestFilter{
		ResourceType: request.ResourceType, ResourceName: request.ResourceName, ResourcePatternType: request.ResourcePatternType,
		Principal: request.Principal, Host: request.Host, Operation: request.Operation, PermissionType: request.PermissionType,
	})
	if err = cmp.Or(c.checkACLs(c.CheckListAccess()), err); err == nil {
		described, err = c.service.ACLs.DescribeAcls(ctx, &api.DescribeAclsRequest{Filter: filter})
	}
	response.ErrorCode, response.ErrorMessage = c.adminError(err)
	type pattern struct {
		acl.Resource
		prefix bool
	}
	places := map[pattern]int{}
	for _, b := range acl.Union(described.GetBindings(), described.GetGranted()) {
		key, found := pattern{acl.Resource{Kind: b.GetKind(), Name: b.GetName()}, b.GetPrefix()}, kafkaACL(b)
		if _, listed := places[key]; !listed {
			places[key] = len(response.Resources)
			response.Resources = append(response.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: found.ResourceType, ResourceName: found.ResourceName, ResourcePatternType: found.ResourcePatternType,
			})
		}
		listed := &response.Resources[places[key]]
		listed.ACLs = append(listed.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: found.Principal, Host: found.Host, Operation: found.Operation, PermissionType: found.PermissionType,
		})
	}
}

// createACLs stores the valid ones in one change, so that an allow is never in force without the deny that came with it.
func createACLs(ctx context.Context, c *call, request *kmsg.CreateACLsRequest, response *kmsg.CreateACLsResponse) {
	ctx, cancel := context.WithTimeout(ctx, maxRequestTimeout)
	defer cancel()
	err := c.checkACLs(c.Check(access.Alter, access.Cluster))
	var bindings screened[*api.AclBinding]
	for _, creation := range request.Creations {
		binding, invalid := aclBinding(creation)
		bindings.add(binding, cmp.Or(err, invalid))
	}
	if len(bindings.allowed) > 0 {
		_, err = c.service.ACLs.CreateAcls(ctx, &api.CreateAclsRequest{Bindings: bindings.allowed})
	}
	for _, refusal := range bindings.refusals {
		var result kmsg.CreateACLsResponseResult
		result.ErrorCode, result.ErrorMessage = c.adminError(cmp.Or(refusal, err))
		response.Results = append(response.Results, result)
	}
}

func deleteACLs(ctx context.Context, c *call, request *kmsg.DeleteACLsRequest, response *kmsg.DeleteACLsResponse) {
	ctx, cancel := context.WithTimeout(ctx, maxRequestTimeout)
	defer cancel()
	err := c.checkACLs(c.Check(access.Alter, access.Cluster))
	var filters screened[*api.AclFilter]
	for _, f := range request.Filters {
		filter, invalid := aclFilter(f)
		filters.add(filter, cmp.Or(err, invalid))
	}
	var deleted *api.DeleteAclsResponse
	if len(filters.allowed) > 0 {
		deleted, err = c.service.ACLs.DeleteAcls(ctx, &api.DeleteAclsRequest{Filters: filters.allowed})
	}
	results := deleted.GetResults()
	for _, refusal := range filters.refusals {
		var result kmsg.DeleteACLsResponseResult
		result.ErrorCode, result.ErrorMessage = c.adminError(cmp.Or(refusal, err))
		if result.ErrorCode == 0 {
			for _, b := range results[0].GetBindings() {
				result.MatchingACLs = append(result.MatchingACLs, kafkaACL(b))
			}
			results = results[1:]
		}
		response.Results = append(response.Results, result)
	}
}

// resourceTypes has Kafka's number for each kind of resource. No kind is any kind.
var resourceTypes = [...]kmsg.ACLResourceType{
	api.ResourceKind_RESOURCE_KIND_UNSPECIFIED:      kmsg.ACLResourceTypeAny,
	api.ResourceKind_RESOURCE_KIND_TOPIC:            kmsg.ACLResourceTypeTopic,
	api.ResourceKind_RESOURCE_KIND_GROUP:            kmsg.ACLResourceTypeGroup,
	api.ResourceKind_RESOURCE_KIND_TRANSACTIONAL_ID: kmsg.ACLResourceTypeTransactionalId,
	api.ResourceKind_RESOURCE_KIND_CLUSTER:          kmsg.ACLResourceTypeCluster,
	api.ResourceKind_RESOURCE_KIND_DELEGATION_TOKEN: kmsg.ACLResourceTypeDelegationToken,
	api.ResourceKind_RESOURCE_KIND_USER:             kmsg.ACLResourceTypeUser,
}

var patternTypes = [...]kmsg.ACLResourcePatternType{
	api.AclPattern_ACL_PATTERN_UNSPECIFIED: kmsg.ACLResourcePatternTypeAny,
	api.AclPattern_ACL_PATTERN_LITERAL:     kmsg.ACLResourcePatternTypeLiteral,
	api.AclPattern_ACL_PATTERN_PREFIXED:    kmsg.ACLResourcePatternTypePrefixed,
	api.AclPattern_ACL_PATTERN_MATCH:       kmsg.ACLResourcePatternTypeMatch,
}

func aclFilter(f kmsg.DeleteACLsRequestFilter) (*api.AclFilter, error) {
	// An unknown value becomes -1, which CheckFilter refuses.
	filter := &api.AclFilter{
		Principal: f.Principal, Host: f.Host, Name: f.ResourceName, Operation: api.AclOperation(f.Operation),
		Kind:    api.ResourceKind(slices.Index(resourceTypes[:], f.ResourceType)),
		Pattern: api.AclPattern(slices.Index(patternTypes[:], f.ResourcePatternType)),
	}
	switch f.Operation {
	case kmsg.ACLOperationAny:
		filter.Operation = api.AclOperation_ACL_OPERATION_UNSPECIFIED
	case kmsg.ACLOperationUnknown:
		filter.Operation = -1
	}
	switch f.PermissionType {
	case kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny:
		filter.Deny = new(f.PermissionType == kmsg.ACLPermissionTypeDeny)
	case kmsg.ACLPermissionTypeAny:
	default:
		return nil, refuse(kerr.InvalidRequest, "the filter has the unknown permission type %d", f.PermissionType)
	}
	return filter, acl.CheckFilter(filter)
}

func aclBinding(c kmsg.CreateACLsRequestCreation) (*api.AclBinding, error) {
	b := &api.AclBinding{
		Principal: c.Principal, Host: c.Host, Name: c.ResourceName, Operation: api.AclOperation(c.Operation),
		Kind:   api.ResourceKind(slices.Index(resourceTypes[:], c.ResourceType)),
		Prefix: c.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed, Deny: c.PermissionType == kmsg.ACLPermissionTypeDeny,
	}
	switch {
	case !b.GetPrefix() && c.ResourcePatternType != kmsg.ACLResourcePatternTypeLiteral:
		return nil, refuse(kerr.InvalidRequest, "an ACL's pattern is literal or prefixed")
	case !b.GetDeny() && c.PermissionType != kmsg.ACLPermissionTypeAllow:
		return nil, refuse(kerr.InvalidRequest, "an ACL either allows or denies")
	}
	return b, acl.Check(b)
}

func kafkaACL(b *api.AclBinding) kmsg.DeleteACLsResponseResultMatchingACL {
	described := kmsg.DeleteACLsResponseResultMatchingACL{
		ResourceType: resourceTypes[b.GetKind()], ResourceName: b.GetName(), ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: b.GetPrincipal(), Host: b.GetHost(), Operation: kmsg.ACLOperation(b.GetOperation()), PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	if b.GetPrefix() {
		described.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	}
	if b.GetDeny() {
		described.PermissionType = kmsg.ACLPermissionTypeDeny
	}
	return described
}
