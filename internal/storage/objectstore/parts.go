package objectstore

import "io"

// joined reads parts as one run of bytes, without copying them together.
type joined [][]byte

func (j joined) ReadAt(into []byte, offset int64) (int, error) {
	n := 0
	for _, part := range j {
		skip := min(offset, int64(len(part)))
		offset -= skip
		n += copy(into[n:], part[skip:])
		if n == len(into) {
			return n, nil
		}
	}
	return n, io.EOF
}

func totalBytes(parts [][]byte) int64 {
	var total int64
	for _, part := range parts {
		total += int64(len(part))
	}
	return total
}
