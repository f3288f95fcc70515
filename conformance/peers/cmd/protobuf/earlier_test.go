package main

import (
	"strings"
	"testing"
)

// merge takes and gives tables without their header, with "|" for the end of a line.
func merge(t *testing.T, earlier, current string) string {
	parse := func(text string) messages {
		m, err := parseMessages(header + "\n" + strings.ReplaceAll(text, "|", "\n"))
		if err != nil {
			t.Fatal(err)
		}
		return m
	}
	m := parse(current)
	if err := m.keep(parse(earlier)); err != nil {
		return err.Error()
	}
	return strings.ReplaceAll(strings.TrimSpace(strings.TrimPrefix(m.String(), header)), "\n", "|")
}

func TestRegenerationKeepsWhatAnEarlierServerSends(t *testing.T) {
	for name, c := range map[string]struct{ earlier, current, want string }{
		"a dropped field stays, with its message": {
			"v1:A|1 a string|2 b B||v1:B|1 c []string nullable",
			"v1:A|1 a string omitzero|3 d bool",
			"v1:A|1 a string omitzero|2 b B|3 d bool||v1:B|1 c []string nullable",
		},
		"a dropped field is never null": {
			"v1:A|1 a {}string nullable|2 b int32 nullable|3 c bytes nullable",
			"v1:A",
			"v1:A|1 a {}string|2 b int32 pointer|3 c bytes omitzero",
		},
		"a renamed struct gets the fields of the old one": {
			"v1:A|1 a v1alpha1:B||v1alpha1:B|1 b string|2 c bool",
			"v1:A|1 a C||v1:C|1 b string",
			"v1:A|1 a C||v1:C|1 b string|2 c bool",
		},
		"an alpha version keeps nothing": {
			"v1alpha1:A|1 a string|2 b bool||v1alpha1:B",
			"v1alpha1:A|1 c bool",
			"v1alpha1:A|1 c bool",
		},
		"a reused number is refused": {
			"v1:A|1 a string", "v1:A|1 b string", `v1:A: field 1 was "a string", and is "b string"`,
		},
		"a reused name is refused": {
			"v1:A|1 a string", "v1:A|2 a bool", "v1:A: a was field 1, and is 2",
		},
	} {
		if got := merge(t, c.earlier, c.current); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}
