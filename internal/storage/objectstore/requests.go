package objectstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	// maxAttempts covers a connection that died while idle. Longer trouble is for the caller to wait out.
	maxAttempts = 2
	retryPause  = 100 * time.Millisecond
)

// requester sends requests to one bucket, with the keys and for the region that are right at the time, and words their errors.
type requester struct {
	config    s3Config
	client    *s3.Client
	transport *watchedTransport
	// custom says that the server is not the one that the SDK would choose.
	custom bool
	signer atomic.Pointer[signer]
	region atomic.Pointer[string]
}

func newRequester(config s3Config) (*requester, error) {
	loaded, err := loadAWS(config.region)
	if err != nil {
		return nil, err
	}
	r := &requester{config: config, transport: newWatchedTransport()}
	if roles, ok := loaded.HTTPClient.(*awshttp.BuildableClient); ok {
		r.transport.inner.TLSClientConfig = &tls.Config{RootCAs: roles.GetTransport().TLSClientConfig.RootCAs} // AWS_CA_BUNDLE
	}
	r.client = s3.NewFromConfig(loaded, func(o *s3.Options) {
		if config.endpoint != "" {
			o.BaseEndpoint = &config.endpoint
		}
		// A profile can name an endpoint too.
		r.custom = o.BaseEndpoint != nil
		o.UsePathStyle = r.custom && !wantsBucketInHost(*o.BaseEndpoint)
		o.HTTPClient = &http.Client{Transport: r.transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		// Put brings its own checksum, and readers check theirs.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.ContinueHeaderThresholdBytes = -1 // "Expect: 100-continue" costs a round trip
		o.RetryMaxAttempts = maxAttempts
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.RateLimiter = ratelimit.None
			o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return retryPause, nil })
		})
	})
	r.region.Store(&loaded.Region)
	r.signer.Store(signerFor(loaded, r.custom))
	return r, nil
}

// wantsBucketInHost knows the one large service that refuses a bucket in the path.
func wantsBucketInHost(endpoint string) bool {
	return strings.HasSuffix(strings.TrimSuffix(endpoint, "/"), ".aliyuncs.com")
}

// send makes a call, which must be safe to repeat. It does so once more if the answer shows that the
// bucket is in another region, or if the keys are refused and their source has others by now.
func (r *requester) send(ctx context.Context, call func(func(*s3.Options)) error) error {
	for repeated := false; ; repeated = true {
		keys, err := r.signer.Load().keys(ctx)
		if err != nil {
			return passing(ctx, err)
		}
		region := *r.region.Load()
		err = call(func(o *s3.Options) {
			o.Region, o.Credentials = region, nil
			if keys.HasKeys() {
				o.Credentials = credentials.StaticCredentialsProvider{Value: keys}
			}
		})
		if err == nil || Permanent(err) {
			return err
		}
		refused, ok := refusalIn(err)
		if !ok || ctx.Err() != nil {
			return passing(ctx, err)
		}
		switch {
		case repeated:
		case refused.region != region && regionPattern.MatchString(refused.region):
			r.region.Store(&refused.region)
			continue
		case refused.ofKeys() && renewable(keys) && r.renew(ctx, keys):
			continue
		}
		return r.explain(refused, keys)
	}
}

// renew reads the chain again, since the SDK keeps a file's keys for ever. It reports whether that gave other keys.
func (r *requester) renew(ctx context.Context, old aws.Credentials) bool {
	loaded, err := loadAWS(r.config.region)
	if err != nil {
		return false
	}
	fresh := signerFor(loaded, r.custom)
	keys, err := fresh.keys(ctx)
	if err != nil || !keys.HasKeys() || keys.AccessKeyID == old.AccessKeyID && keys.SecretAccessKey == old.SecretAccessKey && keys.SessionToken == old.SessionToken {
		return false
	}
	r.signer.Store(fresh)
	return true
}

// passing words an error that is no answer of the bucket's. Only a server that cannot be trusted or understood is permanent.
func passing(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if unsent, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok && isS3(err) {
		err = unsent.Err
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok || errors.Is(err, http.ErrSchemeMismatch) {
			return permanentError{err}
		}
	}
	// Not wrapped: a cut connection must not pass for a short object, nor a missing token file for a missing object.
	return errors.New(err.Error())
}

func isS3(err error) bool {
	operation, ok := errors.AsType[*smithy.OperationError](err)
	return ok && operation.ServiceID == s3.ServiceID
}

// A refusal is an answer with a status of 300 or more.
type refusal struct {
	status        int
	code, message string
	// region is where the server says that the bucket is.
	region string
}

func refusalIn(err error) (refusal, bool) {
	answer, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || answer.HTTPStatusCode() < http.StatusMultipleChoices {
		return refusal{}, false
	}
	refused := refusal{status: answer.HTTPStatusCode(), region: answer.Response.Header.Get("X-Amz-Bucket-Region")}
	refused.message = http.StatusText(refused.status)
	if named, ok := errors.AsType[smithy.APIError](err); ok {
		refused.code, refused.message = named.ErrorCode(), named.ErrorMessage()
	}
	return refused, true
}

func (r refusal) ofKeys() bool {
	return r.status == http.StatusForbidden || r.status == http.StatusUnauthorized || r.code == "ExpiredToken"
}

// passingCodes come with a status that blames the client, yet the same request may succeed later.
var passingCodes = []string{
	"BadDigest", "InvalidDigest", "IncompleteBody", "RequestTimeout", "RequestTimeTooSkewed", "OperationAborted",
	"SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "RequestThrottled",
}

// explain words a refusal, and marks it if it is permanent.
func (r *requester) explain(refused refusal, keys aws.Credentials) error {
	status := refused.status
	switch {
	case refused.code == "NoSuchBucket":
		return permanentf("the bucket %q does not exist", r.config.bucket)
	case refused.code == "NoSuchKey":
		return errMissing
	case status == http.StatusRequestedRangeNotSatisfiable:
		return errTooShort
	}
	err := fmt.Errorf("the server answered %d %s: %s", status, refused.code, refused.message)
	if refused.ofKeys() {
		err = fmt.Errorf("%w (%s)", err, describeKeys(keys))
	}
	switch {
	case refused.code == "ExpiredToken" && renewable(keys),
		slices.Contains(passingCodes, refused.code),
		status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status == http.StatusTemporaryRedirect:
		return err
	case status < 499, status == http.StatusNotImplemented:
		return permanentError{err}
	}
	return err
}
