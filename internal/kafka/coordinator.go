package kafka

// coordinatorAPIs are those of groups, committed offsets and transactions.
var coordinatorAPIs = []handler{}
