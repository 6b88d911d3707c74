package access

import "strings"

// Operation is what a caller wants to do with a resource. The operations and their numbers are Kafka's (KIP-140).
type Operation int8

// The operations. To be allowed Read, Write, Delete or Alter is to be allowed Describe, and AlterConfigs gives DescribeConfigs.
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

var operationNames = strings.Fields(`unknown any all read write create delete alter describe cluster-action
	describe-configs alter-configs idempotent-write create-tokens describe-tokens two-phase-commit`)

func (o Operation) String() string { return operationNames[o] }

// administers reports whether the operation changes the cluster, as against using or watching it.
func (o Operation) administers() bool {
	return o != Read && o != Write && o != Describe && o != DescribeConfigs && o != IdempotentWrite
}
