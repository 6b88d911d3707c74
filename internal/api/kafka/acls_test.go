package kafka_test

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

// createACLs parses texts such as "u allow read topic t", "* deny all group team.* 10.0.0.1" and "u allow alter cluster".
func createACLs(texts ...string) *kmsg.CreateACLsRequest {
	request := &kmsg.CreateACLsRequest{Version: 3}
	for _, text := range texts {
		words := append(strings.Fields(text), "*", "*")
		c := kmsg.CreateACLsRequestCreation{Principal: "User:" + words[0], ResourceName: words[4], Host: words[5], ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral}
		// A word that does not parse is sent as UNKNOWN.
		c.PermissionType, _ = kmsg.ParseACLPermissionType(words[1])
		c.Operation, _ = kmsg.ParseACLOperation(words[2])
		c.ResourceType, _ = kmsg.ParseACLResourceType(words[3])
		if prefix, ok := strings.CutSuffix(c.ResourceName, "*"); ok && prefix != "" {
			c.ResourceName, c.ResourcePatternType = prefix, kmsg.ACLResourcePatternTypePrefixed
		}
		if c.ResourceType == kmsg.ACLResourceTypeCluster {
			c.ResourceName = "kafka-cluster"
		}
		request.Creations = append(request.Creations, c)
	}
	return request
}

func deleteACLs(user string) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{
		Principal: new("User:" + user), ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}}
}

func describeACLs(user string) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		Version: 3, Principal: new("User:" + user), ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

// aclTexts has the operation, kind, name and host of each ACL that is described.
func (w wire) aclTexts(request *kmsg.DescribeACLsRequest) (texts []string) {
	w.t.Helper()
	for _, r := range w.succeed(request).(*kmsg.DescribeACLsResponse).Resources {
		if r.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed {
			r.ResourceName += "*"
		}
		for _, a := range r.ACLs {
			texts = append(texts, strings.ToLower(strings.TrimSuffix(fmt.Sprint(a.Operation, " ", r.ResourceType, " ", r.ResourceName, " ", a.Host), " *")))
		}
	}
	slices.Sort(texts)
	return texts
}

// upsert sets a password for mechanism 1, which is SCRAM-SHA-256, or 2. The salt is always the same.
func upsert(user string, mechanism int8, password string) *kmsg.AlterUserSCRAMCredentialsRequest {
	u := kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: user, Mechanism: mechanism, Iterations: 4096, Salt: []byte("salt")}
	h := sha512.New
	if mechanism == 1 {
		h = sha256.New
	}
	u.SaltedPassword, _ = pbkdf2.Key(h, password, u.Salt, int(u.Iterations), h().Size()) // without it, the request is refused
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{u}}
}

func removeCredential(user string, mechanism int8) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: user, Mechanism: mechanism}}}
}

func describeCredentials(user string) *kmsg.DescribeUserSCRAMCredentialsRequest {
	return &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: user}}}
}

func init() {
	forAdmins := func(request func(user string) kmsg.Request) []use {
		return []use{{needing("admin cluster"), nil, func(s scene) kmsg.Request { return request(s.name) }}}
	}
	maps.Copy(uses, map[kmsg.Key][]use{
		kmsg.DescribeClientQuotas:         {{needing("read cluster"), nil, func(scene) kmsg.Request { return &kmsg.DescribeClientQuotasRequest{} }}},
		kmsg.DescribeACLs:                 forAdmins(func(user string) kmsg.Request { return describeACLs(user) }),
		kmsg.CreateACLs:                   forAdmins(func(user string) kmsg.Request { return createACLs(user + " allow read topic t") }),
		kmsg.DeleteACLs:                   forAdmins(func(user string) kmsg.Request { return deleteACLs(user) }),
		kmsg.DescribeUserSCRAMCredentials: forAdmins(func(string) kmsg.Request { return describeCredentials("root") }),
		kmsg.AlterUserSCRAMCredentials:    forAdmins(func(user string) kmsg.Request { return upsert(user, 1, password) }),
	})
}

func TestACLsAreDescribedAsTheyWereGivenInEveryVersion(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	for version := int16(1); version <= 3; version++ {
		create, describe, remove := createACLs(
			"nobody allow read topic ab 0:0:0:0:0:0:0:1", "nobody deny write topic a* 10.1.2.3/8", "nobody allow all topic *", "nobody allow read topic a",
			"nobody allow read topic t localhost", "nobody allow any topic t", "nobody any read topic t", "nobody allow read any t",
			"nobody allow create_tokens user ada",
		), describeACLs("nobody"), deleteACLs("nobody")
		create.Version, describe.Version, remove.Version = version, version, version
		w.admin.expectErrors(create, slices.Repeat([]error{kerr.InvalidRequest}, 4)...)
		describe.ResourceName, describe.ResourcePatternType = new("ab"), kmsg.ACLResourcePatternTypeMatch
		testkit.WantEqual(t, "matching", w.admin.aclTexts(describe), "all topic *", "read topic ab 0:0:0:0:0:0:0:1", "write topic a* 10.1.2.3/8")
		describe.ResourceName, describe.ResourcePatternType = new("a"), kmsg.ACLResourcePatternTypeAny
		testkit.WantEqual(t, "of that name", w.admin.aclTexts(describe), "read topic a", "write topic a* 10.1.2.3/8")

		remove.Filters = append([]kmsg.DeleteACLsRequestFilter{{}}, remove.Filters...)
		if got := w.admin.expectErrors(remove, kerr.InvalidRequest).(*kmsg.DeleteACLsResponse).Results[1].MatchingACLs; len(got) != 5 {
			t.Errorf("v%d deleted %v", version, got)
		}
		testkit.WantEqual(t, "left", w.admin.aclTexts(describeACLs("nobody")))
	}
}

func TestAGrantShowsAsKafkasACLsAndLosesJustThoseThatAreDeleted(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	w.create("t", 1)
	w.grant("u", "read topic t")
	testkit.WantEqual(t, "a topic's", w.admin.aclTexts(describeACLs("u")), "describe_configs topic t", "read topic t")
	part := deleteACLs("u")
	part.Filters[0].Operation = kmsg.ACLOperationDescribeConfigs
	w.admin.succeed(part)
	testkit.WantEqual(t, "the rest", w.admin.aclTexts(describeACLs("u")), "read topic t")
	w.user.succeed(fetchRequest("t", 0))
	w.user.expectErrors(configsRequest(kmsg.ConfigResourceTypeTopic, "t"), kerr.TopicAuthorizationFailed)
	w.admin.succeed(deleteACLs("u"))
	w.user.expectErrors(fetchRequest("t", 0), kerr.TopicAuthorizationFailed)

	// What is left of this grant would list the ACLs, which the whole does not.
	w.grant("u", "read cluster")
	w.admin.expectErrors(part, kerr.InvalidRequest)
	testkit.WantEqual(t, "the cluster's", w.admin.aclTexts(describeACLs("u")), "describe cluster kafka-cluster", "describe group *", "describe topic *",
		"describe transactional_id *", "describe_configs cluster kafka-cluster", "describe_configs group *", "describe_configs topic *")
	w.user.expectErrors(describeACLs("u"), kerr.ClusterAuthorizationFailed)
	w.admin.succeed(deleteACLs("u"))
	w.user.expectErrors(metadataRequest("t"), kerr.TopicAuthorizationFailed)
}

func TestADenialReachesAWaitingFetchOnlyFromItsHost(t *testing.T) {
	t.Parallel()
	w, poll := startWalk(t), fetchRequest("t", 0)
	w.create("t", 1)
	w.admin.succeed(createACLs("u allow read topic t 127.0.0.1", "u deny read topic t 127.0.0.2"))
	w.user.succeed(poll)
	poll.MinBytes, poll.MaxWaitMillis = 1, 30_000
	w.user.send(poll)
	w.admin.succeed(createACLs("* deny read topic t 127.0.0.0/8"))
	w.admin.write("t", 0, plain("secret"))
	expectCode(t, "the waiting fetch", fetched(w.user.receive(poll))[0].ErrorCode, kerr.TopicAuthorizationFailed)
}

func TestAnOpenBrokerAcknowledgesNoACL(t *testing.T) {
	t.Parallel()
	w := start(t, broker.Config{}).dial()
	for _, request := range []kmsg.Request{createACLs("u deny read topic t"), describeACLs("u"), deleteACLs("u")} {
		w.expectErrors(request, kerr.SecurityDisabled)
	}
	w.succeed(upsert("u", 2, password))
	w.succeed(describeCredentials("u"))
}

func TestAUserLogsInByTheMechanismsThatItHasAndByItsNewestPassword(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	ways := func(password string) (ways []string) {
		for _, mechanism := range mechanismsFor("ada", password) {
			c := w.client(kgo.DialTLSConfig(w.tls), kgo.SASL(mechanism), kgo.RequestRetries(0))
			if _, err := c.SeedBrokers()[0].Request(testkit.Context(t), &kmsg.MetadataRequest{}); err == nil {
				ways = append(ways, mechanism.Name())
			}
			c.Close()
		}
		if _, err := w.LogIn(t, "ada", password).ListTopics(testkit.Context(t)); err == nil {
			ways = append(ways, "gRPC")
		}
		slices.Sort(ways)
		return ways
	}
	w.admin.succeed(upsert("ada", 2, password))
	testkit.WantEqual(t, "one credential", ways(password), "PLAIN", "SCRAM-SHA-512", "gRPC")

	// The salt stays, so it is not what tells the passwords apart.
	session := w.login("ada")
	w.admin.succeed(upsert("ada", 2, "short"))
	session.send(&kmsg.MetadataRequest{})
	session.expectClosed("a new password")
	testkit.WantEqual(t, "the old password", ways(password))

	w.admin.succeed(upsert("ada", 1, password))
	testkit.WantEqual(t, "the earlier of two", ways("short"), "SCRAM-SHA-512")
	testkit.WantEqual(t, "the later of two", ways(password), "PLAIN", "SCRAM-SHA-256", "gRPC")

	// As in Kafka, ACLs outlive credentials.
	w.grant("ada", "read topic t")
	w.admin.succeed(removeCredential("ada", 1))
	w.admin.succeed(removeCredential("ada", 2))
	w.admin.expectErrors(describeCredentials("ada"), kerr.ResourceNotFound)
	testkit.WantEqual(t, "no credential", ways("short"))
	testkit.WantEqual(t, "the grant", w.admin.aclTexts(describeACLs("ada")), "describe_configs topic t", "read topic t")
	testkit.Must(t, w.Connect(t, client.Config{}).SetPassword(testkit.Context(t), "ada", password))
	testkit.WantEqual(t, "a whole password", ways(password), "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "gRPC")
}

func TestACredentialThatCouldNotBeUsedIsRefused(t *testing.T) {
	t.Parallel()
	w := start(t, broker.Config{}).dial()
	type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	for _, c := range []struct {
		spoil func(*upsertion)
		want  error
	}{
		{func(u *upsertion) { u.Iterations = 4095 }, kerr.UnacceptableCredential},
		{func(u *upsertion) { u.Iterations = 16385 }, kerr.UnacceptableCredential},
		{func(u *upsertion) { u.Name = "*" }, kerr.UnacceptableCredential},
		{func(u *upsertion) { u.Salt = nil }, kerr.UnacceptableCredential},
		{func(u *upsertion) { u.Mechanism = 2 }, kerr.UnacceptableCredential},
		{func(u *upsertion) { u.Mechanism = -1 }, kerr.UnsupportedSaslMechanism},
	} {
		request := upsert("u", 1, password)
		c.spoil(&request.Upsertions[0])
		w.expectErrors(request, c.want)
	}
	if listed := w.succeed(&kmsg.DescribeUserSCRAMCredentialsRequest{}).(*kmsg.DescribeUserSCRAMCredentialsResponse).Results; len(listed) > 0 {
		t.Errorf("the refused requests stored %v", listed)
	}
}
