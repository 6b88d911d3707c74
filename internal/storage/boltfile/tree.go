package boltfile

import "encoding/binary"

// checkTree walks the pages that the newer header names. Bolt trusts them: a wrong
// page number or length makes it loop, allocate without limit, or read an earlier
// transaction from the free pages. It panics on damage, so call it under guard.
func checkTree(file []byte) {
	const headerBytes, elementBytes, bucketBytes, branchPage, leafPage, longList = 16, 16, 16, 1, 2, 0xFFFF
	const rootAt, freeListAt, transactionAt = headerBytes + 16, headerBytes + 32, headerBytes + 48
	order, taken := binary.NativeEndian, map[uint64]bool{0: true, 1: true}
	take := func(number uint64) []byte {
		if number >= uint64(len(file)/pageBytes) || taken[number] {
			panic("a page is missing, free, or reached twice")
		}
		taken[number] = true
		page := file[number*pageBytes:]
		length := (uint64(order.Uint32(page[12:])) + 1) * pageBytes
		return page[:length:length]
	}
	var walk func(page []byte)
	walk = func(page []byte) {
		kind, count := order.Uint16(page[8:]), int(order.Uint16(page[10:]))
		if kind != leafPage && (kind != branchPage || count == 0) {
			panic("a page is neither a branch nor a leaf")
		}
		for i := range count {
			element := page[headerBytes+i*elementBytes:]
			if kind == branchPage {
				_ = element[order.Uint32(element):][:order.Uint32(element[4:])]
				walk(take(order.Uint64(element[8:])))
				continue
			}
			length := order.Uint32(element[12:])
			value := element[order.Uint32(element[4:]):][order.Uint32(element[8:]):][:length:length]
			if isBucket := order.Uint32(element)&1 != 0; isBucket && order.Uint64(value) == 0 {
				walk(value[bucketBytes:])
			} else if isBucket {
				walk(take(order.Uint64(value)))
			}
		}
	}
	meta := file
	if other := file[pageBytes:]; order.Uint64(other[transactionAt:]) > order.Uint64(meta[transactionAt:]) {
		meta = other
	}
	list := take(order.Uint64(meta[freeListAt:]))
	count, free := uint64(order.Uint16(list[10:])), list[headerBytes:]
	if count == longList {
		count, free = order.Uint64(free), free[8:]
	}
	for i := range count {
		taken[order.Uint64(free[8*i:])] = true
	}
	walk(take(order.Uint64(meta[rootAt:])))
}
