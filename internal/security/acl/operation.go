package acl

import (
	"strings"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Operation is what a caller wants to do with a resource. The operations and their numbers are Kafka's.
type Operation api.AclOperation

// The operations.
const (
	// All, in a check, asks for every operation.
	All Operation = iota + 2
	Read
	Write
	Create
	Delete
	Alter
	Describe
	ClusterAction
	DescribeConfigs
	AlterConfigs
	IdempotentWrite
	CreateTokens
	DescribeTokens
	TwoPhaseCommit
)

func (o Operation) known() bool { return o >= All && o <= TwoPhaseCommit }

func (o Operation) String() string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(api.AclOperation(o).String(), "ACL_OPERATION_")), "_", "-")
}

// Operations is a set, with bit n for operation n, as KIP-430 sends it.
type Operations uint16

func setOf(operations ...Operation) (set Operations) {
	for _, o := range operations {
		set |= o.set()
	}
	return set
}

func (o Operation) set() Operations {
	if o == All {
		return 1<<(TwoPhaseCommit+1) - 1<<Read
	}
	return 1 << o
}

// implied is what allowing an operation allows. Denying one denies no other.
func (o Operation) implied() Operations {
	switch o {
	case Read, Write, Delete, Alter:
		return setOf(o, Describe)
	case AlterConfigs:
		return setOf(o, DescribeConfigs)
	}
	return o.set()
}

// Has reports whether the set has an operation, or for All every one.
func (s Operations) Has(o Operation) bool { return s&o.set() == o.set() }
