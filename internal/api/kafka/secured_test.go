package kafka_test

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const password = "a long password"

// startSecured returns a node whose gRPC client is an admin.
func startSecured(t *testing.T, set *certstest.Set, config broker.Config) *node {
	t.Helper()
	n := start(t, config, embedded.TLS(set))
	n.tls = set.Client()
	n.tls.ServerName = "127.0.0.1"
	return n
}

// aclsOf parses texts such as "read topic t", "admin group team.*" and "read cluster".
func aclsOf(texts []string) (acls []*api.Acl) {
	for _, text := range texts {
		words := append(strings.Fields(text), "")
		name, prefix := strings.CutSuffix(words[2], "*")
		acls = append(acls, &api.Acl{
			Permission: api.Permission(api.Permission_value["PERMISSION_"+strings.ToUpper(words[0])]),
			Kind:       api.ResourceKind(api.ResourceKind_value["RESOURCE_KIND_"+strings.ToUpper(words[1])]), Name: name, Prefix: prefix,
		})
	}
	return acls
}

func (n *node) addUser(name string, acls ...string) {
	n.t.Helper()
	_, err := n.grpc.CreateUser(testkit.Context(n.t), &api.CreateUserRequest{Name: name, Password: password})
	testkit.Must(n.t, err)
	n.grant(name, acls...)
}

func (n *node) grant(user string, acls ...string) {
	n.t.Helper()
	if len(acls) > 0 {
		_, err := n.grpc.GrantAcls(testkit.Context(n.t), &api.GrantAclsRequest{User: user, Acls: aclsOf(acls)})
		testkit.Must(n.t, err)
	}
}

func (n *node) revoke(user string, acls ...string) {
	n.t.Helper()
	if len(acls) > 0 {
		_, err := n.grpc.RevokeAcls(testkit.Context(n.t), &api.RevokeAclsRequest{User: user, Acls: aclsOf(acls)})
		testkit.Must(n.t, err)
	}
}

// begin returns a connection that has chosen a mechanism.
func (n *node) begin(mechanism string) wire {
	n.t.Helper()
	w := n.dial()
	w.succeed(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism})
	return w
}

func (w wire) authenticate(message string) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	return w.ask(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(message)}).(*kmsg.SASLAuthenticateResponse)
}

func (n *node) login(user string) wire {
	n.t.Helper()
	w := n.begin("PLAIN")
	testkit.Must(n.t, kerr.ErrorForCode(w.authenticate("\x00"+user+"\x00"+password).ErrorCode))
	return w
}

func (w wire) expectClosed(why string) {
	w.t.Helper()
	if count, err := w.Read(make([]byte, 1)); count > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Errorf("%s: the connection was not closed (%d bytes, %v)", why, count, err)
	}
	w.Close()
}

// errorsIn returns every error that a response has, at any depth.
func errorsIn(response kmsg.Response) (errs []error) {
	var visit func(reflect.Value)
	visit = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Struct:
			for field, value := range v.Fields() {
				if field.Name != "ErrorCode" {
					visit(value)
				} else if value.Int() != 0 {
					errs = append(errs, kerr.ErrorForCode(int16(value.Int())))
				}
			}
		case reflect.Slice:
			for i := range v.Len() {
				visit(v.Index(i))
			}
		}
	}
	visit(reflect.ValueOf(response).Elem())
	return errs
}

func (w wire) succeed(request kmsg.Request) kmsg.Response {
	w.t.Helper()
	response := w.ask(request)
	if errs := errorsIn(response); len(errs) > 0 {
		w.t.Fatalf("%T: %v", request, errs)
	}
	return response
}

func (w wire) expectErrors(request kmsg.Request, want ...error) kmsg.Response {
	w.t.Helper()
	response := w.ask(request)
	if got := errorsIn(response); !reflect.DeepEqual(got, want) {
		w.t.Errorf("%T v%d: got %v, want %v", request, request.GetVersion(), got, want)
	}
	return response
}
