// Package seaweed runs a real S3 server, SeaweedFS, on loopback for tests and the benchmark, and
// proxies that spoil or delay the requests to it.
package seaweed

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/millpond-log/millpond/test/cluster"
)

// What every server is started with. It refuses anonymous requests.
const (
	Bucket    = "backups"
	AccessKey = "millpond-test"
	SecretKey = "millpond-test-secret"
)

const (
	// adminKey is kept from the tests, because an administrator's write creates a missing bucket.
	adminKey = "millpond-admin"
	region   = "us-east-1"
	patience = 2 * time.Minute
)

// The first is the one that S3 clients use.
var portFlags = []string{
	"s3.port", "s3.port.grpc", "master.port", "master.port.grpc",
	"volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc",
}

// Server is a SeaweedFS process. It takes 15 s to start, so share one, with a prefix for each test.
type Server struct {
	addr, dir string
	ports     *cluster.Ports
	process   *cluster.Process
}

// Start is Run for a test. It kills the server when the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s, err := Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.outputTail())
		}
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Run returns a server that accepts writes to an empty Bucket. The context bounds only the wait for that.
func Run(ctx context.Context) (*Server, error) {
	s := new(Server)
	if err := s.start(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.awaitReady(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("%w\n%s", err, s.outputTail()), s.Close())
	}
	return s, nil
}

func (s *Server) start() error {
	weed, err := Program()
	if err != nil {
		return err
	}
	if s.dir, err = cluster.TempDir(); err != nil {
		return err
	}
	if s.ports, err = cluster.ReservePorts(len(portFlags)); err != nil {
		return err
	}
	s.addr = s.ports.Addr(0)
	identities := fmt.Sprintf(`{"identities": [
		{"name": "test", "actions": ["Read", "Write", "List"], "credentials": [{"accessKey": %q, "secretKey": %q}]},
		{"name": "admin", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %[2]q}]}]}`, AccessKey, SecretKey, adminKey)
	if err := os.WriteFile(filepath.Join(s.dir, "s3.json"), []byte(identities), 0o600); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(s.dir, "output"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := command(weed, s.dir, s.ports)
	cmd.Stdout, cmd.Stderr = log, log
	s.process, err = cluster.StartProcess(cmd)
	return err
}

// Close kills the server and deletes its data.
func (s *Server) Close() error {
	if s.process != nil {
		s.process.Kill()
	}
	if s.ports != nil {
		removeSockets(s.ports)
		s.ports.Release()
	}
	return os.RemoveAll(s.dir)
}

// Pid returns the id of the server's process.
func (s *Server) Pid() int { return s.process.Pid() }

func (s *Server) outputTail() string {
	const maxTailBytes = 4 << 10
	text, _ := os.ReadFile(filepath.Join(s.dir, "output"))
	return fmt.Sprintf("the output of SeaweedFS ends:\n%s", text[max(0, len(text)-maxTailBytes):])
}

// URL names a prefix in Bucket, on this server.
func (s *Server) URL(prefix string) string { return storeURL(prefix, s.addr) }

// Env returns the variables that give a program the keys, and keep it from the user's own AWS settings.
func Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey, "AWS_SESSION_TOKEN=", "AWS_REGION=" + region,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_PROFILE=", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// UseKeys sets Env in this process until the test ends. As with t.Setenv, the test must not be parallel, but its subtests may be.
func UseKeys(t testing.TB) {
	for _, pair := range Env() {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

func storeURL(prefix, addr string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=http://%s", Bucket, prefix, addr)
}

// Program returns the path of weed. It prefers the pinned build that test/interop/setup installs.
func Program() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if path, err := exec.LookPath(filepath.Join(dir, "test/interop/.tools/seaweedfs/bin/weed")); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath("weed")
	if err != nil {
		return "", fmt.Errorf("%w; run 'make interop' or test/interop/setup", err)
	}
	return path, nil
}

func command(weed, dir string, ports *cluster.Ports) *exec.Cmd {
	cmd := exec.Command(weed, "-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024",
		"-volume.max=100", "-volume.minFreeSpace=0", "-filer", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.iam=false", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock")
	for i, flag := range portFlags {
		cmd.Args = append(cmd.Args, fmt.Sprintf("-%s=%d", flag, ports.First+i))
	}
	// It must see neither the user's keys nor their own SeaweedFS settings.
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}
	return cmd
}

// removeSockets removes what SeaweedFS puts in /tmp, whatever its flags say, for each gRPC port.
func removeSockets(ports *cluster.Ports) {
	for i, flag := range portFlags {
		if part, ok := strings.CutSuffix(flag, ".port.grpc"); ok {
			_ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, ports.First+i))
		}
	}
}

// awaitReady makes Bucket and tries a write, as the gateway answers before there is a volume to write to.
func (s *Server) awaitReady(ctx context.Context) error {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	client := s3.New(s3.Options{
		BaseEndpoint: new("http://" + s.addr), UsePathStyle: true, Region: region, HTTPClient: &http.Client{Transport: transport},
		Credentials: credentials.NewStaticCredentialsProvider(adminKey, SecretKey, ""), Retryer: aws.NopRetryer{},
	})
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := tryWrite(ctx, client)
		if err == nil {
			return nil
		}
		select {
		case <-s.process.Done():
			return errors.New("SeaweedFS ended while it was starting")
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting for SeaweedFS: %w", err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func tryWrite(ctx context.Context, client *s3.Client) error {
	bucket, key := new(Bucket), new("ready")
	if _, err := client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: bucket}); err != nil {
		if _, err := client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: bucket}); err != nil {
			return err
		}
	}
	// A new master lets the first write through, and holds the next until it is 15 s old.
	for range 2 {
		if _, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: key, Body: strings.NewReader(*key)}); err != nil {
			return err
		}
	}
	_, err := client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: bucket, Key: key})
	return err
}
