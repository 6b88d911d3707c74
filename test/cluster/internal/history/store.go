package history

// An Inventory is what the object store held once traffic had ended, and all records were due to be in it. Its span is the wait for that.
type Inventory struct {
	Span
	// Ends has one for each tiered partition.
	Ends    []EndRead
	Objects []Object
	// Problems are those with the store that a broker's status had.
	Problems []string `json:",omitempty"`
}

// An Object has the offsets from First up to End of a partition, which may have been deleted.
type Object struct {
	Name       string
	Partition  Partition
	First, End int64
	// Page says that it lists other objects, and has no records.
	Page bool `json:",omitempty"`
	// Straggler says that it may have arrived behind the sweep that was meant for it.
	Straggler bool `json:",omitempty"`
}
