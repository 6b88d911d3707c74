package objectstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/minio/minio-go/v7"
)

// passingCodes come with a status that blames the client, yet the same request may succeed later.
var passingCodes = []string{
	"BadDigest", "InvalidDigest", "IncompleteBody", "RequestTimeout", "RequestTimeTooSkewed", "OperationAborted",
	"SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "RequestThrottled",
}

// explainRead is explain for a request that reads an object.
func (b *bucket) explainRead(ctx context.Context, err error) error {
	response, _ := errors.AsType[minio.ErrorResponse](err)
	switch {
	case response.Code == minio.NoSuchKey:
		return errMissing
	case response.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return errTooShort
	}
	return b.explain(ctx, err)
}

// explain words an error of the library, and marks it if it is permanent.
func (b *bucket) explain(ctx context.Context, err error) error {
	if err == nil || Permanent(err) {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if response, ok := errors.AsType[minio.ErrorResponse](err); ok {
		return b.explainResponse(response)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok || errors.Is(err, http.ErrSchemeMismatch) {
		return permanentError{err}
	}
	// Not wrapped: a cut connection must not pass for a short object, nor a missing token file for a missing object.
	return errors.New(err.Error())
}

func (b *bucket) explainResponse(response minio.ErrorResponse) error {
	if response.Code == minio.NoSuchBucket {
		return permanentf("the bucket %q does not exist", b.config.bucket)
	}
	status := response.StatusCode
	err := fmt.Errorf("the server answered %d %s: %s", status, response.Code, response.Error())
	if status == http.StatusForbidden || status == http.StatusUnauthorized {
		err = fmt.Errorf("%w (%s)", err, b.keys.describe())
	}
	if b.config.region != "" && response.Region != "" && response.Region != b.config.region {
		err = fmt.Errorf("%w (the bucket is in region %s, not %s)", err, response.Region, b.config.region)
	}
	switch {
	case response.Code == "ExpiredToken" && b.keys.renewable(),
		slices.Contains(passingCodes, response.Code),
		status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status == http.StatusTemporaryRedirect:
		return err
	case status >= 300 && status < 499, status == http.StatusNotImplemented:
		return permanentError{err}
	}
	return err
}
