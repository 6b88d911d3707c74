package textio

import "slices"

// maxWordBytes bounds the work on a long input.
const maxWordBytes = 100

// Nearest returns the candidate that the fewest single-byte edits turn word into.
func Nearest(word string, candidates []string) string {
	word = word[:min(len(word), maxWordBytes)]
	return slices.MinFunc(candidates, func(a, b string) int { return edits(word, a) - edits(word, b) })
}

// Misspells reports whether word is so close to another that a slip could explain it.
func Misspells(word, other string) bool {
	const maxEdits = 3
	return len(word) <= maxWordBytes && edits(word, other) <= maxEdits
}

func edits(from, to string) int {
	row := make([]int, len(to)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(from) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(to) {
			if from[i] != to[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(to)]
}
