package kafka_test

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

const scramHello = "n=u,r=ours"

func mechanismsFor(user, password string) []sasl.Mechanism {
	auth := scram.Auth{User: user, Pass: password}
	return []sasl.Mechanism{auth.AsSha256Mechanism(), auth.AsSha512Mechanism(), saslplain.Auth{User: user, Pass: password}.AsMechanism()}
}

// scramAnswer returns the final message of SCRAM-SHA-256 after scramHello, with text before the nonce.
func scramAnswer(t *testing.T, challenge, beforeNonce string) string {
	fields := strings.Split(challenge, ",")
	salt, saltErr := base64.StdEncoding.DecodeString(fields[1][2:])
	iterations, countErr := strconv.Atoi(fields[2][2:])
	salted, err := pbkdf2.Key(sha256.New, password, salt, iterations, sha256.Size)
	testkit.Must(t, errors.Join(saltErr, countErr, err))
	sign := func(key []byte, text string) []byte {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	proof, unproved := sign(salted, "Client Key"), "c=biws,r="+beforeNonce+fields[0][2:]
	stored := sha256.Sum256(proof)
	subtle.XORBytes(proof, proof, sign(stored[:], scramHello+","+challenge+","+unproved))
	return unproved + ",p=" + base64.StdEncoding.EncodeToString(proof)
}

func TestLogins(t *testing.T) {
	t.Parallel()
	set := certstest.New(t)
	n := startSecured(t, set, broker.Config{})
	n.addUser("u", "admin topic t", "read group *", "write transactional_id *")
	n.create("t", 1)
	within := func(name string, test func(*testing.T, *node)) {
		t.Run(name, func(t *testing.T) { test(t, &node{n.Node, t, n.grpc, n.tls}) })
	}
	challenged := func(n *node) (wire, string) {
		w := n.begin("SCRAM-SHA-256")
		return w, string(w.authenticate("n,," + scramHello).SASLAuthBytes)
	}

	within("each mechanism lets franz-go write in a transaction and read in a group", func(t *testing.T, n *node) {
		for i, mechanism := range mechanismsFor("u", password) {
			client := n.client(kgo.DialTLSConfig(n.tls), kgo.SASL(mechanism), kgo.TransactionalID("id"), kgo.ConsumerGroup(mechanism.Name()), kgo.ConsumeTopics("t"))
			testkit.Must(t, client.BeginTransaction())
			testkit.Must(t, client.ProduceSync(testkit.Context(t), &kgo.Record{Topic: "t", Value: []byte(mechanism.Name())}).FirstErr())
			testkit.Must(t, client.EndTransaction(testkit.Context(t), kgo.TryCommit))
			if got := poll(t, client, i+1)[i].Value; string(got) != mechanism.Name() {
				t.Errorf("%s read %q", mechanism.Name(), got)
			}
		}
	})

	within("an unknown user looks like a wrong password", func(t *testing.T, n *node) {
		refusal := func(mechanism sasl.Mechanism) (shape string) {
			w := n.begin(mechanism.Name())
			session, message, err := mechanism.Authenticate(context.Background(), "")
			for ; err == nil; shape += "," {
				answer := w.authenticate(string(message))
				shape += strconv.Itoa(len(answer.SASLAuthBytes))
				if answer.ErrorCode != 0 {
					expectCode(t, mechanism.Name(), answer.ErrorCode, kerr.SaslAuthenticationFailed)
					w.expectClosed("after a failed login")
					return shape + *answer.ErrorMessage
				}
				_, message, err = session.Challenge(answer.SASLAuthBytes)
			}
			t.Fatal(err)
			return ""
		}
		for i, wrong := range mechanismsFor("u", "the wrong password") {
			if known, unknown := refusal(wrong), refusal(mechanismsFor("x", password)[i]); known != unknown {
				t.Errorf("%s: a wrong password got %q, and an unknown user %q", wrong.Name(), known, unknown)
			}
		}
	})

	within("a proof counts once, and may repeat the client's nonce", func(t *testing.T, n *node) {
		w, challenge := challenged(n)
		proof := scramAnswer(t, challenge, "ours")
		expectCode(t, "old librdkafka's nonce", w.authenticate(proof).ErrorCode, nil)
		w.succeed(metadataRequest("t"))
		w.expectErrors(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}, kerr.IllegalSaslState)
		w, _ = challenged(n)
		expectCode(t, "a replay", w.authenticate(proof).ErrorCode, kerr.SaslAuthenticationFailed)
		w, challenge = challenged(n)
		expectCode(t, "another nonce", w.authenticate(scramAnswer(t, challenge, "x")).ErrorCode, kerr.SaslAuthenticationFailed)
		for _, bad := range []string{"", "AA==", "?"} {
			w, challenge = challenged(n)
			expectCode(t, "the proof "+bad, w.authenticate("c=biws,"+strings.Split(challenge, ",")[0]+",p="+bad).ErrorCode, kerr.SaslAuthenticationFailed)
		}
	})

	within("the first handshake's bare messages are served", func(t *testing.T, n *node) {
		w, message := n.dial(), "u\x00u\x00"+password
		w.expectErrors(&kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"}, kerr.UnsupportedSaslMechanism)
		w.succeed(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
		testkit.Must(t, err)
		_, err = io.ReadFull(w, make([]byte, 4))
		testkit.Must(t, err)
		w.succeed(metadataRequest("t"))
	})

	within("a bad login closes its connection", func(t *testing.T, n *node) {
		for mechanism, messages := range map[string][]string{
			"PLAIN":         {"", "u\x00" + password, "root\x00u\x00" + password, "\x00u\x00" + password + "\x00"},
			"SCRAM-SHA-512": {"", "n,,n=u", "n,a=root,n=u,r=x", "p=tls-unique,,n=u,r=x", "n,,m=x,n=u,r=x"},
		} {
			for _, message := range messages {
				w := n.begin(mechanism)
				expectCode(t, message, w.authenticate(message).ErrorCode, kerr.SaslAuthenticationFailed)
				w.expectClosed(message)
			}
		}
		w := n.dial()
		expectCode(t, "no handshake", w.authenticate("\x00u\x00"+password).ErrorCode, kerr.IllegalSaslState)
		w.expectClosed("no handshake")
		w, _ = challenged(n)
		w.send(metadataRequest("t"))
		w.expectClosed("half a login")
		w = n.dial()
		large := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("x", 4<<10)}
		_, _ = w.Write(kmsg.NewRequestFormatter().AppendRequest(nil, large, 0)) // the broker may hang up once it has read the size
		w.expectClosed("a large request")
		w = n.dial()
		for range 8 {
			w.succeed(&kmsg.ApiVersionsRequest{})
		}
		w.send(&kmsg.ApiVersionsRequest{})
		w.expectClosed("many requests")
	})

	within("an unknown user has one salt at every broker", func(t *testing.T, n *node) {
		salt := func(n *node) string {
			return strings.Split(string(n.begin("SCRAM-SHA-256").authenticate("n,,n=x,r=y").SASLAuthBytes), ",")[1]
		}
		if here, there := salt(n), salt(startSecured(t, set, broker.Config{ID: 2, Join: n.Addr()})); here != there {
			t.Errorf("the salts are %s and %s", here, there)
		}
	})
}

func TestAnOpenBrokerRefusesALoginBeforeThePasswordIsSent(t *testing.T) {
	t.Parallel()
	w := start(t, broker.Config{}).dial()
	refusal := w.expectErrors(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}, kerr.UnsupportedSaslMechanism)
	if advice := string(refusal.AppendTo(nil)); !strings.Contains(advice, "security.protocol=PLAINTEXT") {
		t.Errorf("the refusal is %q", advice)
	}
	w.succeed(&kmsg.MetadataRequest{})
}
