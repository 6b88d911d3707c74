package brokercmd

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file holds the flag types. Each checks its value in Set, so the command
// line, the environment and the config file are held to the same rules.

type nodeID int

func (id *nodeID) Type() string   { return "N" }
func (id *nodeID) String() string { return strconv.Itoa(int(*id)) }

func (id *nodeID) Set(s string) error {
	n, err := strconv.ParseInt(s, 10, 32)
	if err != nil || n < 1 {
		return errors.New("a node id is a whole number from 1 to 2147483647")
	}
	*id = nodeID(n)
	return nil
}

type address string

func (a *address) Type() string   { return "HOST:PORT" }
func (a *address) String() string { return string(*a) }

func (a *address) Set(s string) error {
	_, port, err := net.SplitHostPort(s)
	if err != nil {
		return errors.New("an address is HOST:PORT, such as 127.0.0.1:7420")
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return errors.New("a port is a number up to 65535")
	}
	*a = address(s)
	return nil
}

// addressesByID gathers its entries over repeated flags.
type addressesByID map[int]string

func (m *addressesByID) Type() string { return "ID=HOST:PORT,..." }

func (m *addressesByID) String() string {
	var entries []string
	for _, id := range slices.Sorted(maps.Keys(*m)) {
		entries = append(entries, fmt.Sprintf("%d=%s", id, (*m)[id]))
	}
	return strings.Join(entries, ",")
}

func (m *addressesByID) Set(s string) error {
	if *m == nil {
		*m = make(addressesByID)
	}
	for entry := range strings.SplitSeq(s, ",") {
		if err := m.add(entry); err != nil {
			return fmt.Errorf("entry %q: %w", entry, err)
		}
	}
	return nil
}

func (m *addressesByID) add(entry string) error {
	idText, addrText, ok := strings.Cut(entry, "=")
	if !ok {
		return errors.New("want ID=HOST:PORT, such as 1=127.0.0.1:7420")
	}
	var id nodeID
	if err := id.Set(strings.TrimSpace(idText)); err != nil {
		return err
	}
	var addr address
	if err := addr.Set(strings.TrimSpace(addrText)); err != nil {
		return err
	}
	for otherID, other := range *m {
		if otherID == int(id) {
			return fmt.Errorf("node %d is listed twice", id)
		}
		if other == string(addr) {
			return fmt.Errorf("node %d has the same address", otherID)
		}
	}
	(*m)[int(id)] = string(addr)
	return nil
}

type logLevel slog.Level

func (l *logLevel) Type() string   { return "LEVEL" }
func (l *logLevel) String() string { return strings.ToLower(slog.Level(*l).String()) }

func (l *logLevel) Set(s string) error {
	if (*slog.Level)(l).UnmarshalText([]byte(s)) != nil {
		return errors.New("the levels are debug, info, warn and error")
	}
	return nil
}

type logFormat string

const (
	textFormat logFormat = "text"
	jsonFormat logFormat = "json"
)

func (f *logFormat) Type() string   { return "FORMAT" }
func (f *logFormat) String() string { return string(*f) }

func (f *logFormat) Set(s string) error {
	format := logFormat(strings.ToLower(s))
	if format != textFormat && format != jsonFormat {
		return errors.New("the formats are text and json")
	}
	*f = format
	return nil
}

func (f *logFormat) logger(to io.Writer, level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if *f == jsonFormat {
		options.ReplaceAttr = spellOut
		return slog.New(slog.NewJSONHandler(to, options))
	}
	return slog.New(slog.NewTextHandler(to, options))
}

// spellOut gives durations and addresses the form that they have in a text log.
func spellOut(_ []string, attr slog.Attr) slog.Attr {
	switch value := attr.Value.Any().(type) {
	case time.Duration:
		return slog.String(attr.Key, value.String())
	case net.Addr:
		return slog.String(attr.Key, value.String())
	}
	return attr
}
