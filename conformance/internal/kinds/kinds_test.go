package kinds

import "testing"

// The loader relies on both to find the objects that a server lacks.
func TestEachNumberAlwaysGivesTheSameObjectUnderItsOwnName(t *testing.T) {
	for plural, kind := range All {
		names := map[string]bool{}
		for number := range 300 {
			object := kind.Object(number)
			if toJSON(object, "") != toJSON(kind.Object(number), "") {
				t.Fatalf("%s: number %d gave two different objects", plural, number)
			}
			if names[object.Name] {
				t.Fatalf("%s: two objects are named %s", plural, object.Name)
			}
			names[object.Name] = true
		}
	}
}
