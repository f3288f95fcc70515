package main

// What earlier releases had. Their servers still send it, and one field that the table lacks turns
// a packed cache to JSON.

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// keep adds whatever the earlier table has in versions that are not alpha, and m lacks. An alpha
// version may reuse a field number, and is read as JSON.
func (m messages) keep(earlier messages) error {
	k := keeper{m, earlier, map[[2]messageName]bool{}}
	for _, name := range earlier.names() {
		if !strings.Contains(name.apiVersion, "alpha") {
			if err := k.keepMessage(name, name); err != nil {
				return err
			}
		}
	}
	return nil
}

type keeper struct {
	current, earlier messages
	done             map[[2]messageName]bool
}

// keepMessage lets the message `to` read the earlier `from`. They differ where a field's struct
// was renamed.
func (k keeper) keepMessage(from, to messageName) error {
	if k.done[[2]messageName{from, to}] {
		return nil
	}
	k.done[[2]messageName{from, to}] = true
	fields, survives := k.current[to]
	if !survives {
		fields = map[int]field{}
		k.current[to] = fields
	}
	for _, number := range slices.Sorted(maps.Keys(k.earlier[from])) {
		old := k.earlier[from][number]
		now, found := fields[number]
		if !found {
			for other, f := range fields {
				if f.name == old.name {
					return fmt.Errorf("%v: %s was field %d, and is %d", to, old.name, number, other)
				}
			}
			if now = old; survives {
				now = old.dropped()
			}
			fields[number] = now
		}
		if now.name != old.name || now.prefix != old.prefix || now.scalar != old.scalar {
			return fmt.Errorf("%v: field %d was %q, and is %q", to, number, old.format(to), now.format(to))
		}
		if old.scalar == "" {
			if err := k.keepMessage(old.message, now.message); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropped gives a field the flag that it would have with omitempty, since the JSON of a server that
// lacks it has no null for it.
func (f field) dropped() field {
	switch {
	case f.flag != "nullable":
	case f.prefix != "" || slices.Contains([]string{"", "json", "microtime", "quantity", "time"}, f.scalar):
		f.flag = ""
	case f.scalar == "bytes" || f.scalar == "strings":
		f.flag = "omitzero"
	default:
		f.flag = "pointer"
	}
	return f
}
