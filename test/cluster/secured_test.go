package cluster_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

const userPassword = "a-password-for-tests"

func (f *fixture) adminTLS() *tls.Config {
	f.t.Helper()
	config, err := f.AdminTLS()
	testkit.Must(f.t, err)
	return config
}

func (f *fixture) anonymousTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: f.adminTLS().RootCAs}
}

func (f *fixture) connect(id int, config *tls.Config) *grpc.ClientConn {
	f.t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+f.Addr(id), grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy())
	testkit.Must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	return conn
}

// addUser returns a context that logs a new user in.
func (f *fixture) addUser(name string, grant ...string) context.Context {
	f.t.Helper()
	dir := certs.Directory(f.CertDir())
	admin := []string{"--tls-ca", dir.Cert("ca"), "--tls-cert", dir.Cert("admin"), "--tls-key", dir.Key("admin")}
	runCLI(f.t, f.Addr(1), userPassword, slices.Concat(admin, []string{"user", "create", name, "--password-stdin"})...)
	runCLI(f.t, f.Addr(1), "", slices.Concat(admin, []string{"acl", "grant", name}, grant)...)
	return metadata.AppendToOutgoingContext(f.ctx, "authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(name+":"+userPassword)))
}

func makeCertificates(t *testing.T, hosts ...string) certs.Directory {
	t.Helper()
	dir := tempDir(t)
	spawn(t, exec.Command(program(t, "./cmd/broker"), append([]string{"certs", "--dir", dir}, hosts...)...)).wantExit(t, 0)
	return certs.Directory(dir)
}

// concatenate writes in place, as cp does, so a broker may see half of the file.
func concatenate(t *testing.T, to string, from ...string) {
	t.Helper()
	var all []byte
	for _, path := range from {
		data, err := os.ReadFile(path)
		testkit.Must(t, err)
		all = append(all, data...)
	}
	testkit.Must(t, os.WriteFile(to, all, 0o600))
}

func TestSecuredClusterChangesItsCALiveAndFailsOver(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{Secured: true}, nil)
	leader := f.leader()
	f.streamThrough(func() { f.Kill(leader) })
	f.restart(leader)

	live, next := certs.Directory(f.CertDir()), makeCertificates(t, "broker-1", "broker-2", "broker-3")
	oldAdmin := f.adminTLS().Certificates[0]
	// awaitAll waits until each broker takes, or refuses, a new connection with the certificate.
	awaitAll := func(config *tls.Config, certificate tls.Certificate, want bool) {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
		for _, id := range f.IDs() {
			eventually(t, fmt.Sprintf("broker %d to take up its files", id), func() error {
				conn := f.connect(id, config)
				defer conn.Close()
				if _, err := millpondv1.NewBrokerServiceClient(conn).ClusterStatus(f.ctx, &millpondv1.ClusterStatusRequest{}); (err == nil) != want {
					return errors.Join(errors.New("it has not"), err)
				}
				return nil
			})
		}
		f.append(10)
	}
	newAdmin, err := tls.LoadX509KeyPair(next.Cert("admin"), next.Key("admin"))
	testkit.Must(t, err)

	concatenate(t, live.Cert("ca"), live.Cert("ca"), next.Cert("ca"))
	awaitAll(f.anonymousTLS(), newAdmin, true)
	for _, name := range []string{"admin", "broker-1", "broker-2", "broker-3"} {
		concatenate(t, live.Cert(name), next.Cert(name))
		concatenate(t, live.Key(name), next.Key(name))
	}
	concatenate(t, live.Cert("ca"), next.Cert("ca"))
	awaitAll(f.anonymousTLS(), newAdmin, true)
	awaitAll(f.anonymousTLS(), oldAdmin, false)

	// The broker that restarts knows only the new CA, and must get on with two that started with the old one.
	f.openClient()
	f.producer = f.newProducer(client.ProducerConfig{})
	leader = f.leader()
	f.streamThrough(func() { f.Kill(leader) })
	f.restart(leader)
	f.wantLog()
}

func TestSecuredClusterKeepsClientsAndStrangersFromItsInside(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{Secured: true}, nil)
	owner, outsider := f.addUser("owner", "admin", "--cluster"), f.addUser("outsider", "admin", "--topic", "other")
	writer := f.addUser("writer", "write", "--topic", topic)

	// A follower passes a write on to the leader, but only one that the ACLs allow.
	follower := millpondv1.NewBrokerServiceClient(f.connect(f.IDs(f.leader())[0], f.anonymousTLS()))
	request := &millpondv1.ProduceRequest{Topic: topic, Records: []*millpondv1.Record{{Value: []byte(value(0))}}}
	_, err := follower.Produce(f.ctx, request)
	wantCode(t, "an anonymous write", err, codes.Unauthenticated)
	_, err = follower.Produce(outsider, request)
	wantCode(t, "an outsider's write", err, codes.PermissionDenied)
	_, err = follower.Produce(writer, request)
	testkit.Must(t, err)
	_, err = follower.Fetch(writer, &millpondv1.FetchRequest{Topic: topic})
	wantCode(t, "a writer's read", err, codes.PermissionDenied)
	f.want = append(f.want, value(0))

	for who, caller := range map[string]struct {
		ctx context.Context
		tls *tls.Config
	}{"anonymous": {f.ctx, f.anonymousTLS()}, "a cluster admin": {owner, f.anonymousTLS()}, "the admin certificate": {f.ctx, f.adminTLS()}} {
		peers := peerpb.NewPeerServiceClient(f.connect(1, caller.tls))
		_, err := peers.Identify(caller.ctx, &peerpb.IdentifyRequest{})
		wantCode(t, "Identify as "+who, err, codes.Unimplemented)
		stream, err := peers.Exchange(caller.ctx)
		testkit.Must(t, err)
		_, err = stream.Recv()
		wantCode(t, "Exchange as "+who, err, codes.Unimplemented)
	}

	foreign := makeCertificates(t, "stranger")
	both := filepath.Join(string(foreign), "both.crt")
	concatenate(t, both, foreign.Cert("ca"), certs.Directory(f.CertDir()).Cert("ca"))
	for want, flags := range map[string][]string{
		"its certificate is not from a CA in this broker's --tls-ca": {"--tls-ca", foreign.Cert("ca"), "--tls-cert", foreign.Cert("stranger"), "--tls-key", foreign.Key("stranger")},
		"it refuses this broker's certificate":                       {"--tls-ca", both, "--tls-cert", foreign.Cert("stranger"), "--tls-key", foreign.Key("stranger")},
		"TLS is required on this port":                               nil,
	} {
		stranger := serve(t, append(flags, "--id", "4", "--dir", tempDir(t), "--listen", "127.0.0.1:0", "--join", f.Addr(1))...)
		stranger.stderr.await(t, "cannot connect to another broker.*"+want)
		stranger.terminate(t)
	}
	state, err := f.API(1).ClusterStatus(f.ctx, &millpondv1.ClusterStatusRequest{})
	if err != nil || len(state.GetBrokers()) != 3 {
		t.Errorf("the cluster has the brokers %v (%v), want the three founders", state.GetBrokers(), err)
	}
	f.wantLog()
}

func wantCode(t *testing.T, what string, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Errorf("%s: %v, want %v", what, err, want)
	}
}

func TestSecuredBrokerServesProfilesAndMetricsToTheAdminOnly(t *testing.T) {
	t.Parallel()
	set, address := certstest.New(t), reservePorts(t, 1).Addr(0)
	node := serve(t, "--dir", tempDir(t), "--listen", "127.0.0.1:0", "--pprof-listen", "127.0.0.1:0", "--http-listen", address,
		"--tls-ca", set.CA, "--tls-cert", set.BrokerCert, "--tls-key", set.BrokerKey, "--log-format", "json")
	profiles := node.stderr.await(t, `"url":"(https://[^"]+/pprof/)"`)[0] + "heap"
	node.stderr.await(t, `"msg":"ready"`)
	get := func(config *tls.Config, url string) (int, string) {
		response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}).Get(url)
		testkit.Must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		testkit.Must(t, err)
		return response.StatusCode, string(body)
	}
	if code, _ := get(set.Client(), profiles); code != http.StatusForbidden {
		t.Errorf("an anonymous profile got status %d", code)
	}
	if code, _ := get(set.Admin(), profiles); code != http.StatusOK {
		t.Errorf("the admin's profile got status %d", code)
	}
	if code, _ := get(set.Client(), "https://"+address+"/metrics"); code != http.StatusUnauthorized {
		t.Errorf("anonymous metrics got status %d", code)
	}
	pair, err := tls.LoadX509KeyPair(set.BrokerCert, set.BrokerKey)
	testkit.Must(t, err)
	want := fmt.Sprintf("\nmillpond_certificate_expiry_timestamp_seconds %g\n", float64(pair.Leaf.NotAfter.Unix()))
	if code, body := get(set.Admin(), "https://"+address+"/metrics"); !strings.Contains(body, want) {
		t.Errorf("the admin's metrics, with status %d, lack %q", code, want)
	}
	node.terminate(t)
}
