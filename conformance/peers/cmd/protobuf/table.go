package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The decoder keeps a message's fields in a 64-bit set, and its inline structs in a fixed array.
const (
	maxFieldNumber = 63
	maxInlineDepth = 2
)

// leaves are the types whose JSON form is written by hand, upstream and in the decoder alike.
var leaves = map[reflect.Type]string{
	reflect.TypeFor[[]byte]():               "bytes",
	reflect.TypeFor[intstr.IntOrString]():   "intorstring",
	reflect.TypeFor[metav1.FieldsV1]():      "json",
	reflect.TypeFor[metav1.MicroTime]():     "microtime",
	reflect.TypeFor[metav1.Time]():          "time",
	reflect.TypeFor[resource.Quantity]():    "quantity",
	reflect.TypeFor[runtime.RawExtension](): "json",
}

// table collects messages. It refuses whatever the decoder would not reproduce exactly, so a new
// construct upstream stops the generator instead of changing a value.
type table struct {
	apiVersions map[string]string // by Go package
	messages    messages
}

func describe(kinds []kind) (messages, error) {
	t := table{map[string]string{}, messages{}}
	for _, k := range kinds {
		t.apiVersions[k.goType.PkgPath()] = k.GroupVersion().String()
	}
	t.apiVersions[reflect.TypeFor[metav1.ObjectMeta]().PkgPath()] = metav1.SchemeGroupVersion.String()
	for _, k := range kinds {
		if err := t.add(messageName{k.GroupVersion().String(), k.Kind}, k.goType); err != nil {
			return nil, err
		}
	}
	return t.messages, nil
}

// add describes a struct, and every struct that it reaches.
func (t *table) add(name messageName, goType reflect.Type) error {
	if _, done := t.messages[name]; done {
		return nil
	}
	byNumber := map[int]field{}
	t.messages[name] = byNumber // A struct may contain itself.

	for field := range goType.Fields() {
		if field.Type == reflect.TypeFor[metav1.TypeMeta]() && fieldNumber(field) == 0 {
			continue // It travels in the envelope.
		}
		number := fieldNumber(field)
		if number < 1 || number > maxFieldNumber || byNumber[number].name != "" {
			return fmt.Errorf("%v.%s: unusable field number %d", goType, field.Name, number)
		}
		description, err := t.describeField(name, field)
		if err != nil {
			return fmt.Errorf("%v.%s: %w", goType, field.Name, err)
		}
		byNumber[number] = description
	}
	return nil
}

// describeField gives a field a flag if JSON and protobuf disagree on when to write it, or if it is
// a pointer to a scalar.
func (t *table) describeField(owner messageName, goField reflect.StructField) (f field, err error) {
	f.name = jsonName(goField)
	element := goField.Type
	switch {
	case leaves[element] != "":
	case element.Kind() == reflect.Pointer:
		element = element.Elem()
	case element.Kind() == reflect.Slice && !isMessage(element):
		f.prefix, element = "[]", element.Elem()
	case element.Kind() == reflect.Map && element.Key().Kind() == reflect.String:
		f.prefix, element = "{}", element.Elem()
	}
	if f.scalar, f.message, err = t.describeType(element); err != nil {
		return f, err
	}
	if owner.name == "StatefulSetSpec" && element == reflect.TypeFor[corev1.PersistentVolumeClaim]() {
		// The server's conversion gives claim templates a kind and an apiVersion, which only JSON keeps.
		f.prefix += "+"
	}
	f.flag, err = presence(goField)
	return f, err
}

// describeType returns either a scalar or a message.
func (t *table) describeType(goType reflect.Type) (scalar string, message messageName, err error) {
	if leaf := leaves[goType]; leaf != "" {
		return leaf, message, nil
	}
	if reflect.PointerTo(goType).Implements(reflect.TypeFor[json.Marshaler]()) {
		return "", message, fmt.Errorf("%v has a JSON form of its own", goType)
	}
	switch goType.Kind() {
	case reflect.String, reflect.Bool, reflect.Int32, reflect.Int64:
		return goType.Kind().String(), message, nil
	case reflect.Slice:
		if isMessage(goType) && goType.Elem().Kind() == reflect.String {
			return "strings", message, nil
		}
	case reflect.Struct:
		if message = (messageName{t.apiVersions[goType.PkgPath()], goType.Name()}); message.apiVersion != "" {
			return "", message, t.add(message, goType)
		}
	}
	return "", message, fmt.Errorf("the decoder has no type for %v", goType)
}

// presence compares two rules. Protobuf writes every value but a nil one; JSON obeys the tag.
func presence(field reflect.StructField) (string, error) {
	options := strings.Split(field.Tag.Get("json"), ",")[1:]
	omitEmpty, omitZero := slices.Contains(options, "omitempty"), slices.Contains(options, "omitzero")
	goKind := field.Type.Kind()
	switch {
	case jsonName(field) == "-" || slices.Contains(options, "string"):
		return "", fmt.Errorf("unsupported JSON tag %q", field.Tag.Get("json"))
	case isInline(field):
		if inlineDepth(field) > maxInlineDepth {
			return "", fmt.Errorf("inline structs nest more than %d deep", maxInlineDepth)
		}
		return "inline", nil
	case omitZero && field.Type == reflect.TypeFor[metav1.Time]():
		return "omitzero", nil
	case omitZero:
		return "", fmt.Errorf("omitzero on %v", field.Type)
	case goKind == reflect.Struct:
		return "", nil
	case goKind == reflect.Pointer || goKind == reflect.Slice || goKind == reflect.Map:
		if !omitEmpty {
			return "nullable", nil
		}
		if goKind == reflect.Slice && (leaves[field.Type] != "" || isMessage(field.Type)) {
			return "omitzero", nil
		}
		if goKind == reflect.Pointer && isScalar(field.Type.Elem()) {
			return "pointer", nil
		}
	case omitEmpty:
		return "omitzero", nil
	}
	return "", nil
}

// isScalar is true of a type that is a boolean, a number or a string in JSON, and has a zero there.
func isScalar(goType reflect.Type) bool {
	return goType.Kind() != reflect.Struct || goType == reflect.TypeFor[intstr.IntOrString]()
}

// isMessage is true of a named slice that protobuf wraps in a message of its own.
func isMessage(goType reflect.Type) bool {
	_, found := goType.MethodByName("Marshal")
	return found
}

func isInline(field reflect.StructField) bool {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return field.Anonymous && name == "" && field.Type.Kind() == reflect.Struct
}

func inlineDepth(field reflect.StructField) int {
	if !isInline(field) {
		return 0
	}
	deepest := 0
	for inner := range field.Type.Fields() {
		deepest = max(deepest, inlineDepth(inner))
	}
	return 1 + deepest
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return cmp.Or(name, field.Name)
}

// fieldNumber is 0 for a field that protobuf does not carry.
func fieldNumber(field reflect.StructField) int {
	_, rest, _ := strings.Cut(field.Tag.Get("protobuf"), ",")
	digits, _, _ := strings.Cut(rest, ",")
	number, _ := strconv.Atoi(digits)
	return number
}
