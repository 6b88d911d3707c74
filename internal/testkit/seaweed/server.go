//go:build interop

// Package seaweed runs a real S3 server, SeaweedFS, on loopback for tests, and
// proxies that spoil the requests to it.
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
	addr string
}

// Start returns a server that accepts writes to an empty Bucket, and kills it when the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	weed, err := findWeed()
	check(t, err)
	dir, err := cluster.TempDir()
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	ports, err := cluster.ReservePorts(len(portFlags))
	check(t, err)
	t.Cleanup(ports.Release)

	identities := fmt.Sprintf(`{"identities": [
		{"name": "test", "actions": ["Read", "Write", "List"], "credentials": [{"accessKey": %q, "secretKey": %q}]},
		{"name": "admin", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %[2]q}]}]}`, AccessKey, SecretKey, adminKey)
	check(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600))
	log, err := os.Create(filepath.Join(dir, "output"))
	check(t, err)
	defer log.Close()
	cmd := command(weed, dir, ports)
	cmd.Stdout, cmd.Stderr = log, log
	process, err := cluster.StartProcess(cmd)
	check(t, err)
	t.Cleanup(func() {
		process.Kill()
		removeSockets(ports)
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			const maxTailBytes = 4 << 10
			t.Logf("the output of SeaweedFS ends:\n%s", text[max(0, len(text)-maxTailBytes):])
		}
	})
	s := &Server{addr: ports.Addr(0)}
	check(t, s.awaitReady(t.Context(), process))
	return s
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

// findWeed prefers the pinned build that test/interop/setup installs.
func findWeed() (string, error) {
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
func (s *Server) awaitReady(ctx context.Context, process *cluster.Process) error {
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
		case <-process.Done():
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

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
