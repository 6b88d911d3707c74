package objectstore

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
)

// fakeBucket returns a store whose server is handler, for answers that SeaweedFS never gives.
func fakeBucket(t *testing.T, handler http.HandlerFunc) *bucket {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return openWith(t, "s3://pond?region=here&endpoint="+server.URL, "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=s").(*bucket)
}

func TestAnswersAreSortedIntoPermanentAndPassing(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		status    int
		code      string
		permanent bool
	}{
		{301, "PermanentRedirect", true}, {400, "ExpiredToken", true}, {403, "AccessDenied", true}, {501, "NotImplemented", true},
		{400, "RequestTimeout", false}, {400, "BadDigest", false}, {429, "TooMany", false}, {503, "SlowDown", false}, {507, "Full", false},
	} {
		t.Run(c.code, func(t *testing.T) {
			t.Parallel()
			err := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, "<Error><Code>"+c.code+"</Code></Error>", c.status)
			}).Put(t.Context(), "x")
			if text := fmt.Sprint(c.status, " ", c.code); c.permanent {
				wantPermanent(t, err, nil, text)
			} else {
				wantPassing(t, err, text)
			}
		})
	}
}

func TestStalledServerIsNoticed(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	defer close(release)
	s := fakeBucket(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/pond/midway" {
			w.Header().Set("Content-Length", "10")
			fmt.Fprint(w, "half")
			w.(http.Flusher).Flush()
		}
		<-release
	})
	s.transport.stall = 100 * time.Millisecond
	wantPassing(t, s.Put(t.Context(), "x", make([]byte, 16<<20)), "stalled")
	_, err := s.Get(t.Context(), "midway", 10)
	wantPassing(t, err, "stalled")
	_, err = collect(t.Context(), s, "runs/", "")
	wantPassing(t, err, "stalled")
}

func TestTricklingServerIsCutOff(t *testing.T) {
	t.Parallel()
	s := fakeBucket(t, func(w http.ResponseWriter, r *http.Request) {
		for ticks := time.Tick(time.Millisecond); r.Context().Err() == nil; <-ticks {
			fmt.Fprint(w, ".")
			w.(http.Flusher).Flush()
		}
	})
	s.transport.overall = 100 * time.Millisecond
	_, err := s.Get(t.Context(), "x", 1<<20)
	wantPassing(t, err, "has taken over")
}

func TestGetWithoutALengthKeepsToItsLimit(t *testing.T) {
	t.Parallel()
	s := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		fmt.Fprint(w, "12345")
	})
	wantObject(t, s, "x", []byte("12345"))
	_, err := s.Get(t.Context(), "x", 5)
	testkit.Must(t, err)
	_, err = s.Get(t.Context(), "x", 4)
	wantPermanent(t, err, ErrTooLarge, "4 bytes")
}

func TestIgnoredRangeIsNotTakenForData(t *testing.T) {
	t.Parallel()
	s := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "12345") })
	wantPermanent(t, s.ReadAt(t.Context(), "x", make([]byte, 2), 1), nil, "does not honor ranges")
	wantPermanent(t, s.ReadAt(t.Context(), "x", make([]byte, 6), 0), io.ErrUnexpectedEOF, "too short")
}

func TestListSkipsFolderKeysAndRefusesDisorder(t *testing.T) {
	t.Parallel()
	s := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<ListBucketResult>")
		for _, key := range []string{"runs/", "runs/2", "runs/1"} {
			fmt.Fprintf(w, "<Contents><Key>%s</Key></Contents>", key)
		}
		fmt.Fprint(w, "</ListBucketResult>")
	})
	names, err := collect(t.Context(), s, "runs/", "")
	wantPermanent(t, err, nil, "does not list in order")
	if len(names) != 1 || names[0] != "runs/2" {
		t.Errorf("got %q before the error", names)
	}
}
