package kafka

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

// Until it has logged in, a connection is answered one request at a time, and borrows from no pool.
const (
	maxLoginBytes    = 4 << 10
	maxLoginRequests = 8
)

// login is a connection that has no caller yet. It has one attempt.
type login struct {
	*connection
	request access.Request
	// mechanism is set by the handshake. After version 0 of that, messages come with only a size before them.
	mechanism mechanism
	unframed  bool
}

// identify sets the connection's caller, after a login if it needs one.
func (c *connection) identify(ctx context.Context) error {
	var state *tls.ConnectionState
	if secured, ok := c.socket.(*tls.Conn); ok {
		c.secured, state = true, new(secured.ConnectionState())
	}
	caller, err := c.server.config.Chain.Guard.Unnamed(state)
	if err == nil {
		c.caller = caller
		return nil
	} else if !c.secured {
		return fmt.Errorf("a login needs TLS: %w", err)
	}
	if err := c.socket.SetDeadline(time.Now().Add(c.server.limits.login)); err != nil {
		return err
	}
	l := login{connection: c, request: access.Request{Protocol: "Kafka", Operation: kmsg.SASLAuthenticate.Name(), Address: c.address}}
	for range maxLoginRequests {
		if err := l.step(ctx); err != nil || c.caller != nil {
			return err
		}
	}
	return badFrame("it has not logged in after %d requests", maxLoginRequests)
}

func (l *login) step(ctx context.Context) error {
	frame, err := l.readFrame()
	if err != nil {
		return err
	}
	var answer []byte
	framed := !l.unframed
	if framed {
		answer, err = l.answerRequest(ctx, frame)
	} else {
		answer, err = l.answerUnframed(ctx, frame)
	}
	l.server.config.Chain.End(&l.request)
	l.caller = l.request.Caller
	if answer == nil {
		return err
	}
	_, writeErr := l.socket.Write(answer)
	if framed {
		l.answered(parsePreamble(frame).key)
	}
	return errors.Join(err, writeErr)
}

func (l *login) readFrame() ([]byte, error) {
	start, err := l.reader.Peek(sizeBytes)
	if err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(start)
	if size > maxLoginBytes {
		return nil, badFrame("its size is given as %d bytes, and the limit before a login is %d", size, maxLoginBytes)
	}
	frame := make([]byte, sizeBytes+size)
	_, err = io.ReadFull(l.reader, frame)
	return frame, err
}

func (l *login) answerUnframed(ctx context.Context, frame []byte) ([]byte, error) {
	answer, err := l.mechanism(ctx, string(frame[sizeBytes:]))
	if err != nil {
		return nil, err
	}
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...), nil
}

// answerRequest may return both a response, and an error that then closes the connection.
func (l *login) answerRequest(ctx context.Context, frame []byte) ([]byte, error) {
	if err := checkSize(frame); err != nil {
		return nil, err
	}
	p := parsePreamble(frame)
	h, err := l.server.handlerFor(p)
	if err != nil {
		return nil, err
	} else if p.version > h.maxVersion {
		return encode(p.correlationID, unsupportedAPIVersions(h)), nil
	}
	m, err := measure(p, frame)
	if err == nil {
		err = m.decode()
	}
	if err != nil {
		return nil, err
	}
	l.request.ClientID = m.clientID
	response := m.request.ResponseKind()
	switch request := m.request.(type) {
	case *kmsg.ApiVersionsRequest:
		if response, err = l.server.greet(ctx, request); err != nil {
			return nil, err
		}
	case *kmsg.SASLHandshakeRequest:
		err = l.handshake(request, response.(*kmsg.SASLHandshakeResponse))
	case *kmsg.SASLAuthenticateRequest:
		// Clients give up at any error in this response. They try again after a closed connection.
		if err = l.authenticate(ctx, request, response.(*kmsg.SASLAuthenticateResponse)); errcode.CodeOf(err) == errcode.Unavailable {
			return nil, err
		}
	default:
		return nil, badFrame("%s came before a login; the client needs security.protocol=SASL_SSL", kmsg.NameForKey(p.key))
	}
	return encode(p.correlationID, response), err
}

func (l *login) handshake(request *kmsg.SASLHandshakeRequest, response *kmsg.SASLHandshakeResponse) error {
	response.SupportedMechanisms = mechanismNames
	if l.mechanism != nil {
		response.ErrorCode = kerr.IllegalSaslState.Code
		return badFrame("a second SaslHandshake")
	}
	// The client may choose again from the list.
	if l.mechanism = newMechanism(l.server.config.Chain.Guard, &l.request, request.Mechanism); l.mechanism == nil {
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
	} else {
		l.unframed = request.Version == 0
	}
	return nil
}

func (l *login) authenticate(ctx context.Context, request *kmsg.SASLAuthenticateRequest, response *kmsg.SASLAuthenticateResponse) error {
	var answer string
	err := refuse(kerr.IllegalSaslState, "SaslHandshake comes first")
	if l.mechanism != nil {
		answer, err = l.mechanism(ctx, string(request.SASLAuthBytes))
	}
	response.SASLAuthBytes = []byte(answer)
	response.ErrorCode, response.ErrorMessage = errorCode(err), errorMessage(err)
	return err
}
