package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A request and its response, with big-endian integers. Only flexible versions have tags (KIP-482).
//
//	size (4) | key (2) | version (2) | correlation id (4) | client id | tags | body
//	size (4) | correlation id (4) | tags | body
const (
	sizeBytes     = 4
	preambleBytes = 12

	// maxProduceBytes is Kafka's own limit, up to which some producers fill a request.
	maxProduceBytes = 100<<20 + sizeBytes
	// maxRequestBytes bounds the requests that hold no records.
	maxRequestBytes = 1 << 20
)

var errBadFrame = errors.New("bad request")

func badFrame(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errBadFrame, fmt.Sprintf(format, args...))
}

// preamble is the part of a request that has a fixed size.
type preamble struct {
	// frameBytes includes the size field.
	frameBytes    int
	key, version  int16
	correlationID int32
}

func checkSize(start []byte) error {
	if size := binary.BigEndian.Uint32(start); size < preambleBytes-sizeBytes || size > maxProduceBytes-sizeBytes {
		return badFrame("its size is given as %d bytes, and the limit is %d; the client may be using TLS or another protocol", size, maxProduceBytes-sizeBytes)
	}
	return nil
}

func parsePreamble(start []byte) preamble {
	be := binary.BigEndian
	return preamble{sizeBytes + int(be.Uint32(start)), int16(be.Uint16(start[4:])), int16(be.Uint16(start[6:])), int32(be.Uint32(start[8:]))}
}

// handlerFor refuses a request by its preamble alone.
func (s *Server) handlerFor(p preamble) (handler, error) {
	h, served := s.handlers[p.key]
	switch name := kmsg.NameForKey(p.key); {
	case !served:
		return h, badFrame("API %d (%s) is not served", p.key, name)
	// A client that knows a later ApiVersions is told which one to use.
	case p.version < h.minVersion || p.version > h.maxVersion && p.key != kmsg.ApiVersions.Int16():
		return h, badFrame("%s is served in versions %d to %d, not %d", name, h.minVersion, h.maxVersion, p.version)
	case p.frameBytes > maxRequestBytes && p.key != kmsg.Produce.Int16():
		return h, badFrame("%s takes %d bytes, and the limit is %d", name, p.frameBytes, maxRequestBytes)
	}
	return h, nil
}

// measured is a request that is well formed and within the limits, and not yet decoded.
type measured struct {
	clientID string
	request  kmsg.Request
	body     []byte
	elements int
}

func measure(p preamble, frame []byte) (measured, error) {
	m := measured{request: kmsg.RequestForKey(p.key)}
	m.request.SetVersion(p.version)
	w := walker{rest: frame[preambleBytes:], version: p.version}
	m.clientID = string(w.take(w.length(2)))
	w.flexible = m.request.IsFlexible()
	w.tags()
	m.body = w.rest
	w.structure(apis[p.key].layout)
	m.elements = w.elements
	if m.elements > maxElements {
		return m, badFrame("%s lists more than %d items", kmsg.NameForKey(p.key), maxElements)
	} else if w.bad {
		return m, m.malformed()
	}
	return m, nil
}

// decode fills in the request, whose byte slices then point into the frame.
func (m measured) decode() error {
	if m.request.ReadFrom(m.body) != nil {
		return m.malformed()
	}
	return nil
}

func (m measured) malformed() error {
	return badFrame("%s version %d is malformed", kmsg.NameForKey(m.request.Key()), m.request.GetVersion())
}

func encode(correlationID int32, response kmsg.Response) []byte {
	frame := make([]byte, sizeBytes, 512)
	frame = binary.BigEndian.AppendUint32(frame, uint32(correlationID))
	// A client reads ApiVersions' header before it knows the version of the body.
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		frame = append(frame, 0)
	}
	frame = response.AppendTo(frame)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-sizeBytes))
	return frame
}
