package kafka_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/testkit"
)

// operationsFor turns a use's need into the operation that Kafka asks for, or into none.
func operationsFor(key kmsg.Key, need string) (operation, kind string) {
	permission, kind, _ := strings.Cut(need, " ")
	switch key {
	case kmsg.JoinGroup:
		if kind == "topic" {
			return "", ""
		}
	case kmsg.OffsetDelete:
		if kind == "topic" {
			return "read", kind
		}
	case kmsg.DescribeConfigs, kmsg.ListConfigResources, kmsg.DescribeClientQuotas:
		return "describe_configs", kind
	case kmsg.DescribeACLs, kmsg.DescribeUserSCRAMCredentials:
		return "describe", kind
	}
	switch {
	case permission == "see" || need == "read cluster":
		return "describe", kind
	case permission != "admin":
		return permission, kind
	}
	switch key {
	case kmsg.Metadata, kmsg.CreateTopics:
		return "create", kind
	case kmsg.DeleteTopics, kmsg.DeleteRecords, kmsg.DeleteGroups, kmsg.OffsetDelete:
		return "delete", kind
	case kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs:
		return "alter_configs", kind
	}
	return "alter", kind
}

func TestEveryAPIAsksForKafkasOperations(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	for _, served := range w.dial().succeed(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys {
		key := kmsg.Key(served.ApiKey)
		for i, u := range uses[key] {
			s := scene{name: fmt.Sprint(key.Name(), i), admin: w.admin}
			w.create(s.name, 1)
			w.admin.write(s.name, 0, plain("v"))
			if u.prepare != nil {
				u.prepare(&s)
			}
			ask := func(acls ...string) []error {
				request := u.request(s)
				request.SetVersion(served.MaxVersion)
				w.admin.addTopicIDs(request)
				w.admin.succeed(createACLs(acls...))
				defer w.admin.succeed(deleteACLs("u"))
				return errorsIn(w.user.ask(request))
			}
			var needed, everything []string
			for _, need := range u.needs {
				if operation, kind := operationsFor(key, need); operation != "" {
					needed, everything = append(needed, operation+" "+kind+" "+s.name), append(everything, "u allow all "+kind+" "+s.name)
				}
			}
			var enough []string
			for _, need := range needed {
				// ClusterAction would do for WriteTxnMarkers too.
				errs := ask(append(everything, "u deny "+need, "u deny cluster_action cluster")...)
				if len(errs) == 0 || !strings.Contains(errs[0].Error(), "AUTHORIZATION_FAILED") {
					t.Errorf("%s, denied %s: got %v", s.name, need, errs)
				}
				enough = append(enough, "u allow "+need)
			}
			if key == kmsg.Metadata { // which creates only what the caller may see
				enough = append(enough, "u allow describe topic "+s.name)
			}
			if errs := ask(enough...); len(errs) > 0 {
				t.Errorf("%s with %q: %v", s.name, enough, errs)
			}
		}
	}
}

func bitsOf(operations ...kmsg.ACLOperation) (bits int32) {
	for _, operation := range operations {
		bits |= 1 << operation
	}
	return bits
}

func TestAuthorizedOperationsAreThoseAllowedAndNotDenied(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	w.create("t", 1)
	w.admin.succeed(commitRequest("t", "t"))
	w.grant("u", "read topic t")
	w.admin.succeed(createACLs("* allow write topic t", "u deny read topic t", "u allow delete group t", "u allow alter_configs cluster"))
	reported := func(asked bool) map[string]int32 {
		request := metadataRequest("t")
		request.Version, request.IncludeTopicAuthorizedOperations, request.IncludeClusterAuthorizedOperations = 10, asked, asked
		metadata := w.user.succeed(request).(*kmsg.MetadataResponse)
		cluster := w.user.succeed(&kmsg.DescribeClusterRequest{IncludeClusterAuthorizedOperations: asked, EndpointType: 1}).(*kmsg.DescribeClusterResponse)
		groups := w.user.succeed(&kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"t"}, IncludeAuthorizedOperations: asked}).(*kmsg.DescribeGroupsResponse)
		if cluster.ClusterAuthorizedOperations != metadata.AuthorizedOperations {
			t.Errorf("DescribeCluster gives %b, and Metadata %b", cluster.ClusterAuthorizedOperations, metadata.AuthorizedOperations)
		}
		return map[string]int32{"topic": metadata.Topics[0].AuthorizedOperations, "cluster": metadata.AuthorizedOperations, "group": groups.Groups[0].AuthorizedOperations}
	}
	testkit.WantEqual(t, "unasked", slices.Collect(maps.Values(reported(false))), math.MinInt32, math.MinInt32, math.MinInt32)
	want := map[string]int32{
		"topic": bitsOf(kmsg.ACLOperationWrite, kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs),
		"group": bitsOf(kmsg.ACLOperationDelete, kmsg.ACLOperationDescribe), "cluster": 0,
	}
	if got := reported(true); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	w.admin.succeed(createACLs("u allow describe cluster"))
	if got := reported(true)["cluster"]; got != bitsOf(kmsg.ACLOperationDescribe, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationDescribeConfigs) {
		t.Errorf("the cluster's are %b", got)
	}
}

func TestAProducerIDNeedsATopicThatIsNotDenied(t *testing.T) {
	t.Parallel()
	w, request := startWalk(t), &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1}
	w.grant("u", "write topic team.a*")
	w.user.succeed(request)
	w.admin.succeed(createACLs("* deny write topic team.*"))
	w.user.expectErrors(request, kerr.ClusterAuthorizationFailed)
	w.admin.succeed(createACLs("u allow idempotent_write cluster"))
	w.user.succeed(request)
}
