package objectstore

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/smithy-go/logging"
)

const (
	// roleTimeout bounds each request for a role's keys.
	roleTimeout = 5 * time.Second
	// renewEarly is how long before their end a role's keys are replaced, so that none expires on the way.
	renewEarly = time.Minute
)

// loadAWS reads the variables and the shared files, as every AWS tool does. It makes no request.
func loadAWS(region string) (aws.Config, error) {
	// The SDK would pass over half a pair, and act as somebody else.
	if (os.Getenv("AWS_ACCESS_KEY_ID") == "") != (os.Getenv("AWS_SECRET_ACCESS_KEY") == "") {
		return aws.Config{}, errors.New("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")
	}
	roles := awshttp.NewBuildableClient().WithTimeout(roleTimeout).WithTransportOptions(func(t *http.Transport) { t.DisableKeepAlives = true })
	loaded, err := config.LoadDefaultConfig(context.Background(),
		config.WithRegion(region),
		config.WithDefaultRegion("us-east-1"),
		config.WithDefaultsMode(aws.DefaultsModeLegacy), // "auto" would ask the metadata service
		config.WithHTTPClient(roles),
		config.WithLogger(logging.Nop{}),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = renewEarly }))
	if err != nil {
		return loaded, fmt.Errorf("read the AWS settings: %w", err)
	}
	return loaded, nil
}

// A signer is where the SDK's chain has found keys. Its provider is nil for anonymous requests.
type signer struct{ provider aws.CredentialsProvider }

// signerFor leaves out the chain's last resort, the machine's role, for a server other than AWS's.
// That role means nothing there, and such a server may want no keys at all.
func signerFor(loaded aws.Config, customEndpoint bool) *signer {
	if customEndpoint && aws.IsCredentialsProvider(loaded.Credentials, (*ec2rolecreds.Provider)(nil)) {
		return &signer{}
	}
	return &signer{loaded.Credentials}
}

// keys is called before a request and not within it, so that the answer of a service that issues keys is never taken for the bucket's.
func (s *signer) keys(ctx context.Context) (aws.Credentials, error) {
	if s.provider == nil {
		return aws.Credentials{}, nil
	}
	keys, err := s.provider.Retrieve(ctx)
	if err != nil && aws.IsCredentialsProvider(s.provider, (*ec2rolecreds.Provider)(nil)) {
		return keys, fmt.Errorf("%s (the machine's role: %w)", noCredentials, err)
	} else if err != nil {
		return keys, fmt.Errorf("get credentials: %w", err)
	}
	return keys, nil
}

const noCredentials = "no credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"

// describeKeys says whose keys a request carried.
func describeKeys(keys aws.Credentials) string {
	switch {
	case !keys.HasKeys():
		return noCredentials
	case !renewable(keys):
		return "the credentials came from AWS_ACCESS_KEY_ID"
	}
	return "the credentials came from " + keys.Source
}

// renewable reports whether the keys can be replaced while the process runs.
func renewable(keys aws.Credentials) bool { return keys.Source != config.CredentialsSourceName }
