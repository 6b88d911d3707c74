package chain_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/acl"
	"github.com/millpond-log/millpond/internal/security/credential"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// forAnyUser has the operations that name no resource, and tell only what their caller may know.
var forAnyUser = []string{
	"gRPC ListGroups", "gRPC ListTransactions", "gRPC ListHolds", "gRPC ListMoves",
	"Kafka ApiVersions", "Kafka SASLHandshake", "Kafka SASLAuthenticate", "Kafka DescribeCluster", "Kafka ListGroups", "Kafka ListTransactions",
}

var denials = regexp.MustCompile(`(?m)^millpond_access_denials_total .*$`)

// Only the chain's last step counts a denial, and it knows only of those that the request's own checks made. So an
// operation that goes round the chain, or checks nothing, fails here. The operations come from the broker's descriptions.
func TestEveryOperationIsAuthorisedAndRecorded(t *testing.T) {
	t.Parallel()
	n := embedded.Start(t, broker.Config{}, embedded.TLS(certstest.New(t)), embedded.Kafka, embedded.HTTP)
	admin := n.Connect(t, client.Config{})
	stranger, watcher := admin.NewUser(), n.VisitAs(admin.NewUser(client.ACL{Permission: client.PermissionRead, Kind: client.ResourceCluster}))
	watcher.Await("/metrics", http.StatusOK, "millpond_access_denials_total 0")
	try := func(operation string, ask func()) {
		if slices.Contains(forAnyUser, operation) {
			return
		}
		count := func() string { return denials.FindString(watcher.Expect("/metrics", http.StatusOK, "").Body) }
		before := count()
		ask()
		if count() == before {
			t.Errorf("%s: no denial was recorded for a user with no ACL", operation)
		}
	}

	conn := n.Dial(t, n.Certs.Client())
	ctx := metadata.AppendToOutgoingContext(admin.Ctx, "authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(stranger+":"+embedded.Password)))
	service, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(api.BrokerService_ServiceDesc.ServiceName))
	testkit.Must(t, err)
	methods := service.(protoreflect.ServiceDescriptor).Methods()
	for i := range methods.Len() {
		method := methods.Get(i)
		try("gRPC "+string(method.Name()), func() {
			stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/"+string(service.FullName())+"/"+string(method.Name()))
			testkit.Must(t, err)
			request := dynamicpb.NewMessage(method.Input())
			nameInProto(request)
			testkit.Must(t, stream.SendMsg(request), stream.CloseSend())
			_ = stream.RecvMsg(dynamicpb.NewMessage(method.Output())) // the form of a refusal is each front end's to test
		})
	}

	kafka := embedded.Franz(t, []string{n.KafkaAddr()},
		kgo.DialTLSConfig(n.Certs.Client()), kgo.SASL(plain.Auth{User: stranger, Pass: embedded.Password}.AsMechanism())).SeedBrokers()[0]
	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(admin.Ctx, kafka)
	testkit.Must(t, err)
	topicID := uuid.MustParse(admin.Create("x", 1).ID)
	for _, served := range versions.ApiKeys {
		try("Kafka "+kmsg.NameForKey(served.ApiKey), func() {
			request := kmsg.RequestForKey(served.ApiKey)
			nameInKafka(reflect.ValueOf(request).Elem(), topicID)
			if deletion, ok := request.(*kmsg.DeleteTopicsRequest); ok {
				deletion.Topics[0].Topic = nil // a name beside the id is malformed
			}
			_, err := kafka.Request(admin.Ctx, request)
			testkit.Must(t, err)
		})
	}

	// HTTP has one handler for all paths, even those that do not exist.
	for _, path := range []string{"/", "/metrics", "/api/records", "/nothing"} {
		try("HTTP "+path, func() { n.VisitAs(stranger).Expect(path, http.StatusForbidden, "lacks") })
	}
}

// nameInProto gives every string a value, and every list of strings or messages an item.
func nameInProto(m protoreflect.Message) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch f := fields.Get(i); {
		case f.IsMap():
		case f.Kind() == protoreflect.StringKind && f.IsList():
			m.Mutable(f).List().Append(protoreflect.ValueOfString("x"))
		case f.Kind() == protoreflect.StringKind:
			m.Set(f, protoreflect.ValueOfString("x"))
		case f.Message() != nil && f.IsList():
			nameInProto(m.Mutable(f).List().AppendMutable().Message())
		case f.Message() != nil:
			nameInProto(m.Mutable(f).Message())
		}
	}
}

// nameInKafka does the same for one of Kafka's requests, whose ids and configs are those of a topic.
func nameInKafka(v reflect.Value, topicID [16]byte) {
	switch kind := v.Kind(); {
	case !v.CanSet():
	case kind == reflect.String:
		v.SetString("x")
	case v.Type() == reflect.TypeFor[*string]():
		v.Set(reflect.ValueOf(new("x")))
	case v.Type() == reflect.TypeOf(topicID):
		v.Set(reflect.ValueOf(topicID))
	case v.Type() == reflect.TypeFor[kmsg.ConfigResourceType]():
		v.Set(reflect.ValueOf(kmsg.ConfigResourceTypeTopic))
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		nameInKafka(v.Index(0), topicID)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			nameInKafka(v.Field(i), topicID)
		}
	}
}

// writer is the one user, who may write to the topic t.
type writer struct{ policy *acl.Policy }

func (w writer) Policy() *acl.Policy { return w.policy }
func (writer) Current() bool         { return true }
func (writer) CaughtUp() bool        { return true }
func (writer) ClusterID() string     { return "cluster" }

func logIn(t *testing.T, logger *slog.Logger) (*chain.Chain, *access.Request) {
	c := &chain.Chain{Guard: access.NewGuard(writer{acl.NewPolicy([]*api.User{{
		Name: "ada", Verifiers: []*api.Verifier{credential.Decoy(nil, "ada", credential.SHA256)},
		Acls: []*api.Acl{{Permission: api.Permission_PERMISSION_WRITE, Kind: api.ResourceKind_RESOURCE_KIND_TOPIC, Name: "t"}},
	}}, nil)}, logger)}
	r := &access.Request{Protocol: "Kafka", Operation: "Produce", Address: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}, ClientID: "app"}
	_, conclude := c.Guard.Challenge(r, "ada", credential.SHA256)
	testkit.Must(t, conclude(true))
	return c, r
}

func TestARequestGoesNoFurtherThanTheStepThatRefusesIt(t *testing.T) {
	c, r := logIn(t, testkit.Quiet)
	var done []string
	step := func(name string, err error) func() error {
		return func() error {
			done = append(done, name)
			return err
		}
	}
	refused := errors.New("refused")
	for want, steps := range map[string]chain.Steps{
		"":                     {Admit: step("admit", nil)}, // with no rule, it is for admins
		"authorize":            {Authorize: step("authorize", refused), Admit: step("admit", nil)},
		"authorize admit":      {Authorize: step("authorize", nil), Admit: step("admit", refused)},
		"authorize admit work": {Authorize: step("authorize", nil), Admit: step("admit", nil)},
	} {
		done = nil
		if err := c.Serve(r, steps, step("work", refused)); err == nil || strings.Join(done, " ") != want {
			t.Errorf("it did %q and returned %v, want %q and a refusal", done, err, want)
		}
	}
}

func TestEachDenialIsCountedOnceAndTheLogSaysWhoAskedForWhat(t *testing.T) {
	var log bytes.Buffer
	c, r := logIn(t, slog.New(slog.NewTextHandler(&log, nil)))
	for _, topic := range []string{"t", "u", "u"} {
		_ = r.CheckProduce(topic, "")
	}
	c.End(r)
	c.End(r)
	if _, denied := c.Guard.Refusals(); denied != 2 {
		t.Errorf("%d denials are counted, want 2", denied)
	}
	for _, want := range []string{"user=ada", "protocol=Kafka", "operation=Produce", `"[topic \"t\" topic \"u\"]"`, "client=127.0.0.1:1", "client_id=app"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %s: %s", want, &log)
		}
	}
}

func TestAnAllowedWriteAllocatesNothing(t *testing.T) {
	c, r := logIn(t, testkit.Quiet)
	if allocations := testing.AllocsPerRun(100, func() {
		if c.Begin(r, chain.Steps{Authorize: func() error { return r.CheckProduce("t", "") }}) != nil {
			t.Error("it was refused")
		}
		c.End(r)
	}); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}
