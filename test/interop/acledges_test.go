//go:build interop

package interop

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// securedApacheConfig adds a listener for SCRAM. Whoever uses the one without is the superuser.
const securedApacheConfig = `
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s,SASL_PLAINTEXT://ADDRESS
advertised.listeners=PLAINTEXT://%[1]s,SASL_PLAINTEXT://ADDRESS
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
connection.failed.authentication.delay.ms=0
`

// A guardedProbe is a probe of one broker that enforces ACLs. Its seed may do everything.
type guardedProbe struct {
	*probe
	// connect opens a connection that has yet to log in.
	connect func() *wire
}

func (p guardedProbe) noteText(question string, text ...string) {
	p.answers = append(p.answers, answer{question, fmt.Sprint(text)})
}

// logIn tries SCRAM-SHA-256 once.
func (p guardedProbe) logIn(user, password string) (*wire, error) {
	w := p.connect()
	p.must(exchange[*kmsg.SASLHandshakeResponse](w, 1, &kmsg.SASLHandshakeRequest{Mechanism: "SCRAM-SHA-256"}).ErrorCode)
	session, message, err := scram.Auth{User: user, Pass: password}.AsSha256Mechanism().Authenticate(p.t.Context(), "")
	for done := false; err == nil && !done; {
		response := exchange[*kmsg.SASLAuthenticateResponse](w, 2, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: message})
		if err = kerr.ErrorForCode(response.ErrorCode); err == nil {
			done, message, err = session.Challenge(response.SASLAuthBytes)
		}
	}
	return w, err
}

// awaitLogin gives Kafka's broker time to hear of a change from its controller.
func (p guardedProbe) awaitLogin(user, password string) (w *wire) {
	eventually(p.t, "a login", func() (err error) {
		w, err = p.logIn(user, password)
		return err
	})
	return w
}

func TestACLsAndCredentialsGetTheSameAnswersAsFromApacheKafka(t *testing.T) {
	f := securedFixture(t, cluster.Config{Brokers: 1})
	testkit.Must(t, f.client.CreateUser(f.context(), "root", shopPassword))
	testkit.Must(t, f.client.Grant(f.context(), "root", client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceCluster}))
	trust, err := f.AdminTLS()
	testkit.Must(t, err)
	trust.Certificates, trust.ServerName = nil, "127.0.0.1"
	forUsers := reservePorts(t, 1).Addr(0)
	forSuperuser := startApacheKafkaWith(t, strings.ReplaceAll(securedApacheConfig, "ADDRESS", forUsers))

	for name, script := range map[string]func(guardedProbe){
		"credentials": credentialEdges, "quotas": quotaEdges, "ACLs": aclEdges, "deletions": deletionEdges, "decisions": decisionMatrix,
	} {
		t.Run(name, func(t *testing.T) {
			apache := guardedProbe{&probe{t: t, seed: dial(t, forSuperuser)}, func() *wire { return dial(t, forUsers) }}
			millpond := guardedProbe{&probe{t: t}, func() *wire { return &wire{t: t, conn: tls.Client(dial(t, f.bootstrap).conn, trust)} }}
			millpond.seed = millpond.awaitLogin("root", shopPassword)
			script(apache)
			script(millpond)
			t.Logf("%d answers", len(apache.answers))
			for i, got := range millpond.answers {
				if want := apache.answers[i]; got != want {
					t.Errorf("%s: Millpond answers %s, and Kafka %s", got.question, got.text, want.text)
				}
			}
		})
	}
}

type (
	upsertion         = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	credentialRemoval = kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

func (p guardedProbe) salted(user, password string, iterations int32) upsertion {
	salt := []byte("the same salt")
	key, err := pbkdf2.Key(sha256.New, password, salt, int(iterations), sha256.Size)
	testkit.Must(p.t, err)
	return upsertion{Name: user, Mechanism: 1, Iterations: iterations, Salt: salt, SaltedPassword: key}
}

func (p guardedProbe) alterCredentials(question string, removals []credentialRemoval, upsertions ...upsertion) {
	var results []string
	request := &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: removals, Upsertions: upsertions}
	for _, r := range exchange[*kmsg.AlterUserSCRAMCredentialsResponse](p.seed, 0, request).Results {
		results = append(results, r.User+" "+codeName(r.ErrorCode))
	}
	p.noteText(question, sorted(results)...)
}

func (p guardedProbe) newUser(name string) *wire {
	p.alterCredentials("create a user", nil, p.salted(name, shopPassword, 4096))
	return p.awaitLogin(name, shopPassword)
}

// newTopic returns once the broker leads its one partition.
func (p guardedProbe) newTopic(name string) {
	p.must(p.createTopic(kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: 1}))
	eventually(p.t, "a leader", func() error {
		code, _ := shard{wire: p.seed, topic: name, leaderEpoch: -1}.listOffset(-1)
		return kerr.ErrorForCode(code)
	})
}

func describeCredentials(w *wire, users ...string) (results []string) {
	request := new(kmsg.DescribeUserSCRAMCredentialsRequest)
	for _, user := range users {
		request.Users = append(request.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
	}
	response := exchange[*kmsg.DescribeUserSCRAMCredentialsResponse](w, 0, request)
	for _, r := range response.Results {
		text := r.User + " " + codeName(r.ErrorCode)
		for _, info := range r.CredentialInfos {
			text += fmt.Sprint(" ", info.Mechanism, "/", info.Iterations)
		}
		results = append(results, text)
	}
	return append(sorted(results), codeName(response.ErrorCode))
}

func credentialEdges(p guardedProbe) {
	unknown := p.salted("unknown-mechanism", "pw", 4096)
	unknown.Mechanism = 3
	p.alterCredentials("good and bad upsertions", nil, p.salted("few", "pw", 4095), p.salted("many", "pw", 16385), p.salted("", "pw", 4096), unknown,
		p.salted("twice", "pw", 4096), p.salted("twice", "pw", 4096), p.salted("cy", "pw", 16384))
	cy := p.awaitLogin("cy", "pw")
	p.noteText("describe users", describeCredentials(p.seed, "cy", "few", "twice", "twice")...)
	p.noteText("describe without an ACL", describeCredentials(cy, "cy")[1]) // Kafka leaves the name out of the first
	stranger := p
	stranger.probe = &probe{t: p.t, seed: cy}
	stranger.alterCredentials("alter without an ACL", []credentialRemoval{{Name: "a", Mechanism: 1}}, p.salted("cy", "pw", 4096))
	p.answers = append(p.answers, stranger.answers...)

	p.alterCredentials("remove what is not there", []credentialRemoval{{Name: "cy", Mechanism: 2}, {Name: "few", Mechanism: 1}, {Name: "x"}})
	p.alterCredentials("remove and set at once", []credentialRemoval{{Name: "cy", Mechanism: 1}}, p.salted("cy", "new", 4096))
	p.alterCredentials("a new password", nil, p.salted("cy", "new", 8192))
	p.awaitLogin("cy", "new")
	_, err := p.logIn("cy", "pw")
	p.noteText("the old password", fmt.Sprint(err))
	p.noteText("describe the new one", describeCredentials(p.seed, "cy")...)
	p.alterCredentials("remove the last credential", []credentialRemoval{{Name: "cy", Mechanism: 1}})
	eventually(p.t, "the user is gone", func() error {
		if got := describeCredentials(p.seed, "cy"); got[0] != "cy RESOURCE_NOT_FOUND" {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

func quotaEdges(p guardedProbe) {
	type part = kmsg.DescribeClientQuotasRequestComponent
	const exact, byDefault, anyName = kmsg.QuotasMatchTypeExact, kmsg.QuotasMatchTypeDefault, kmsg.QuotasMatchTypeAny
	user := part{EntityType: "user", MatchType: anyName}
	for i, filter := range [][]part{
		nil, {user}, {user, user}, {user, {EntityType: "client-id", MatchType: byDefault}}, {user, {EntityType: "ip", MatchType: anyName}},
		{{EntityType: "user", MatchType: exact, Match: new("ada")}}, {{EntityType: "user", MatchType: exact}}, {{EntityType: "user", MatchType: anyName, Match: new("ada")}},
		{{EntityType: "user", MatchType: 3}}, {{EntityType: "colour", MatchType: anyName}}, {{MatchType: anyName}},
	} {
		response := exchange[*kmsg.DescribeClientQuotasResponse](p.seed, 1, &kmsg.DescribeClientQuotasRequest{Components: filter})
		p.note(fmt.Sprint("quotas by filter ", i), response.ErrorCode, int64(len(response.Entries)))
	}
}

type (
	aclCreation = kmsg.CreateACLsRequestCreation
	aclFilter   = kmsg.DeleteACLsRequestFilter
)

func allowing(user string, operation kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) aclCreation {
	return aclCreation{
		Principal: "User:" + user, Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
	}
}

func filterOf(principal *string) aclFilter {
	return aclFilter{
		Principal: principal, ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func aclText(c aclCreation) string {
	return fmt.Sprint(c.Principal, " ", c.PermissionType, " ", c.Operation, " ", c.ResourceType, " ", c.ResourcePatternType, " ", c.ResourceName, " ", c.Host)
}

// describeACLs leaves out those of Millpond's superuser, which in Kafka has none.
func (p guardedProbe) describeACLs(f aclFilter) (texts []string) {
	response := exchange[*kmsg.DescribeACLsResponse](p.seed, 3, &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	})
	p.must(response.ErrorCode)
	for _, r := range response.Resources {
		for _, a := range r.ACLs {
			if a.Principal != "User:root" {
				texts = append(texts, aclText(aclCreation{
					ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
					Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
				}))
			}
		}
	}
	return sorted(texts)
}

func (p guardedProbe) createACLs(acls ...aclCreation) (codes []string) {
	for _, r := range exchange[*kmsg.CreateACLsResponse](p.seed, 3, &kmsg.CreateACLsRequest{Creations: acls}).Results {
		codes = append(codes, codeName(r.ErrorCode))
	}
	return codes
}

func (p guardedProbe) deleteACLs(filters ...aclFilter) (results []string) {
	for _, r := range exchange[*kmsg.DeleteACLsResponse](p.seed, 3, &kmsg.DeleteACLsRequest{Filters: filters}).Results {
		var texts []string
		for _, m := range r.MatchingACLs {
			texts = append(texts, aclText(aclCreation{
				ResourceType: m.ResourceType, ResourceName: m.ResourceName, ResourcePatternType: m.ResourcePatternType,
				Principal: m.Principal, Host: m.Host, Operation: m.Operation, PermissionType: m.PermissionType,
			}))
		}
		results = append(results, fmt.Sprint(codeName(r.ErrorCode), sorted(texts)))
	}
	return results
}

// setACLs returns once the broker has these and no others.
func (p guardedProbe) setACLs(acls ...aclCreation) {
	p.deleteACLs(filterOf(new("User:ada")), filterOf(new("User:bob")), filterOf(new("User:*")), filterOf(new("Group:ada")))
	if len(acls) > 0 {
		p.createACLs(acls...)
	}
	var want []string
	for _, c := range acls {
		want = append(want, aclText(c))
	}
	want = slices.Compact(sorted(want))
	eventually(p.t, "the ACLs are in force", func() error {
		if got := p.describeACLs(filterOf(nil)); !slices.Equal(got, want) {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

func aclEdges(p guardedProbe) {
	good := allowing("ada", kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, "t")
	for question, spoil := range []func(*aclCreation){
		func(c *aclCreation) { c.ResourceName = "" },
		func(c *aclCreation) { c.ResourceType = kmsg.ACLResourceTypeCluster },
		func(c *aclCreation) { c.Principal = "ada" },
		func(c *aclCreation) { c.Host = "" },
		func(c *aclCreation) { c.Host = "10.0.0.0/33" },
		func(c *aclCreation) { c.Host = "::ffff:10.0.0.0/104" },
		func(c *aclCreation) { c.Host = "10.1.2.3/8" },
		func(c *aclCreation) { c.Host = "fd00::/64" },
		func(c *aclCreation) { c.Principal = "Group:ada" },
		func(c *aclCreation) { c.ResourceName = "no topic has this name" },
		func(c *aclCreation) { c.Operation = kmsg.ACLOperationIdempotentWrite },
		func(c *aclCreation) { c.ResourceType = kmsg.ACLResourceTypeDelegationToken },
		func(c *aclCreation) {
			c.ResourceType, c.Operation = kmsg.ACLResourceTypeUser, kmsg.ACLOperationCreateTokens
		},
		func(*aclCreation) {},
	} {
		odd := good
		spoil(&odd)
		p.noteText(fmt.Sprint(question, ": create ", aclText(odd)), p.createACLs(odd, good)...)
	}

	r := rand.New(rand.NewPCG(1, 1))
	p.setACLs(randomACLs(r, 150)...)
	for range 200 {
		f := randomFilter(r)
		p.noteText("describe by "+filterText(f), p.describeACLs(f)...)
	}
	// Filters that overlap each list what they share.
	byUser, byName := filterOf(new("User:ada")), filterOf(new("User:ada"))
	byName.ResourceName, byName.ResourcePatternType = new("ab"), kmsg.ACLResourcePatternTypeMatch
	p.noteText("delete", p.deleteACLs(byName, byUser, filterOf(new("User:nobody")), filterOf(new("")))...)
	p.setACLs() // those on every user would hold back Millpond's superuser in the next script
}

// deletionEdges has the decisions that the matrix cannot try without changing its scene.
func deletionEdges(p guardedProbe) {
	ada := p.newUser("ada")
	on := func(operation kmsg.ACLOperation, permission kmsg.ACLPermissionType) aclCreation {
		c := allowing("ada", operation, kmsg.ACLResourceTypeTopic, "doomed")
		c.PermissionType, c.ResourcePatternType = permission, kmsg.ACLResourcePatternTypePrefixed
		return c
	}
	const allow, deny = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
	for i, acls := range [][]aclCreation{
		{on(kmsg.ACLOperationCreate, allow)},
		{on(kmsg.ACLOperationDescribe, allow)},
		{on(kmsg.ACLOperationDelete, allow), on(kmsg.ACLOperationDescribe, deny)},
		{on(kmsg.ACLOperationAll, deny), allowing("ada", kmsg.ACLOperationDelete, kmsg.ACLResourceTypeCluster, "kafka-cluster")},
	} {
		p.setACLs(acls...)
		byName, byID := fmt.Sprint("doomed-by-name-", i), fmt.Sprint("doomed-by-id-", i)
		p.newTopic(byName)
		p.newTopic(byID)
		id, question := p.metadata(byID).Topics[0].TopicID, fmt.Sprint(" with ", aclText(acls[0]))
		described := exchange[*kmsg.MetadataResponse](ada, 12, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}).Topics[0]
		p.noteText("describe by id"+question, codeName(described.ErrorCode), fmt.Sprint(described.Topic != nil, described.TopicID == id))
		for _, topic := range []kmsg.DeleteTopicsRequestTopic{{TopicID: id}, {Topic: &byName}} {
			deleted := exchange[*kmsg.DeleteTopicsResponse](ada, 6, &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{topic}, TimeoutMillis: 60_000}).Topics[0]
			p.noteText(fmt.Sprint("delete, by name: ", topic.Topic != nil, question), codeName(deleted.ErrorCode), fmt.Sprint(deleted.Topic != nil))
		}
	}
}
