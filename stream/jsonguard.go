package stream

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

// lostInJSON names a part of t that would not come back from JSON as it was, or returns "".
func lostInJSON(t reflect.Type, seen map[reflect.Type]bool) string {
	if seen[t] {
		return ""
	}
	seen[t] = true
	if decodesItself(t) {
		return lostToEmbedding(t, seen)
	}
	switch t.Kind() {
	case reflect.Interface, reflect.Func, reflect.Chan, reflect.Complex64, reflect.Complex128:
		return "a value of type " + t.String()
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return lostInJSON(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			promoted := field.Anonymous && field.Type.Kind() == reflect.Struct
			if (!field.IsExported() && !promoted) || field.Tag.Get("json") == "-" {
				return fmt.Sprintf("field %s of %v", field.Name, t)
			}
			if lost := lostInJSON(field.Type, seen); lost != "" {
				return lost
			}
		}
	}
	return ""
}

func decodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// lostToEmbedding is for a type that decodes itself. If it has that from an embedded field, only that field is kept.
func lostToEmbedding(t reflect.Type, seen map[reflect.Type]bool) string {
	if t.Kind() != reflect.Struct {
		return ""
	}
	for field := range t.Fields() {
		embedded := field.Type
		if embedded.Kind() == reflect.Pointer {
			embedded = embedded.Elem()
		}
		if field.Anonymous && decodesItself(embedded) {
			if t.NumField() > 1 {
				return fmt.Sprintf("the fields of %v beside the embedded %s; give that field a name", t, field.Name)
			}
			return lostInJSON(embedded, seen)
		}
	}
	return ""
}
