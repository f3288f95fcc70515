package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// pair is one object in both encodings. It is printed as a line of JSON.
type pair struct {
	Name     string `json:"name"`
	JSON     string `json:"json"`
	Protobuf []byte `json:"protobuf"`
}

func writePairs(out io.Writer, kinds []kind, count int) error {
	lines := json.NewEncoder(out)
	for _, k := range kinds {
		if _, typed := k.goType.FieldByName("TypeMeta"); !typed {
			continue // A WatchEvent cannot name its kind.
		}
		for seed := range count + 1 {
			object := reflect.New(k.goType)
			if seed > 0 {
				// From nearly empty to nearly full.
				filler{rand.New(rand.NewSource(int64(seed))), 0.35 + 0.2*float64(seed%4), nil}.fill(object.Elem())
			}
			p, err := serve(k, object.Interface().(runtime.Object))
			if err != nil {
				return fmt.Errorf("%v, seed %d: %w", k.GroupVersionKind, seed, err)
			}
			p.Name = fmt.Sprintf("%s %s, seed %d", k.GroupVersion(), k.Kind, seed)
			if err := lines.Encode(p); err != nil {
				return err
			}
		}
	}
	return nil
}

// serve encodes an object as an API server does: after a trip through storage, which is protobuf.
func serve(k kind, object runtime.Object) (pair, error) {
	stored, err := object.(interface{ Marshal() ([]byte, error) }).Marshal()
	if err != nil {
		return pair{}, err
	}
	loaded := reflect.New(k.goType)
	object = loaded.Interface().(runtime.Object)
	if err := object.(interface{ Unmarshal([]byte) error }).Unmarshal(stored); err != nil {
		return pair{}, err
	}
	object.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	if k.Kind == "StatefulSet" {
		claims := loaded.Elem().FieldByName("Spec").FieldByName("VolumeClaimTemplates").Interface().([]corev1.PersistentVolumeClaim)
		for i := range claims {
			claims[i].TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}
		}
	}

	var encoded bytes.Buffer
	if err := protobuf.NewSerializer(nil, nil).Encode(object, &encoded); err != nil {
		return pair{}, err
	}
	text, err := json.Marshal(object)
	return pair{JSON: string(text), Protobuf: encoded.Bytes()}, err
}

// filler sets a share of an object's values at random, and leaves the others zero. So it makes
// pointers to zero, empty elements and empty map values, which is where the encodings differ.
type filler struct {
	*rand.Rand
	density float64
	within  []reflect.Type // the enclosing structs
}

func (f filler) fill(value reflect.Value) {
	switch target := value.Addr().Interface().(type) {
	case *metav1.Time:
		target.Time = f.time()
	case *metav1.MicroTime:
		target.Time = f.time()
	case *resource.Quantity:
		*target = resource.MustParse(fmt.Sprint(f.Intn(5000)-100, f.pick("", "m", "Ki", "G", "e3", ".5")))
	case *intstr.IntOrString:
		*target = intstr.FromInt32(int32(f.integer()))
		if f.Intn(2) == 0 {
			*target = intstr.FromString(f.text())
		}
	case *metav1.FieldsV1:
		target.SetRawBytes([]byte(`{"f:spec":{".":{},"k:{\"name\":\"a\"}":{}}}`))
	case *runtime.RawExtension:
		target.Raw = []byte(f.pick(`{}`, `{"kind":"X","n":[1,-2.5,null,"<"]}`))
	default:
		f.fillByKind(value)
	}
}

func (f filler) fillByKind(value reflect.Value) {
	switch goType := value.Type(); goType.Kind() {
	case reflect.String:
		value.SetString(f.text())
	case reflect.Bool:
		value.SetBool(true)
	case reflect.Int32, reflect.Int64:
		value.SetInt(f.integer())
	case reflect.Uint8:
		value.SetUint(uint64(f.Intn(256)))
	case reflect.Pointer:
		value.Set(f.make(goType.Elem()).Addr())
	case reflect.Slice:
		value.Set(reflect.MakeSlice(goType, 0, 0))
		for range f.Intn(4) {
			value.Set(reflect.Append(value, f.make(goType.Elem())))
		}
	case reflect.Map:
		value.Set(reflect.MakeMap(goType))
		for range f.Intn(4) {
			// Keys stay valid UTF-8: two that were not could become one key in JSON.
			key := reflect.ValueOf(f.pick("", "a", "b/c.d", "7", "é\"")).Convert(goType.Key())
			value.SetMapIndex(key, f.make(goType.Elem()))
		}
	case reflect.Struct:
		if slices.Contains(f.within, goType) {
			f.density /= 2 // so that a struct that contains itself ends
		}
		f.within = append(f.within, goType)
		for _, field := range value.Fields() {
			field.Set(f.make(field.Type()))
		}
	default:
		panic(fmt.Sprintf("cannot fill %v", goType))
	}
}

func (f filler) make(goType reflect.Type) reflect.Value {
	value := reflect.New(goType).Elem()
	if f.Float64() < f.density {
		f.fill(value)
	}
	return value
}

func (f filler) text() string {
	return f.pick("web", "Always", "0", "null", "<a&b>\n\"\\\x00", "日本語 🦀\u2028", "cut \xe6\x97", "\xff\xed\xa0\x80x")
}

// integer is spread evenly over every width of varint.
func (f filler) integer() int64 {
	return int64(f.Uint64()) >> f.Intn(64)
}

func (f filler) time() time.Time {
	const year1, year10000 = -62135596800, 253402300800
	if f.Intn(8) == 0 {
		return time.Unix(0, 0)
	}
	return time.Unix(year1+f.Int63n(year10000-year1), f.Int63n(1e9))
}

func (f filler) pick(choices ...string) string {
	return choices[f.Intn(len(choices))]
}
